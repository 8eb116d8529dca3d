"""What `ganymede.Kernel` adds to a managed kernel."""

import threading
from dataclasses import dataclass

import pydantic
import pytest
from support.client import content_of, eventually, kind, printed, result

import ganymede


class Evaluator(ganymede.Kernel):
    def __init__(self, names=None):
        self.names = (names or {}) | {"self": self}

    def execute(self, code):
        return eval(code, self.names)


@pytest.fixture
def start(client):
    def start(kind=Evaluator, *arguments):
        client.server.register({"name": "subject"}, kind, *arguments)
        return client.kernel("subject")

    return start


class Picture:
    def __repr__(self):
        return "a picture"

    def _repr_png_(self):
        return b"\x89PNG", {"width": 2}

    def _repr_html_(self):
        return None


@pytest.mark.parametrize(
    ("code", "data", "metadata"),
    [
        ("'text'", {"text/plain": "text"}, {}),
        ("0", {"text/plain": "0"}, {}),
        ("{}", {"text/plain": "{}"}, {}),
        ("{'a/b': 1}", {"text/plain": "{'a/b': 1}"}, {}),
        ("{'image/png': b'\\x89PNG'}", {"image/png": "iVBORw=="}, {}),
        ("Picture()", {"text/plain": "a picture", "image/png": "iVBORw=="}, {"image/png": {"width": 2}}),
        ("Picture", {"text/plain": repr(Picture)}, {}),
    ],
)
def test_how_values_are_shown(start, code, data, metadata):
    shown = content_of(start(Evaluator, {"Picture": Picture}).run(code), "execute_result")
    assert (shown["data"], shown["metadata"]) == (data, metadata)


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("__import__('sys').exit(3)", "SystemExit"),
        ("{'application/json': {1}}", "TypeError"),
        ("{'text/plain': 5}", "ValueError"),
        ("self.open_comm('t').send('no dict')", "ValueError"),
    ],
)
def test_an_exception_fails_the_cell_alone_and_shows_none_of_our_frames(start, code, name):
    kernel = start()
    error = content_of(kernel.run(code), "error")
    assert error["ename"] == name
    assert not [line for line in error["traceback"] if "kernel_host" in line]
    assert content_of(kernel.run("1"), "execute_reply")["execution_count"] == 2


def test_a_kernel_that_cannot_be_made_fails_its_launch_with_the_reason(client):
    class Broken(Evaluator):
        def __init__(self):
            raise OSError("no engine")

    client.server.register({"name": "broken"}, Broken)
    kernel = client.attach(client.start("broken"))
    assert "OSError: no engine" in "".join(content_of(kernel.run("1"), "error")["traceback"])


def test_what_is_no_kernel_class_is_refused(client):
    class Waiting(ganymede.Kernel):
        async def execute(self, code):
            pass

    class Yielding(ganymede.Kernel):
        def execute(self, code):
            yield code

    class WaitingHost:
        start = send = stop = Waiting.execute

    wrongs = {ganymede.Kernel: "has no execute", Evaluator(): "not an instance", Picture: "no subclass"}
    for wrong, said in (wrongs | dict.fromkeys((Waiting, Yielding, WaitingHost()), "plain method")).items():
        with pytest.raises(ganymede.Refusal, match=said):
            client.server.register({"name": "wrong"}, wrong)


@dataclass(frozen=True)
class Frozen(ganymede.Kernel):
    greeting: str


class Model(ganymede.Kernel, pydantic.BaseModel):
    greeting: str


@pytest.mark.parametrize("base", [Frozen, Model])
def test_keywords_reach_a_class_that_guards_its_attributes(client, tmp_path, base):
    class Greeter(base):
        def execute(self, code):
            self.print(self.greeting, flush=True)

    client.server.register({"name": "greeter", "resource_dir": tmp_path}, Greeter, greeting="hello")
    assert printed(client.kernel("greeter").run("1")) == "hello\n"


def test_each_way_to_say_whether_code_is_complete(start):
    class Judge(Evaluator):
        is_complete = Evaluator.execute

    kernel = start(Judge)
    for verdict, reply in {
        "True": {"status": "complete"},
        "False": {"status": "incomplete", "indent": ""},
        "None": {"status": "unknown"},
        "'invalid'": {"status": "invalid"},
        "dict(status='incomplete', indent=' ')": {"status": "incomplete", "indent": " "},
    }.items():
        assert kernel.ask("is_complete_request", {"code": verdict}) == reply


def test_a_failure_in_close_is_logged_and_is_no_crash(start, client):
    class Clumsy(Evaluator):
        def close(self):
            raise OSError("dropped it")

    kernel = start(Clumsy)
    client.json("POST", f"api/kernels/{kernel.id}/restart")
    log = client.log(kernel.id)
    assert ("OSError: dropped it" in log, "unexpectedly" in log) == (True, False)


def test_a_kernels_own_interrupt_takes_the_place_of_the_exception(start, client):
    class Patient(Evaluator):
        def execute(self, code):
            self.print("waiting")
            return self.interrupted.wait() and self.was_asked.wait()

        def interrupt(self):
            self.was_asked.set()

        was_asked = threading.Event()

    kernel = start(Patient)
    kernel.until("stream", request := kernel.execute(""))
    client.json("POST", f"api/kernels/{kernel.id}/interrupt", status=204)
    assert result(kernel.finish(request)) == "True"


def test_another_thread_prints_under_the_last_cell(start):
    kernel = start(Evaluator, {"kernels": (kernels := [])})
    kernel.finish(request := kernel.execute("kernels.append(self)"))
    kernels[0].print("late", 1, sep="-", stderr=True)
    assert kernel.until("stream", request)[-1]["content"] == {"name": "stderr", "text": "late-1\n"}


def test_a_display_is_updated_by_its_id(start):
    seen = start().run("self.display(1, display_id='d') or self.display(2, display_id='d', update=True)")
    assert content_of(seen, "display_data")["transient"] == {"display_id": "d"}
    assert content_of(seen, "update_display_data")["data"] == {"text/plain": "2"}


@pytest.mark.parametrize("code", ["self.print('at work') or self.interrupted.wait()", "self.input()"])
@pytest.mark.parametrize("how", ["lost", "restart", "ended by the app"])
def test_however_a_run_ends_its_kernel_is_closed_and_its_thread_ends(start, client, code, how):
    threads, closed = [], []

    class Closing(Evaluator):
        def __init__(self):
            super().__init__()
            threads.append(threading.current_thread())

        def close(self):
            closed.append(threading.current_thread())

    kernel = start(Closing)
    kernel.until("stream" if "print" in code else "input_request", kernel.execute(code))
    if how == "lost":
        client.end_run(kernel.id, "lost")
    elif how == "restart":
        client.json("POST", f"api/kernels/{kernel.id}/restart")
    else:
        client.server.ended(kernel.id, "lost")
    eventually(lambda: not threads[0].is_alive())
    client.wait_for(kernel.id, state="idle", run=2, crashes=0)
    assert closed == threads[:1]
    seen = kernel.run("self.print('new')")
    assert (printed(seen), "error" in map(kind, seen)) == ("new\n", False)
