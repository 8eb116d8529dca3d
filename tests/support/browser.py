"""JupyterLab in a real Chromium, driven as a person would drive it."""

import os
import re

from playwright.sync_api import expect

from support.client import PATIENCE
from support.programs import need

expect.set_options(timeout=2 * PATIENCE * 1000)

NOTEBOOK = ".jp-NotebookPanel:not(.lm-mod-hidden)"

# The browser logs each request that fails, and JupyterLab logs some of them again. A server that is
# stopping answers 503 for a moment before it closes its port.
NO_SERVER = [
    "net::ERR_",
    "WebSocket connection to",
    "Failed to fetch",
    "status of 503",
    "404 .*/api/kernels/",
]


def launch_chromium(playwright):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
    return playwright.chromium.launch(
        executable_path=need("chromium"), args=quiet, chromium_sandbox=os.geteuid() != 0
    )


class Window:
    def __init__(self, page):
        self.page = page
        self.errors = []
        self.expected_errors = []
        """Patterns for the errors that a test causes on purpose."""
        page.set_default_timeout(2 * PATIENCE * 1000)
        page.on("pageerror", lambda error: self.errors.append(error.stack or str(error)))
        page.on(
            "console",
            lambda line: line.type == "error" and self.errors.append(f"{line.text} {line.location['url']}"),
        )
        self.notice = page.locator(".gm-LossNotice:not(.lm-mod-hidden)")
        self.offline = page.locator(".gm-OfflineNotice:visible")
        self.kernel_gone = page.locator(".gm-KernelGoneNotice:visible")
        self.conflict = page.locator(".gm-ConflictNotice:visible")
        self.deleted = page.locator(".gm-DeletedNotice:visible")
        self.editor = page.locator(".jp-FileEditor:visible .cm-content")
        self.tabs = page.locator("#jp-main-dock-panel .lm-TabBar-tab")
        self.dialog = page.locator(".jp-Dialog")
        self.prompt = page.locator(".jp-Stdin-input")

    def open(self, client, path):
        self.page.goto(f"{client.base_url}lab/tree/{path}?token={client.token}")
        return self.ready()

    def open_text(self, client, path):
        self.page.goto(f"{client.base_url}lab/tree/{path}?token={client.token}")
        expect(self.editor).to_be_visible()
        expect(self.page.locator("#jupyterlab-splash, .jp-mod-restoring, .jp-Spinner")).to_have_count(0)
        return self

    def unexpected_errors(self):
        return [error for error in self.errors if not any(re.search(p, error) for p in self.expected_errors)]

    def ready(self):
        """The file browser is the last to be restored: until then, it may yet open the address's file."""
        self.page.wait_for_function(
            """() => {
                const panel = window.jupyterapp?.shell.currentWidget;
                return panel?.sessionContext?.session?.kernel?.connectionStatus === 'connected'
                    && !document.querySelector('#jupyterlab-splash, .jp-mod-restoring');
            }"""
        )
        return self

    def reload(self):
        self.page.reload()
        return self.ready()

    def command(self, name, **arguments):
        self.page.evaluate(
            "([name, args]) => void jupyterapp.commands.execute(name, args)", [name, arguments]
        )

    def cell(self, position):
        return self.page.locator(f"{NOTEBOOK} .jp-Cell").nth(position)

    def sources(self):
        """As the editors show them."""
        return self.page.evaluate(
            "jupyterapp.shell.currentWidget.content.widgets.map(cell => cell.editor?.doc.toString())"
        )

    def output(self, position):
        return self.cell(position).locator(".jp-Cell-outputArea")

    def type(self, position, text):
        self.cell(position).locator(".cm-content").click()
        self.page.keyboard.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(text)

    def run(self, position, text=None):
        if text:
            self.type(position, text)
        else:
            self.cell(position).locator(".cm-content").click()
        self.page.keyboard.press("ControlOrMeta+Enter")

    def answer(self, text):
        self.prompt.fill(text)
        self.prompt.press("Enter")

    def press(self, label):
        self.page.get_by_role("button", name=label).click()

    def show_kernels(self):
        self.page.locator(".lm-TabBar-tab[data-id=ganymede-kernels]").click()
        return self.page.locator(".gm-Kernel")

    def restore(self):
        self.press("Restore…")
        self.dialog.get_by_role("button", name="Restore", exact=True).click()
