"""Subprocess kernels, with the faults that people report against other servers."""

import json
import os
import signal
import socket
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.client import Client, answers, content_of, eventually, kind, printed, result
from support.programs import running
from support.specs import BARE_KERNEL, IPYKERNEL, install_spec

from ganymede.backends.local import process


def test_a_kernel_turns_idle_with_no_client(client):
    model = client.json("POST", "api/kernels", status=201)
    assert (model["name"], model["execution_state"]) == ("python3", "starting")
    eventually(lambda: client.model(model["id"])["execution_state"] == "idle")


def test_a_killed_kernel_answers_its_cells_and_runs_none_again(client, tmp_path):
    kernel = client.kernel("python3")
    pid = int(result(kernel.run("import os, time; os.getpid()")))
    note = "print(open('ran', 'a').write('x'), flush=True)"
    requests = [kernel.execute(f"{note}; time.sleep(99)"), kernel.execute(note), kernel.execute(note)]
    kernel.ask("kernel_info_request", channel="control")  # The server has passed all three on.
    eventually(lambda: (tmp_path / "ran").exists() and (tmp_path / "ran").read_text())
    os.kill(pid, signal.SIGKILL)

    seen = kernel.until("restarting")
    replies = [content_of([m for m in seen if answers(m, request)], "execute_reply") for request in requests]
    assert [reply["status"] for reply in replies] == ["error", "aborted", "aborted"]
    assert content_of(seen, "error")["ename"] == "KernelDied"
    assert result(kernel.run("open('ran').read()")) == "'x'"


@pytest.mark.parametrize(
    ("write", "die", "cause"),
    [
        (
            "print('last words', file=sys.stderr, flush=True); time.sleep(0.2)",
            "os._exit(3)",
            "exited with code 3",
        ),
        ("os.write(sys.__stderr__.fileno(), b'last words\\n'); time.sleep(0.2)", "os.abort()", "SIGABRT"),
    ],
)
def test_a_crash_gives_its_cause_and_last_lines_on_ipykernel(serve, write, die, cause):
    client = serve(restart_limit=0)
    kernel = client.kernel("python3")
    kernel.execute(f"import os, sys, time; {write}; {die}")
    error = content_of(kernel.until("dead"), "error")
    assert cause in error["evalue"]
    assert "last words" in error["traceback"]
    assert client.get(f"api/kernels/{kernel.id}").status_code == 404
    assert cause in client.log(kernel.id, "lifecycle")
    assert "last words" in client.log(kernel.id, "stderr")


def test_even_an_unfinished_line_just_before_a_kill_is_kept(client):
    install_spec("bare", BARE_KERNEL)
    kernel = client.kernel("bare")
    seen = kernel.run(
        "import os; os.write(1, b'out\\n'); os.write(2, b'caf\\xc3\\xa9 \\xff'); os.kill(os.getpid(), 9)"
    )
    assert content_of(seen, "error")["traceback"] == [
        "café \ufffd",
        "KernelDied: The kernel was killed by signal 9 (SIGKILL).",
    ]
    assert client.log(kernel.id, "stdout") == "out"


def test_thirty_kernels_start_at_once_though_one_finds_its_port_taken(serve, stack, monkeypatch):
    client = serve(tcp_kernels=["*"])
    install_spec("bare", BARE_KERNEL)
    connections, new_connection = [], process.new_connection

    def take_a_port_of_the_first(*arguments):
        connections.append(new_connection(*arguments))
        if len(connections) == 1:
            stack.enter_context(socket.create_server(("127.0.0.1", connections[0].ports["shell"])))
        return connections[-1]

    monkeypatch.setattr(process, "new_connection", take_a_port_of_the_first)
    with ThreadPoolExecutor(30) as pool:
        kernel_ids = list(pool.map(client.start, ["bare"] * 30))
    for kernel_id in kernel_ids:
        client.wait_for(kernel_id, state="idle")
    first, *_, retry = [c for c in connections if c.path == connections[0].path]
    assert retry.ports != first.ports
    assert "Address already in use" in client.log(first.path.stem.removeprefix("kernel-"))


def test_a_cell_sent_during_a_slow_restart_runs_once_on_the_new_run(client, tmp_path):
    kernel = client.kernel("python3")
    kernel.run(
        "import atexit, os, time; atexit.register(lambda: (time.sleep(3), open('exited', 'w'))); old = 1"
    )
    with ThreadPoolExecutor() as pool:
        restart = pool.submit(client.post, f"api/kernels/{kernel.id}/restart")
        client.wait_for(kernel.id, state="restarting", reason="requested")
        client.json("POST", f"api/kernels/{kernel.id}/interrupt", status=204)
        seen = kernel.run("print('old' in dir(), open('ran', 'a').write('x'))")
        assert restart.result().status_code == 200
    assert printed(seen) == "False 1\n"
    assert result(kernel.run("open('ran').read()")) == "'x'"
    assert (tmp_path / "exited").exists()


def test_a_spec_as_people_save_it_works_as_a_clean_one(client, monkeypatch):
    monkeypatch.setenv("PLANET", "Jupiter")
    keys = {
        "argv": ["python", "{resource_dir}/launch.py", "-f", "{connection_file}"],
        "display_name": "Café",
        "interrupt_mode": "Signal",
        "env": {"ORBITS": "${PLANET} ${UNSET}"},
    }
    text = b"\xef\xbb\xbf" + json.dumps(keys, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode()
    folder = install_spec("MyKernel", text=text)
    (folder / "launch.py").write_text("from ipykernel import kernelapp; kernelapp.launch_new_instance()")
    (folder / "logo-64x64.png").write_bytes(b"logo")

    model = client.json("GET", "api/kernelspecs")["kernelspecs"]["mykernel"]
    assert (model["spec"]["display_name"], model["spec"]["interrupt_mode"]) == ("Café", "signal")
    assert client.get(model["resources"]["logo-64x64"]).content == b"logo"
    assert client.get("kernelspecs/mykernel/launch.py").status_code == 404
    kernel = client.kernel("MyKernel")
    request = kernel.execute("import os; print(os.environ['ORBITS'], flush=True)\nwhile True: pass")
    assert printed(kernel.until("stream")) == "Jupiter ${UNSET}\n"
    client.post(f"api/kernels/{kernel.id}/interrupt")
    assert content_of(kernel.finish(request), "error")["ename"] == "KeyboardInterrupt"


@pytest.mark.parametrize(
    "metadata",
    [{"kernel_provisioner": {"provisioner_name": "kubernetes-provisioner"}}, {"process_proxy": {}}],
)
def test_a_spec_for_another_provisioner_is_refused(client, metadata):
    install_spec("cluster", metadata=metadata)
    install_spec(
        "here", BARE_KERNEL, metadata={"kernel_provisioner": {"provisioner_name": "local-provisioner"}}
    )
    assert "gateway_url" in client.json("POST", "api/kernels", {"name": "cluster"}, status=400)["message"]
    session = {"path": "a.ipynb", "kernel": {"name": "cluster"}}
    assert "gateway_url" in client.json("POST", "api/sessions", session, status=400)["message"]
    assert client.json("GET", "api/kernels") == []
    client.start_ready("here")


@pytest.mark.parametrize(
    "text", [b"{", b"[]", b'{"argv": "python"}', b'{"argv": ["x"], "env": {"A": 1}}', b" "]
)
def test_one_bad_spec_spoils_only_itself(client, text):
    install_spec("broken", text=text)
    assert list(client.json("GET", "api/kernelspecs")["kernelspecs"]) == ["python3", "fake"]
    assert (
        "broken/kernel.json" in client.json("POST", "api/kernels", {"name": "broken"}, status=400)["message"]
    )


def test_a_program_that_is_missing_is_named(client):
    install_spec("gone", ["/no/such/program"])
    kernel = client.attach(client.start("gone"))
    assert "/no/such/program" in content_of(kernel.run("1"), "error")["evalue"]
    assert kind(kernel.rest()[-1]) == "dead"


def test_a_kernel_is_private_and_apart(serve, monkeypatch, tmp_path):
    monkeypatch.setenv("JUPYTER_TOKEN", "secret-1")
    monkeypatch.setenv("JUPYTER_GATEWAY_AUTH_TOKEN", "secret-2")
    install_spec("bare", BARE_KERNEL, env={"LEAK": "${JUPYTER_TOKEN}"})
    (tmp_path / "work").mkdir()
    client = serve()
    kernel = client.attach(client.start("bare", path="work", env={"KERNEL_A": "1", "LD_PRELOAD": "x"}))
    code = """import os; say(json.dumps([
        dict(os.environ), os.getpgid(0) == os.getpid(), os.getcwd(), sys.argv[1],
        list(signal.pthread_sigmask(signal.SIG_BLOCK, []))]))"""
    env, leads_group, cwd, connection_file, blocked = json.loads(printed(kernel.run(code)))
    assert client.token == "secret-1"
    assert "secret-" not in str(env)
    assert (env["KERNEL_A"], env.get("LD_PRELOAD")) == ("1", None)
    assert (leads_group, cwd, blocked) == (True, str(tmp_path / "work"), [])
    assert stat.S_IMODE(os.stat(connection_file).st_mode) == 0o600
    client.delete(f"api/kernels/{kernel.id}")
    assert not Path(connection_file).exists()


def test_a_kernel_gets_a_port_that_others_can_read_only_if_it_is_named(serve):
    install_spec("wrapped", ["env", *BARE_KERNEL])
    install_spec("old", [*BARE_KERNEL, "--only-tcp"])
    install_spec("silent", ["sleep", "600"])
    client, transport = serve(), "say(connection['transport'])"
    wrapped = client.kernel("wrapped")
    assert printed(wrapped.run(transport)) == "ipc"
    assert len(printed(wrapped.run("say(iopub.last_endpoint.decode())"))) <= 31  # All that xeus can take.
    refused = content_of(client.attach(client.start("old")).run("1"), "error")
    assert "add old to the setting tcp_kernels" in refused["evalue"]
    hasty = serve(startup_timeout_secs=0.3)
    assert "tcp_kernels" in str(content_of(hasty.attach(hasty.start("silent")).run("1"), "error"))
    assert printed(serve(tcp_kernels=["Old"]).kernel("old").run(transport)) == "tcp"


def test_a_message_with_a_wrong_signature_is_dropped(client):
    install_spec("bare", BARE_KERNEL)
    kernel = client.kernel("bare")
    code = "send(iopub, [*sign('stream', {'text': 'a'})[:-1], b'{}']); say('c')"
    assert printed(kernel.run(code)) == "c"
    assert "signature is wrong" in client.log(kernel.id)


def test_a_spec_may_ask_to_be_interrupted_by_message(client):
    install_spec("by-message", IPYKERNEL, interrupt_mode="message")
    kernel = client.kernel("by-message")
    request = kernel.execute("print(flush=True)\nwhile True: pass")
    kernel.until("stream")
    client.post(f"api/kernels/{kernel.id}/interrupt")
    assert content_of(kernel.finish(request), "error")["ename"] == "KeyboardInterrupt"


def test_a_host_that_ignores_interrupts_does_not_pass_that_on():
    install_spec(
        "sh",
        ["sh", "-c", 'python -c "import signal; print(signal.getsignal(2))"; exec "$@"', "-", *BARE_KERNEL],
    )
    host = (
        "import signal as s, ganymede as g; s.signal(2, s.SIG_IGN); print(g.start().url, flush=True); input()"
    )
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    with running([sys.executable, "-c", host], env=env) as (_, url), Client(url) as client:
        assert "default_int_handler" in client.log(client.start_ready("sh"), "stdout")
