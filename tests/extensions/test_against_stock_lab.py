"""The same notebooks in one browser, on Ganymede and on stock JupyterLab, with the same kernel."""

import json
import os
import re
import subprocess

import pytest
from playwright.sync_api import expect
from support.client import Client, eventually
from support.notebooks import cells_in, code_cell, write_notebook
from support.stock_lab import install_stock_lab, stock_lab_command

LIBRARIES = [
    "anywidget==0.11.0",
    "bokeh==3.9.2",
    "ipympl==0.10.0",
    "jupyter-bokeh==4.1.0",
    "jupyterlab-execute-time==3.3.0",
    "matplotlib==3.11.2",
    "plotly==7.3.0",
    "tqdm==4.70.2",
]

PLAIN = [
    "import sys, threading, time\nfrom IPython.display import *\nimport ipywidgets as w",
    "print('one'); clear_output(); print('two'); clear_output(wait=True); display(HTML('<b>three</b>'))",
    "print('kept', flush=True); clear_output(wait=True)",
    "bar = display('0', display_id=True)\nfor i in range(30): display(i); bar.update(i)\nprint('after')",
    "bar.update(Markdown('**from another cell**'))",
    "print('out', flush=True); print('err', file=sys.stderr, flush=True); print('a\\rb\\bc'); 6 * 7",
    "import tqdm\nfor _ in tqdm.trange(20, bar_format='{n}/{total}', mininterval=0): pass",
    "import tqdm.notebook\nfor _ in tqdm.notebook.trange(20, bar_format='{n}{bar}{total}'): pass",
    """go = threading.Event()
late = threading.Thread(target=lambda: (go.wait(), display('from a thread'))); late.start()""",
    "go.set(); late.join()",
    "out = w.Output(); display(out)\nwith out:\n    print('in', flush=True); display(HTML('<i>rich</i>'))",
    "with out: 1 / 0\nprint('outside')",
    "@w.interact(n=3)\ndef show(n): print('twice', n * 2)",
    "def note(text): return Javascript(f'(window.ran ??= []).push({text!r})')",
    "display(note('cleared')); clear_output()",
    "script = display(note('first'), display_id=True)\nfor i in range(5): script.update(note(i))",
    "log = w.Output(); display(log)",
    """with log: display(note('in a widget'))
for i in range(3):
    time.sleep(0.1)
    with log: print(i, flush=True)""",
    "JSON(dict.fromkeys('abcdefgh', 0))",
    "len?",
    code_cell("tolerated", "{}['missing']", metadata={"tags": ["raises-exception"]}),
    "get_ipython().kernel.get_parent()['metadata']",
]
DRAWINGS = {
    "import plotly.graph_objects as go\ngo.Figure(go.Bar(y=[1, 2, 3]))": ".barlayer .point",
    "go.FigureWidget(go.Bar(y=[3, 2]))": ".barlayer .point",
    "%matplotlib widget\nimport matplotlib.pyplot as plt\nplt.plot([1, 2]);": ".jupyter-matplotlib canvas",
    """import anywidget
class Hello(anywidget.AnyWidget):
    _esm = "export default { render({ el }) { el.className += ' hello'; el.textContent = 'hello' } }"
Hello()""": ".hello",
    """from bokeh.io import output_notebook; from bokeh.resources import INLINE
output_notebook(INLINE, hide_banner=True)""": None,
    """from bokeh.plotting import figure, show
plot = figure(height=200); plot.line([1, 2], [2, 1]); show(plot)""": ".bk-Figure canvas",
}

_UNREPEATABLE = re.compile(
    r"\d{4}-\d\d-\d\dT[\d:.]+Z|[0-9a-f]{32}|[0-9a-f-]{36}|0x[0-9a-f]+|ipykernel_\d+|[\w+/=]{500,}"
)
_SCREEN = """() => jupyterapp.shell.currentWidget.content.widgets.map(cell => [
    cell.node.querySelector('.jp-InputPrompt').textContent,
    [...cell.outputArea.node.querySelectorAll('.jp-OutputArea-output')].map(it => it.innerText.trim()),
])"""
_SETTINGS = {"windowingMode": "none", "recordTiming": True}


@pytest.fixture(scope="module")
def stock_bin():
    return install_stock_lab("JupyterLab with libraries", *LIBRARIES)


@pytest.fixture
def ours(serve, stock_bin, tmp_path, tmp_path_factory, monkeypatch):
    data = tmp_path_factory.mktemp("data")
    (data / "labextensions").symlink_to(stock_bin.parent / "share/jupyter/labextensions")
    (data / "kernels/same").mkdir(parents=True)
    argv = [str(stock_bin / "python"), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (data / "kernels/same/kernel.json").write_text(
        json.dumps({"argv": argv, "display_name": "same", "language": "python"})
    )
    monkeypatch.setenv("JUPYTER_PATH", str(data))
    monkeypatch.setenv("MPLCONFIGDIR", str(stock_bin.parent / "matplotlib"))
    client = serve(lab=True)
    client.root = tmp_path
    return client


@pytest.fixture
def stock(ours, stack, stock_bin, tmp_path_factory):
    root, runtime = tmp_path_factory.mktemp("stock"), tmp_path_factory.mktemp("runtime")
    env = os.environ | {"JUPYTER_RUNTIME_DIR": str(runtime)}
    process = stack.enter_context(
        subprocess.Popen([*stock_lab_command(stock_bin), "--port=0"], cwd=root, env=env)
    )
    stack.callback(process.terminate)
    listing = runtime / f"jpserver-{process.pid}.json"
    info = json.loads(eventually(lambda: listing.exists() and listing.read_text()))
    client = stack.enter_context(Client(f"{info['url']}?token={info['token']}"))
    client.root = root
    return client


def run_all(window, client, sources, slowdown=1):
    cells = [code_cell(f"c{n}", cell) if isinstance(cell, str) else cell for n, cell in enumerate(sources)]
    metadata = {"kernelspec": {"name": "same", "display_name": "same"}}
    write_notebook(client.root / "a.ipynb", cells, metadata=metadata)
    client.json(
        "PUT", "lab/api/settings/@jupyterlab/notebook-extension:tracker", {"raw": json.dumps(_SETTINGS)}
    )
    window.open(client, "a.ipynb")
    devtools = window.page.context.new_cdp_session(window.page)
    devtools.send("Emulation.setCPUThrottlingRate", {"rate": slowdown})
    window.command("notebook:run-all-cells")
    expect(window.cell(len(cells) - 1).locator(".jp-InputPrompt")).to_have_text(f"[{len(cells)}]:")
    return lambda: devtools.send("Emulation.setCPUThrottlingRate", {"rate": 1})


def repeatable(value):
    return json.loads(_UNREPEATABLE.sub("_", json.dumps(value)))


def saved(window, client):
    window.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    return repeatable(cells_in(client.root / "a.ipynb"))


def test_the_screen_and_the_file_agree(ours, stock, new_window):
    seen = []
    for client in (stock, ours):
        window = new_window()
        window.expected_errors = [".*"] if client is stock else []
        run_all(window, client, PLAIN)
        expect(window.output(7)).to_have_text(re.compile(r"20\s*20"))
        expect(window.output(10)).to_contain_text("ZeroDivisionError")
        expect(window.output(12)).to_contain_text("twice 6")
        expect(window.page.locator(".execute-time", has_text="Last executed at")).to_have_count(len(PLAIN))
        window.page.wait_for_function("window.ran.includes('in a widget')")
        expect(window.page.locator(".jp-RenderedJSON")).to_contain_text("root")
        assert window.page.evaluate("window.ran") == ["cleared", "first", *range(5), "in a widget"]
        seen.append((repeatable(window.page.evaluate(_SCREEN)), saved(window, client)))
        window.page.close()
    (their_screen, their_file), (our_screen, our_file) = seen
    assert our_screen == their_screen
    assert our_file == their_file
    assert len(our_file["c0"]["metadata"]["execution"]) == 5


def test_plots_and_widgets_draw_alike_even_on_a_slow_device(ours, stock, new_window):
    seen = []
    for client in (stock, ours):
        window = new_window()
        window.expected_errors = [".*"] if client is stock else []
        speed_up = run_all(window, client, DRAWINGS, slowdown=1 if client is stock else 6)
        speed_up()
        drawn = [window.output(n).locator(part) for n, part in enumerate(DRAWINGS.values()) if part]
        for parts in drawn:
            expect(parts.first).to_be_attached()
        expect(window.page.locator(".jp-Notebook")).not_to_contain_text("model not found")
        kinds = [
            [sorted(output.get("data", ())) for output in cell["outputs"]]
            for cell in saved(window, client).values()
        ]
        seen.append(([parts.count() for parts in drawn], kinds))
        window.page.close()
    assert seen[1] == seen[0]
