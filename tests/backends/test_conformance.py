"""Every kind of kernel behaves the same."""

import json
import os
from typing import NamedTuple

import pytest
from support.client import Client, content_of, kind, result
from support.examples import quickjs_app, webview_app
from support.gateways import TOKEN, gateway
from support.notebooks import cells_in, text_of, write_notebook
from support.programs import daemon

from ganymede.kernels.sqlite import SPEC, SqliteKernel


class Language(NamedTuple):
    define: str
    use: str
    endless: str
    comm_echo: str | None = None


PYTHON = Language(
    "x = 6",
    "x * 7",
    "print(flush=True)\nwhile True: pass",
    "import comm; comm.get_comm_manager().register_target('echo', lambda c, m: c.send(buffers=m['buffers']))",
)
SQL = Language(
    "create table t as select 6 as x",
    "select x * 7 from t",
    "select 1; with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n",
)
JAVASCRIPT = Language("const x = 6", "x * 7", "console.log(); while (true) {}")
KINDS = [
    "ipykernel",
    "sqlite",
    "quickjs",
    "webview",
    "kernel gateway",
    "enterprise gateway",
    "another ganymede",
]


@pytest.fixture(scope="module")
def enterprise_gateway(tmp_path_factory):
    with gateway("enterprise gateway", tmp_path_factory.mktemp("eg")) as url:
        yield url


@pytest.fixture(params=KINDS)
def subject(request, serve, stack, tmp_path, monkeypatch):
    """A client, a kernel's name, and its language."""
    monkeypatch.setenv("KERNEL_USERNAME", "tester")
    match request.param:
        case "ipykernel":
            return serve(), "python3", PYTHON
        case "sqlite":
            client = serve()
            client.server.register(SPEC, SqliteKernel)
            return client, "sqlite", SQL
        case "quickjs" | "webview":
            app, name = (
                (quickjs_app, "quickjs") if request.param == "quickjs" else (webview_app, "javascript")
            )
            return stack.enter_context(Client(stack.enter_context(app(tmp_path))[1])), name, JAVASCRIPT
        case "another ganymede":
            url = stack.enter_context(daemon("--token", TOKEN, cwd=tmp_path))[1].partition("?")[0]
        case product:
            url = request.getfixturevalue(product.replace(" ", "_"))
    return serve(gateway_url=url, gateway_token=TOKEN), "python3", PYTHON


def status_of(messages):
    return content_of(messages, "execute_reply")["status"]


def test_a_kernels_whole_life(subject, tmp_path):
    client, name, language = subject
    kernel = client.attach(client.open_session("a.ipynb", name)["kernel"]["id"])

    failed = kernel.run(language.use)
    assert (status_of(failed), bool(content_of(failed, "error")["ename"])) == ("error", True)
    write_notebook(tmp_path / "a.ipynb", {"define": language.define, "use": language.use})
    assert client.run_cells(kernel.id, "a.ipynb", "all")["ran"] == ["define", "use"]
    assert text_of(cells_in(tmp_path / "a.ipynb")["use"]).endswith("42")
    assert result(kernel.run(language.use)).endswith("42")

    if language.comm_echo:
        kernel.run(language.comm_echo)
        buffers = [os.urandom(100_000), b"\xff"]
        kernel.send("comm_open", {"comm_id": "c", "target_name": "echo", "data": {}}, buffers=buffers)
        assert kernel.until("comm_msg")[-1]["buffers"] == buffers

    client.json("POST", f"api/kernels/{kernel.id}/restart")
    assert status_of(kernel.run(language.use, stop_on_error=False)) == "error"
    assert client.model(kernel.id)["lifecycle"].items() >= {"run": 2, "crashes": 0, "losses": 0}.items()

    endless = kernel.execute(language.endless, stop_on_error=False)
    kernel.until("display_data" if language is SQL else "stream", endless)
    client.json("POST", f"api/kernels/{kernel.id}/interrupt", status=204)
    assert status_of(kernel.finish(endless)) == "error"
    assert json.loads(client.poll(client.submit(kernel.id, {"code": language.define}))["outputs"]) == []

    client.json("DELETE", f"api/kernels/{kernel.id}", status=204)
    assert (kind(kernel.rest()[-1]), client.json("GET", "api/sessions")) == ("dead", [])
