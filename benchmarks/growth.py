"""How costs grow with the work, and how long large work keeps another client waiting."""

import json
import struct
import time

from support.notebooks import cells_in, write_notebook

from benchmarks.collaboration import cells_that_ran, waits_of
from benchmarks.measuring import Targets, median_ms, timed
from benchmarks.notebooks import large_cells, run_all
from benchmarks.rooms import BINARY, join
from benchmarks.servers import c_host

GROWTH_LIMIT, WAIT_LIMIT = 15, 20
LINES = 1_000_000
BUFFER_BYTES = 100_000_000

_DISPLAY = """
def display(kind, text, **transient):
    publish(kind, {"data": {"text/plain": str(text)}, "metadata": {}, "transient": transient})
"""
OUTPUTS = {
    "display updates": """display("display_data", 0, display_id="bar")
for n in range({}): display("display_data", n); display("update_display_data", n, display_id="bar")""",
    "displays in one cell": 'for n in range({}): display("display_data", n)',
}


def outputs(targets):
    with c_host() as server:
        kernel_id = server.open_session("bare")["kernel"]["id"]

        def secs(name, code):
            write_notebook(server.root / name, {"a": _DISPLAY + code})
            join(server, name)[0].close()
            return timed(run_all, server, kernel_id, name)

        secs("warm-up.ipynb", "")
        for number, (what, code) in enumerate(OUTPUTS.items()):
            few, many = (secs(f"{number}-{count}.ipynb", code.format(count)) for count in (2000, 20_000))
            targets.add(f"20,000 {what}, s", None, many)
            targets.add(f"20,000 {what}, as a multiple of 2,000", GROWTH_LIMIT, many / few)
        targets.add("A million lines from a subprocess, s", None, secs("lines.ipynb", f"flood({LINES})"))
        printed = "".join(output["text"] for output in cells_in(server.root / "lines.ipynb")["a"]["outputs"])
        kept = {line for line in printed.split("\n") if line.isdigit()}
        targets.add("A million lines: how many are lost", 0, LINES - len(kept))


def longest_wait(server, action):
    """Of another client, whose cells run on an in-app kernel. In ms and in its quiet round trips."""
    other = server.attach(server.open_session("echo"))
    quiet_ms = median_ms(lambda: other.run("x"), 200)
    with waits_of(lambda: other.run("x")) as waits:
        action()
    other.close()
    return max(waits) * 1e3, max(waits) * 1e3 / quiet_ms


def add_wait(targets, what, server, action):
    ms, round_trips = longest_wait(server, action)
    targets.add(f"Longest wait during {what}, ms", None, ms)
    targets.add(f"Longest wait during {what}, in quiet round trips", WAIT_LIMIT, round_trips)


def crowd(count, targets=None):
    with c_host(local_kernels=False) as server:
        ids = [server.call("POST", "/api/kernels", {"name": "echo"})["id"] for _ in range(count)]

        def lose():
            for start in range(0, count, 1000):  # A pipe takes only so much in one write.
                server.lose(*ids[start : start + 1000])
            while (seen := server.call("GET", f"/api/kernels/{ids[-1]}")["lifecycle"])["run"] < 2 or seen[
                "state"
            ] != "idle":
                time.sleep(0.05)
            time.sleep(1)

        if targets:
            add_wait(targets, "the loss of 10,000 kernels", server, lose)
        return timed(lambda: (server.popen.stdin.close(), server.popen.wait()))


def crowds(targets):
    few, many = crowd(1000), crowd(10_000, targets)
    targets.add("A stop with 10,000 in-app kernels, s", None, many)
    targets.add("A stop with 10,000 in-app kernels, as a multiple of 1,000", GROWTH_LIMIT, many / few)


def large_room(targets):
    cells = [cell | {"id": f"{cell['id']}-{copy}"} for copy in range(4) for cell in large_cells()]
    with c_host() as server:
        write_notebook(server.root / "small.ipynb")
        join(server, "small.ipynb")
        write_notebook(server.root / "large.ipynb", cells)

        held = []  # Freeing these would hold up the other client, which is a thread of this process.

        def use():
            for _ in range(2):
                held.append(join(server, "large.ipynb"))
            server.call("POST", "/api/cells/large.ipynb", {"source": "added"})

        add_wait(targets, "two joins and a save of a 200 MB room", server, use)


def large_buffer(targets):
    with c_host() as server:
        kernel = server.attach(server.open_session("bare"))
        kernel.run("")
        header = {"msg_id": "large", "msg_type": "comm_msg"}
        text = json.dumps({"header": header, "content": {}, "channel": "shell"}).encode()
        message = struct.pack(">3I", 2, 12, 12 + len(text)) + text + bytes(BUFFER_BYTES)

        held = [b""]

        def there_and_back():
            kernel.send(message, BINARY)
            while len(held[-1]) < BUFFER_BYTES:
                held.append(kernel.receive())

        add_wait(targets, "a 100 MB buffer's way to a kernel and back", server, there_and_back)


def agents(targets):
    with c_host(mcp=True) as server:

        def tool(name, **arguments):
            call = {
                "jsonrpc": "2.0",
                "id": 1,
                "method": "tools/call",
                "params": {"name": name, "arguments": arguments},
            }
            assert b'"isError":true' not in server.raw("POST", "/mcp", json.dumps(call))

        def read_and_run_ms(count):
            write_notebook(server.root / (path := f"{count}.ipynb"), cells_that_ran(count))
            tool("open_notebook", path=path, kernel="echo")
            return {
                "reads": median_ms(lambda: tool("read_cell", path=path, cell_id="c5"), 30),
                "runs": median_ms(lambda: tool("run_cells", path=path, cell_ids=["c5"]), 30),
            }

        few, many = read_and_run_ms(10), read_and_run_ms(10_000)
        for what, ms in many.items():
            targets.add(f"An agent {what} one cell of 10,000, ms", None, ms)
            targets.add(
                f"An agent {what} one cell of 10,000, as a multiple of one of 10", 1.5, ms / few[what]
            )


def run(rounds):
    targets = Targets()
    for _ in range(rounds):
        for measure in (outputs, crowds, large_room, large_buffer, agents):
            measure(targets)
    return targets.table(), None
