import pytest
from support.shipping import conda_python, install, made_once


@pytest.fixture(scope="session")
def recent_bin(tmp_path_factory):
    """The project, on a Python that phones have, and that conda-forge has with a shared library."""
    python = conda_python("python=3.14")
    return made_once(tmp_path_factory, "recent", lambda venv: install(venv, python)) / "bin"
