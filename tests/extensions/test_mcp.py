"""The MCP tools, through the SDK's own client."""

import base64
import io
import json
import os
import random
import subprocess
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import httpx
import mcp
import nbformat
import PIL.Image
import pytest
import trio
from support.client import Client, content_of, eventually
from support.notebooks import RoomClient, code_cell, text_of, write_notebook
from support.programs import BIN, daemon
from support.restoring import Worker

from ganymede.extensions.mcp.outputs import bounded_image, output_text
from ganymede.kernels.sqlite import SPEC, SqliteKernel


class Agent:
    def __init__(self, session):
        self.session = session

    async def call(self, tool, **arguments):
        result = await self.session.call_tool(tool, arguments)
        assert not result.is_error, result.content
        self.images = result.content[1:]
        return result.content[0].text if tool == "read_kernel_log" else json.loads(result.content[0].text)

    async def refusal(self, tool, **arguments):
        result = await self.session.call_tool(tool, arguments)
        assert result.is_error
        return result.content[0].text


@asynccontextmanager
async def over_http(client, **options):
    async with mcp.Client(f"{client.base_url}mcp?token={client.token}", **options) as session:
        yield Agent(session)


@asynccontextmanager
async def over_stdio(root, *flags):
    command = mcp.StdioServerParameters(
        command=str(BIN / "ganymede"), args=["mcp", *flags], cwd=root, env=dict(os.environ)
    )
    async with mcp.Client(command) as session:
        yield Agent(session)


def png_of(picture):
    picture.save(png := io.BytesIO(), "PNG")
    return png.getvalue()


def server_files():
    return list(Path(os.environ["JUPYTER_RUNTIME_DIR"]).glob("jpserver-*.json"))


@pytest.mark.parametrize("way", ["http", "stdio, joining", "stdio, alone"])
async def test_an_agent_builds_a_notebook_and_survives_a_loss(stack, tmp_path, way):
    if way != "stdio, alone":
        url = stack.enter_context(daemon("--testing", *(["--mcp"] if way == "http" else []), cwd=tmp_path))[1]
    async with over_http(Client(url)) if way == "http" else over_stdio(tmp_path, "--testing") as agent:
        specs = (await agent.call("list_kernelspecs"))["kernelspecs"]
        assert "sql" in next(spec for spec in specs if spec["name"] == "sqlite")["capabilities"]
        opened = await agent.call("open_notebook", path="a é.ipynb", kernel="sqlite")
        here = {"path": "a é.ipynb"}
        ask = await agent.call("add_cell", source="select 1", **here)
        await agent.call("add_cell", source="create table t as select 42 as n", before=ask["id"], **here)
        spare = await agent.call("add_cell", source="# Spare", cell_type="markdown", **here)
        await agent.call("delete_cell", cell_id=spare["id"], version=spare["version"], **here)
        await agent.call(
            "edit_cell", cell_id=ask["id"], version=ask["version"], source="select n from t", **here
        )
        assert (await agent.call("run_cells", **here))["cells"][1]["output"].split() == ["n", "--", "42"]

        (info,) = (json.loads(path.read_text()) for path in server_files())
        with Client(f"{info['url']}?token={info['token']}") as client:
            client.end_run(opened["kernel"]["id"], "lost")
            client.wait_for(opened["kernel"]["id"], run=2)
        assert "restarting (lost)" in await agent.call("read_kernel_log", **here)
        assert "plan_restore" in (await agent.call("open_notebook", **here))["restore"]
        assert "plan_restore" in (await agent.call("run_cells", cell_ids=[ask["id"]], **here))["restore"]
        plan = await agent.call("plan_restore", **here)
        assert [step["source"] for step in plan["steps"]] == [
            "create table t as select 42 as n",
            "select n from t",
        ]
        restored = await agent.call("run_restore", version=plan["version"], **here)
        assert "nothing to restore" in await agent.refusal("run_restore", **here)
        assert restored.items() >= {"status": "ok", "steps_run": 2, "differs": []}.items()
        assert (await agent.call("run_cells", cell_ids=[ask["id"]], **here))["status"] == "ok"
        assert (await agent.call("run_notebook", params={"a": 1}, **here))["status"] == "ok"
        assert (await agent.call("restart_kernel", **here))["lifecycle"]["run"] == 4
        assert (await agent.call("list_notebooks"))["notebooks"] == ["a é.ipynb"]

    saved = nbformat.read(tmp_path / "a é.ipynb", 4)
    nbformat.validate(saved)
    assert [(cell.source, cell.execution_count) for cell in saved.cells] == [
        ("create table t as select 42 as n", 1),
        ("select n from t", 3),
    ]
    assert (text_of(saved.cells[1]).split()[-1], saved.metadata.kernelspec.name) == ("42", "sqlite")
    eventually(lambda: len(server_files()) == (way != "stdio, alone"))


@pytest.fixture
def client(serve):
    return serve(mcp=True)


async def test_a_person_sees_an_agents_edits_and_is_never_overwritten(client, tmp_path):
    write_notebook(tmp_path / "a.ipynb", {"a": "A"})
    person, here = RoomClient(client, "a.ipynb"), {"path": "a.ipynb", "cell_id": "a"}
    async with over_http(client) as agent:
        (read,) = (await agent.call("read_notebook", path="a.ipynb"))["cells"]
        edited = await agent.call("edit_cell", version=read["version"], source="agent", **here)
        assert person.sources() == ["agent"]
        person.type("a", " and person")
        assert "has changed" in await agent.refusal(
            "edit_cell", version=edited["version"], source="x", **here
        )
        assert "has changed" in await agent.refusal("delete_cell", version=edited["version"], **here)
    assert person.sources() == ["agent and person"]


async def test_a_call_that_times_out_gives_the_output_so_far_and_interrupts_nobody(client, tmp_path):
    slow = "import time\nfor i in range(50): print(i, flush=True); time.sleep(0.1)"
    write_notebook(tmp_path / "a.ipynb", {"a": slow, "b": "input('name?')"})
    async with over_http(client) as agent:
        person = client.attach((await agent.call("open_notebook", path="a.ipynb"))["kernel"]["id"])
        theirs = person.execute("import os\nprint(flush=True)\nwhile not os.path.exists('go'): pass")
        person.until("stream")
        waiting = await agent.call("run_cells", path="a.ipynb", timeout_secs=0.1)
        assert (waiting["status"], waiting["cells"]) == ("running", [])
        (tmp_path / "go").touch()
        assert content_of(person.finish(theirs), "execute_reply")["status"] == "ok"

        person.until("stream")
        partway = await agent.call("wait_for_cells", request=waiting["request"], timeout_secs=0.5)
        assert (partway["next"], partway["cells"][0]["output"][:2]) == ("wait_for_cells", "0\n")
        assert (await agent.call("wait_for_cells", request=partway["request"]))["next"] == "answer_input"
        done = await agent.call("answer_input", request=partway["request"], text="Io")
    assert (done["status"], done["cells"][0]["output"].split()) == ("ok", [str(i) for i in range(50)])


async def test_long_output_is_cut_with_a_way_to_read_on_and_images_are_images(client, tmp_path):
    image = base64.b64encode(png_of(PIL.Image.new("L", (1, 1)))).decode()
    cells = {"a": "print('0123456789' * 1000)", "b": f"display({{'image/png': {image!r}}}, raw=True)"}
    write_notebook(tmp_path / "a.ipynb", cells | {f"c{n}": "#" * 3000 for n in range(20)})
    async with over_http(client) as agent:
        assert "from_cell='c" in (await agent.call("open_notebook", path="a.ipynb"))["more"]
        long, _ = (await agent.call("run_cells", path="a.ipynb", cell_ids=["a", "b"]))["cells"]
        assert [(shown.mime_type, shown.data) for shown in agent.images] == [("image/png", image)]
        assert "offset=4000" in long["output_cut"]
        rest = await agent.call("read_cell", path="a.ipynb", cell_id="a", offset=4000)
    assert long["output"] + rest["output"] == "0123456789" * 1000 + "\n"


async def test_agents_get_only_what_the_token_gives(client, serve):
    assert httpx.post(f"{client.base_url}mcp", json={}).status_code == 403
    assert serve().post("mcp", json={}).status_code == 404
    async with over_http(client) as agent:
        assert "'..'" in await agent.refusal("read_notebook", path="../a.ipynb")
        assert "'..'" in await agent.refusal("wait_for_run", run_id="../kernels")
        assert "open_notebook" in await agent.refusal("interrupt_kernel", path="a.ipynb")


async def test_an_agent_reads_a_long_plan_skips_what_is_gone_and_goes_on_after_a_stop(serve, tmp_path):
    client = serve(mcp=True)
    client.server.register(SPEC, SqliteKernel)
    worker, here = Worker(client, tmp_path, "sqlite"), {"path": "a.ipynb"}
    worker.do("create table t (n)")
    client.run_cells(worker.id, "a.ipynb", [worker.add("insert into t values (1) -- " + "x" * 5000)] * 100)
    worker.change(worker.do("delete from t"), None)
    worker.change(worker.do("select 1"), "select mistake")
    count = worker.do("select count(*) from t")
    async with over_http(worker.lose().client) as agent:
        plan = await agent.call("plan_restore", **here)
        assert plan["steps"][0].items() >= {"step": 102, "gone": True, "source": "delete from t"}.items()
        assert (plan["total"], len(json.dumps(plan)) < 40_000, "offset=" in plan["more"]) == (104, True, True)
        assert (await agent.call("plan_restore", offset=103, **here))["steps"][0]["id"] == count
        stopped = await agent.call("run_restore", skip=[102], **here)
        assert (stopped["status"], stopped["stopped_at"]) == ("error", 103)
        (differing,) = (await agent.call("run_restore", from_step=103, skip=[103], **here))["differs"]
        assert (differing["id"], differing["new_output"].split()[-1]) == (count, "100")


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (
            {
                "text/plain": "<IPython.core.display.HTML object>",
                "text/html": "<style>p {}</style><h1>Sales &amp;\n costs</h1><script>no()</script><table><tr>"
                "<th>a</th><td>1</td></tr></table><pre>x\n  y</pre><img alt=map src='data:,'>",
            },
            "Sales & costs\na | 1\nx\n  y\n[img map]",
        ),
        ({"text/plain": "   a\n0  1\n1  2", "text/html": "<table></table>"}, "   a\n0  1\n1  2"),
        ({"text/plain": "Figure()", "text/html": "<script>draw()</script>"}, "Figure()"),
        ({"text/plain": "<JSON object>", "application/json": {"a": 1}}, '{"a": 1}'),
        (
            {"text/html": "10<sup>3</sup> <del>5</del>6<b hidden><b>n</b>o</b><ol><li>a"},
            "10^(3) ~~5~~6\n1. a",
        ),
        ({"text/html": "<table><tr><th rowspan=2>a</th><td>x</td><tr><td>y</td></table>"}, "a | x\n | y"),
        ({"text/plain": "<Math object>", "text/latex": "$x$"}, "$x$"),
    ],
)
def test_an_agent_reads_what_a_person_would_see(data, text):
    assert output_text({"outputs": [{"output_type": "display_data", "data": data}]}) == text + "\n"


async def test_large_images_are_made_smaller_and_many_come_in_pages(client, tmp_path):
    PIL.Image.frombytes("RGB", (2000, 1400), random.Random(1).randbytes(8_400_000)).save(
        png := io.BytesIO(), "PNG"
    )
    images = [png.getvalue(), bytes(10**6), *[png_of(PIL.Image.new("L", (1, 1)))] * 8]
    outputs = [
        {
            "output_type": "display_data",
            "metadata": {},
            "data": {"image/png": base64.b64encode(data).decode()},
        }
        for data in images
    ]
    write_notebook(tmp_path / "a.ipynb", [code_cell("a", "", outputs=outputs)])
    async with over_http(client) as agent:
        await agent.call("read_notebook", path="a.ipynb")
        large, damaged, *_, more = agent.images
        await agent.call("read_cell", path="a.ipynb", cell_id="a", first_image=8)
        assert "cell_ids" in await agent.refusal("run_cells", path="a.ipynb", cell_id="a")
        assert "list_notebooks" in await agent.refusal("read_notebook", path="none.ipynb")
    width, height = PIL.Image.open(io.BytesIO(base64.b64decode(large.data))).size
    assert (len(large.data) <= 500_000, round(width / height, 1), len(agent.images)) == (True, 1.4, 2)
    assert "left out" in damaged.text
    assert "2 more images" in more.text


async def test_a_flag_that_the_daemon_does_not_share_is_refused(stack, tmp_path):
    stack.enter_context(daemon("--testing", cwd=tmp_path))
    for flag in ("--no-local-kernels", "--no-testing"):
        done = subprocess.run([BIN / "ganymede", "mcp", flag], cwd=tmp_path, capture_output=True, input=b"")
        assert (done.returncode, b"cannot be False" in done.stderr) == (1, True)


@pytest.mark.parametrize("tool", ["run_cells", "run_notebook"])
@pytest.mark.parametrize("way", ["http", "http, as before 2026", "stdio"])
async def test_a_cancelled_call_cancels_its_cells(stack, tmp_path, way, tool):
    cells = {"a": "import time; open('began', 'w'); time.sleep(600)", "b": "open('went on', 'w')"}
    write_notebook(tmp_path / "a.ipynb", cells)
    client = stack.enter_context(Client(stack.enter_context(daemon("--mcp", cwd=tmp_path))[1]))
    options = {"mode": "legacy"} if "2026" in way else {}
    async with over_stdio(tmp_path) if way == "stdio" else over_http(client, **options) as agent:
        kernel_id = (await agent.call("open_notebook", path="a.ipynb"))["kernel"]["id"]
        async with trio.open_nursery() as calling:
            calling.start_soon(partial(agent.call, tool, path="a.ipynb", timeout_secs=600))
            await trio.to_thread.run_sync(eventually, (tmp_path / "began").exists)
            calling.cancel_scope.cancel()

        def has_ended():
            runs = [run["status"] for run in client.json("GET", "api/runs")["runs"]]
            is_idle = client.json("GET", f"api/kernels/{kernel_id}/execute") == []
            return is_idle and runs == ["cancelled"] * (tool == "run_notebook")

        await trio.to_thread.run_sync(eventually, has_ended)
        await agent.call("list_notebooks")
    assert not (tmp_path / "went on").exists()


def test_sixteen_bits_of_grey_stay_grey():
    made = bounded_image(
        "image/png", base64.b64encode(png_of(PIL.Image.new("I;16", (2000, 9), 2**15))).decode()
    )
    assert PIL.Image.open(io.BytesIO(made.data)).getpixel((0, 0))[0] in range(125, 131)
