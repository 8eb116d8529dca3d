"""Stock JupyterLab on jupyter_server, in the version that Ganymede serves."""

from importlib.metadata import version

from support.programs import environment


def install_stock_lab(name, *libraries):
    """Returns its bin folder. Its kernel and widgets are in the versions that we have."""
    ours = (f"{package}=={version(package)}" for package in ("ipykernel", "ipywidgets", "jupyterlab-widgets"))
    return environment(name, f"jupyterlab=={version('jupyterlab-js')}", *ours, *libraries)


def stock_lab_command(bin_folder):
    """By default it would ask jupyter.org for news, and PyPI for updates and extensions."""
    return [
        bin_folder / "jupyter-lab",
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--expose-app-in-browser",
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
