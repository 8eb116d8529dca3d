"""A gateway, or a proxy before one, that is slow or says the wrong thing. The clock is virtual."""

import httpx
import pytest
import trio

from ganymede.backends.chain import KernelChain
from ganymede.backends.gateway import GatewayKernels
from ganymede.backends.gateway.link import Link
from ganymede.config import Policy
from ganymede.errors import BadGateway
from ganymede.protocol.message import Author
from ganymede.seams import Launch, RunEnded

SPECS = {"default": "python3", "kernelspecs": {"python3": {"spec": {"language": "python"}}}}


class Gateway:
    def __init__(self):
        self.requests, self.delay, self.odd_answer = [], 0, lambda request: None

    async def answer(self, request):
        self.requests.append(line := f"{request.method} {request.url.path}")
        await trio.sleep(min(self.delay, patience := request.extensions["timeout"]["read"]))
        if self.delay > patience:
            raise httpx.ReadTimeout("")
        return self.odd_answer(line) or httpx.Response(200, json=SPECS if "specs" in line else {"id": "k"})

    def once(self, wanted, response):
        unsent = [response]
        self.odd_answer = lambda line: line == wanted and unsent and unsent.pop()


@pytest.fixture
async def far(monkeypatch):
    monkeypatch.setattr(Link, "_reconnect_for_ever", lambda *_: trio.sleep_forever())
    far = Gateway()
    kernels = GatewayKernels(
        "http://127.0.0.1:9", None, Policy(), Author(lambda: "id", trio.current_time), "u"
    )
    kernels._api._client = httpx.AsyncClient(transport=httpx.MockTransport(far.answer))
    far.chain = KernelChain(None, kernels)
    far.chain.register(b'{"name": "app"}', object())
    async with kernels.running():
        yield far


async def launch(far):
    async def keep_trace(trace):
        far.trace = trace

    spec = await far.chain.find("python3")
    return far.chain.launch(Launch("a", "a.1", spec, "/", {}, lambda *_: None, keep_trace))


@pytest.mark.parametrize(("delay", "first_list"), [(3.5, ["python3", "app"]), (40, ["app"])])
async def test_a_slow_listing_is_waited_for_and_holds_up_no_kernel_of_the_apps(
    autojump_clock, far, delay, first_list
):
    far.delay, began = delay, trio.current_time()
    assert ((await far.chain.find("app")).name, trio.current_time()) == ("app", began)
    assert list((await far.chain.catalog()).specs) == first_list
    assert trio.current_time() - began <= 5
    assert (await far.chain.find("python3")).origin == "remote"
    began = trio.current_time()
    assert list((await far.chain.catalog()).specs) == ["python3", "app"]
    assert trio.current_time() - began <= 1.001


@pytest.mark.parametrize("line", ["GET /api/kernelspecs", "POST /api/kernels"])
async def test_one_503_is_tried_again(autojump_clock, far, line):
    far.once(line, httpx.Response(503))
    async with await launch(far):
        assert far.requests.count(line) == 2


async def test_a_start_that_may_have_happened_is_not_sent_twice(far):
    far.once("POST /api/kernels", httpx.Response(504))
    with pytest.raises(RunEnded):
        async with await launch(far):
            pass
    assert far.requests.count("POST /api/kernels") == 1


@pytest.mark.parametrize(
    ("response", "ending"),
    [
        (httpx.Response(403, json={"reason": "Resource Limit", "message": ""}), "403 Resource Limit."),
        (httpx.Response(500, json={"reason": "No image", "message": "Error"}), "500 No image: Error."),
        (httpx.Response(429, text="Slow down"), "429 Slow down."),
        (httpx.Response(403, html="<h1>No</h1>"), "403 Forbidden. Check gateway_token."),
    ],
)
async def test_the_gateways_own_words_are_passed_on(far, response, ending):
    far.odd_answer = lambda line: response
    with pytest.raises(BadGateway) as refused:
        await far.chain.find("python3")
    assert str(refused.value).endswith(ending)


@pytest.mark.parametrize(
    ("says_404", "is_lost"), [("once", False), ("to all", False), ("to the kernel", True)]
)
async def test_a_404_is_confirmed_and_never_leads_to_a_delete(autojump_clock, far, says_404, is_lost):
    async with await launch(far) as run:
        if says_404 == "once":
            far.once("GET /api/kernels/k", httpx.Response(404))
        else:
            far.odd_answer = lambda line: (
                (says_404 == "to all" or line.endswith("/k")) and httpx.Response(404)
            )
        await trio.sleep(600)
        assert run.has_ended == is_lost
    assert not any(line.startswith("DELETE") for line in far.requests)
    far.odd_answer = lambda line: None
    await far.chain.forget("a")
    assert ("DELETE /api/kernels/k" in far.requests) != is_lost


@pytest.mark.parametrize("status", [404, 503])
async def test_a_restart_and_a_delete_outlast_a_short_outage(autojump_clock, far, status):
    def fail_for(seconds):
        end, far.requests = trio.current_time() + seconds, []
        far.odd_answer = lambda line: (
            "/kernels/" in line and trio.current_time() < end and httpx.Response(status)
        )

    async with await launch(far):
        fail_for(20)
    async with await launch(far) as restarted:
        assert ("POST /api/kernels" in far.requests, restarted.has_ended) == (False, False)
    fail_for(20)
    await far.chain.forget("a")
    far.odd_answer, far.requests = lambda line: None, []
    await trio.sleep(600)
    assert far.requests.count("DELETE /api/kernels/k") == 1


async def test_the_slow_delete_of_a_kernel_leaves_the_trace_of_its_successor(autojump_clock, far):
    async with await launch(far):
        far.chain._behind._kernels["a"].delete()
        end = trio.current_time() + 20
        far.odd_answer = lambda line: "DELETE" in line and trio.current_time() < end and httpx.Response(503)
    async with await launch(far):
        await trio.sleep(600)
        assert far.trace["id"] == "k"
    await far.chain.forget("a")
    assert far.trace is None
