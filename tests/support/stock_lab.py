"""Stock JupyterLab on jupyter_server, in the version that Ganymede serves."""

from importlib.metadata import version

from support.programs import environment


def install_stock_lab(*libraries):
    """Returns its bin folder. Its kernel and these libraries are in the versions that we have."""
    ours = (
        f"{name}=={version(name)}" for name in ("ipykernel", "ipywidgets", "jupyterlab-widgets", *libraries)
    )
    return environment("JupyterLab", f"jupyterlab=={version('jupyterlab-js')}", *ours)


def stock_lab_command(bin_folder):
    """By default it would ask jupyter.org for news, and PyPI for updates and extensions."""
    return [
        bin_folder / "jupyter-lab",
        "--no-browser",
        "--ip=127.0.0.1",
        "--expose-app-in-browser",
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
