import pytest
from playwright.sync_api import sync_playwright
from support.browser import Window, launch_chromium
from support.notebooks import write_notebook


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def new_window(browser, stack):
    """Each has cookies of its own. None may have logged an error by the end."""
    windows = []

    def new_window():
        windows.append(Window(stack.enter_context(browser.new_context()).new_page()))
        return windows[-1]

    yield new_window
    errors = [error for window in windows for error in window.unexpected_errors()]
    # JupyterLab's debugger expects no failure, even of a question that the kernel's end cuts off.
    cut_off = ("reading 'isStarted'", "Canceled future for debug_request")
    errors = [error for error in errors if not any(sign in error for sign in cut_off)]
    # On any server, each page's widget manager is sent the answers to the others' and complains.
    assert [error for error in errors if len(windows) == 1 or "Comm not found" not in error] == []


@pytest.fixture
def opened(client, new_window, tmp_path):
    def opened(*sources, kernel="python3"):
        metadata = {"kernelspec": {"name": kernel, "display_name": kernel}}
        write_notebook(
            tmp_path / "a.ipynb", {f"c{n}": source for n, source in enumerate(sources)}, metadata=metadata
        )
        return new_window().open(client, "a.ipynb")

    return opened
