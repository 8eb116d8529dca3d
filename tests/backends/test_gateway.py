import os
import re
import ssl

import httpx
import pytest
import trustme
from support.client import Client, content_of, eventually, printed, result
from support.gateways import TOKEN, CuttableLink, free_port, gateway, serving
from support.programs import BIN
from support.restoring import Worker

AUTH = {"authorization": f"token {TOKEN}"}


@pytest.fixture
def far(serve):
    """Another Ganymede."""
    return serve(token=TOKEN)


@pytest.fixture
def through(serve):
    def through(url, **config):
        client = serve(**{"gateway_url": str(url), "gateway_token": TOKEN} | config)
        client.server.register({"name": "in-app"}, client.host)
        return client

    return through


def remote_id(client, kernel_id):
    return re.findall(r"It is kernel (\S+)", client.log(kernel_id))[-1]


def test_its_kernels_come_first_with_its_default_and_logos(through, kernel_gateway):
    client = through(kernel_gateway)
    listing = client.json("GET", "api/kernelspecs")
    origins = [(name, model["origin"]) for name, model in listing["kernelspecs"].items()]
    assert (listing["default"], origins) == (
        "python3",
        [("python3", "remote"), ("fake", "in-app"), ("in-app", "in-app")],
    )
    assert client.get(listing["kernelspecs"]["python3"]["resources"]["logo-64x64"]).content.startswith(
        b"\x89PNG"
    )


def test_only_kernel_variables_travel(through, kernel_gateway, monkeypatch):
    monkeypatch.setenv("KERNEL_A", "server's")
    monkeypatch.setenv("PRIVATE", "x")
    client = through(kernel_gateway)
    kernel = client.attach(client.start("python3", env={"KERNEL_B": "caller's"}))
    code = (
        "import os; print(*map(os.environ.get, ['KERNEL_A', 'KERNEL_B', 'KERNEL_LAUNCH_TIMEOUT', 'PRIVATE']))"
    )
    assert printed(kernel.run(code)) == "server's caller's 60 None\n"
    there = f"{kernel_gateway}/api/kernels/{remote_id(client, kernel.id)}"
    client.server.stop()
    assert httpx.get(there, headers=AUTH).status_code == 404


@pytest.mark.parametrize("product", ["kernel gateway", "another ganymede"])
def test_a_cut_link_loses_no_output_and_a_request_in_the_gap_runs_once(
    request, through, stack, tmp_path, product
):
    url = (
        request.getfixturevalue("kernel_gateway")
        if product == "kernel gateway"
        else request.getfixturevalue("far").base_url
    )
    link = stack.enter_context(CuttableLink(url))
    client = through(link.url)
    kernel = client.kernel("python3")
    running = kernel.execute(f"""
import os, time
runs = 0
print('before', flush=True)
while not os.path.exists({str(tmp_path / "cut")!r}): time.sleep(0.01)
for i in range(30): time.sleep(0.1); print(i, flush=True)
open({str(tmp_path / "printed")!r}, 'w').close()""")
    kernel.until("stream")
    link.cut()
    eventually(lambda: "gateway" in client.log(kernel.id).splitlines()[-1])
    (tmp_path / "cut").touch()
    in_the_gap = kernel.execute("runs += 1")
    eventually((tmp_path / "printed").exists)
    assert client.model(kernel.id)["lifecycle"].items() >= {"state": "busy", "run": 1}.items()
    link.is_cut = False
    doubt = "\n[Messages may have been dropped: the link to the gateway was down.]\n"
    lines = "".join(f"{i}\n" for i in range(30))
    assert printed(kernel.finish(running)) == (doubt if product == "kernel gateway" else "") + lines
    assert content_of(kernel.finish(in_the_gap), "execute_reply")["status"] == "ok"
    assert result(kernel.run("runs")) == "1"


def test_a_reply_that_a_dead_link_swallowed_becomes_an_error(through, kernel_gateway, stack, tmp_path):
    link = stack.enter_context(CuttableLink(kernel_gateway))
    client = through(link.url)
    kernel = client.kernel("python3")
    request = kernel.execute(
        f"import os\nprint(flush=True)\nwhile not os.path.exists({str(tmp_path / 'go')!r}): pass"
    )
    kernel.until("stream")
    link.swallows_answers = True
    (tmp_path / "go").touch()
    eventually(lambda: b"execute_reply" in link.swallowed)
    link.cut()
    link.is_cut = link.swallows_answers = False
    assert content_of(kernel.finish(request), "execute_reply")["ename"] == "LinkDropped"
    client.wait_for(kernel.id, state="idle", run=1)


def test_buffers_survive_the_older_framing(through, stack, tmp_path):
    url = stack.enter_context(
        gateway("kernel gateway", tmp_path, "--ZMQChannelsWebsocketConnection.kernel_ws_protocol=")
    )
    client = through(url)
    kernel, buffers = client.kernel("python3", v1=True), [os.urandom(100_000), b"\xff"]
    with Client(f"{url}/?token={TOKEN}") as direct:
        assert direct.attach(remote_id(client, kernel.id), v1=True).socket.subprotocol is None
    kernel.run(
        "import comm; comm.get_comm_manager().register_target('t', lambda c, m: c.send(buffers=m['buffers']))"
    )
    kernel.send("comm_open", {"comm_id": "c", "target_name": "t", "data": {}}, buffers=buffers)
    assert kernel.until("comm_msg")[-1]["buffers"] == buffers


@pytest.mark.parametrize(
    ("trouble", "cause"), [("wrong token", "Check gateway_token"), ("down", "Cannot reach the gateway")]
)
def test_a_gateway_in_trouble_is_explained_and_spares_registered_kernels(
    through, kernel_gateway, trouble, cause, caplog
):
    url = kernel_gateway if trouble == "wrong token" else f"http://127.0.0.1:{free_port()}"
    client = through(url, gateway_token="not-the-secret")
    assert list(client.json("GET", "api/kernelspecs")["kernelspecs"]) == ["fake", "in-app"]
    assert cause in client.json("POST", "api/kernels", {"name": "python3"}, status=502)["message"]
    assert result(client.kernel("in-app").run("1")) == "1"
    assert (caplog.text.count(cause), "secret" in caplog.text) == (1, False)


@pytest.mark.parametrize(
    ("event", "reason", "told", "is_adopted"),
    [
        ("crash", "exited", "died on the gateway", True),
        ("restart", "lost", "restarted on the gateway", True),
        ("delete", "lost", "gateway", False),
    ],
)
def test_what_happens_on_the_gateway_is_told_truly(through, kernel_gateway, event, reason, told, is_adopted):
    client = through(kernel_gateway)
    kernel = client.kernel("python3")
    before = remote_id(client, kernel.id)
    kernel.run("x = 1")
    if event == "crash":
        kernel.execute("import os; os._exit(1)")
    else:
        method, route = ("POST", "/restart") if event == "restart" else ("DELETE", "")
        httpx.request(method, f"{kernel_gateway}/api/kernels/{before}{route}", headers=AUTH, timeout=60)
    status = kernel.until("restarting")[-1]["content"]
    assert (status["reason"], told in status["detail"]) == (reason, True)
    assert result(kernel.run("'x' in dir()")) == "False"
    assert (remote_id(client, kernel.id) == before, client.model(kernel.id)["lifecycle"]["run"]) == (
        is_adopted,
        2,
    )


def test_a_loss_on_another_ganymede_is_a_loss_here_and_is_not_launched_twice(through, far):
    far.server.register({"name": "far-app"}, far.host)
    client = through(far.base_url)
    kernel = client.kernel("far-app")
    far.end_run(remote_id(client, kernel.id), "lost")
    assert kernel.until("restarting")[-1]["content"]["reason"] == "lost"
    assert (result(kernel.run("1")), far.host.names().count("start")) == ("1", 2)


def test_tls_is_verified(through, far, stack, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(tls)
    link = stack.enter_context(CuttableLink(far.base_url, tls))
    refusal = through(link.url).json("POST", "api/kernels", {"name": "python3"}, status=502)
    assert "CERTIFICATE_VERIFY_FAILED" in refusal["message"]
    monkeypatch.setenv("SSL_CERT_FILE", stack.enter_context(authority.cert_pem.tempfile()))
    assert result(through(link.url).kernel("python3").run("1")) == "1"


def test_jupyter_servers_gateway_client_runs_a_cell_on_an_in_app_kernel(c_client, stack, tmp_path):
    port = free_port()
    flags = [
        f"--port={port}",
        "--allow-root",
        "--IdentityProvider.token=t",
        f"--GatewayClient.auth_token={c_client.token}",
    ]
    command = [BIN / "jupyter-server", f"--gateway-url={str(c_client.base_url).rstrip('/')}", *flags]
    url = stack.enter_context(serving(command, f"http://127.0.0.1:{port}", cwd=tmp_path))
    with Client(f"{url}/?token=t") as client:
        kernel = client.attach(client.open_session("a.ipynb", "echo", type="notebook")["kernel"]["id"])
        assert result(kernel.run("hello")) == "hello"


def test_a_remote_kernel_is_restored(through, kernel_gateway, tmp_path):
    worker = Worker(through(kernel_gateway), tmp_path)
    worker.do("log = []")
    worker.run(worker.do("log.append(input())", "a"), "b")
    assert (worker.lose().restore()["status"], worker.value("log")) == ("ok", "['a', 'b']")
