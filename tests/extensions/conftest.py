import pytest
from support.notebooks import write_notebook


@pytest.fixture
def opened(client, new_window, tmp_path):
    def opened(*sources, kernel="python3"):
        metadata = {"kernelspec": {"name": kernel, "display_name": kernel}}
        write_notebook(
            tmp_path / "a.ipynb", {f"c{n}": source for n, source in enumerate(sources)}, metadata=metadata
        )
        return new_window().open(client, "a.ipynb")

    return opened
