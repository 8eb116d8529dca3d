import json
import os
import sys
from pathlib import Path

IPYKERNEL = ["python", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
BARE_KERNEL = [sys.executable, "-I", str(Path(__file__).with_name("bare_kernel.py")), "{connection_file}"]


def install_spec(name, argv=IPYKERNEL, *, text=None, **keys):
    folder = Path(os.environ["JUPYTER_DATA_DIR"], "kernels", name)
    folder.mkdir(parents=True)
    (folder / "kernel.json").write_bytes(
        text or json.dumps({"argv": argv, "display_name": name, **keys}).encode()
    )
    return folder
