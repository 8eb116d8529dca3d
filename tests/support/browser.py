"""JupyterLab in a real Chromium, driven as a person would drive it."""

from playwright.sync_api import expect

from support.client import PATIENCE

expect.set_options(timeout=2 * PATIENCE * 1000)

NOTEBOOK = ".jp-NotebookPanel:not(.lm-mod-hidden)"


class Window:
    def __init__(self, page):
        self.page = page
        self.errors = []
        page.set_default_timeout(2 * PATIENCE * 1000)
        page.on("pageerror", lambda error: self.errors.append(error.stack or str(error)))
        page.on(
            "console",
            lambda line: line.type == "error" and self.errors.append(f"{line.text} {line.location['url']}"),
        )
        self.notice = page.locator(".gm-LossNotice:not(.lm-mod-hidden)")
        self.dialog = page.locator(".jp-Dialog")
        self.prompt = page.locator(".jp-Stdin-input")

    def open(self, client, path):
        self.page.goto(f"{client.base_url}lab/tree/{path}?token={client.token}")
        return self.ready()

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
        self.dialog.locator(".jp-mod-accept").click()
