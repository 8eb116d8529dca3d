"""Each rule of the lifecycle, on the real actors and a virtual clock."""

from itertools import pairwise

import pytest
import trio
from support.client import content_of, kind
from support.stage import settle, staged, wait

from ganymede.actors.supervisor.policy import Tally, judge
from ganymede.config import Policy
from ganymede.errors import NotFound, Unavailable


def gaps(times):
    return [later - earlier for earlier, later in pairwise(times)]


async def test_it_asks_until_the_run_answers(autojump_clock):
    async with staged() as stage:
        stage.host.ignores = {"kernel_info_request"}
        await stage.start_kernel()
        await wait(2.5)
        assert (stage.state, stage.state.on_the_wire) == ("awaiting_kernel_info", "starting")
        stage.host.ignores = set()
        await wait(1)
        assert (stage.state, stage.kernel.snapshot().capabilities) == ("idle", {"fs": True})


@pytest.mark.parametrize("restart_limit", [0, 5])
@pytest.mark.parametrize("failure", ["refused", "exited", "lost", "silent"])
async def test_three_launches_in_all(autojump_clock, failure, restart_limit):
    async with staged(restart_limit=restart_limit, startup_timeout_secs=7) as stage:
        stage.host.ignores = {"kernel_info_request"}
        if failure == "refused":
            stage.host.start_results = [1] * 9
        elif failure != "silent":
            stage.host.send = lambda kernel_id, *_: stage.inbox.ended(kernel_id, failure)
        await stage.start_kernel()
        client = await stage.attach()
        request = await client.execute("1")
        await wait(1000)
        assert gaps(stage.started_at) == ([7.5, 9] if failure == "silent" else [0.5, 2])
        assert stage.host.names().count("stop") == (3 if failure == "silent" else 0)
        assert (client.outcome(request), client.announcements()) == ("error", [("dead", "launch_failed")])


async def test_each_restart_has_three_launches_of_its_own(autojump_clock):
    async with staged() as stage:
        stage.host.start_results = [1, 1, 0, 1, 1, 0]
        await stage.start_kernel()
        await wait(3)
        await stage.end("exited")
        await wait(3)
        assert (stage.state, len(stage.started_at)) == ("idle", 6)


async def test_crashes_past_the_limit_are_death(autojump_clock):
    async with staged(restart_limit=2) as stage:
        kernel = await stage.start_kernel()
        client = await stage.attach()
        for _ in range(3):
            await stage.end("exited")
        assert client.announcements() == [("restarting", "exited")] * 2 + [("dead", "exited")]
        assert await stage.kernels.list() == []
        assert (await stage.kernels.find(kernel.id, even_if_dead=True)).snapshot() == kernel.snapshot()
        with pytest.raises(NotFound, match="is dead"):
            await kernel.interrupt()


@pytest.mark.parametrize(("ready_secs", "state"), [(9.99, "dead"), (10, "idle")])
async def test_ten_seconds_ready_clear_the_count(autojump_clock, ready_secs, state):
    async with staged(restart_limit=1) as stage:
        await stage.start_kernel()
        await stage.end("exited")
        await wait(ready_secs)
        await stage.end("exited")
        assert stage.state == state


async def test_a_loss_neither_adds_to_the_count_nor_clears_it(autojump_clock):
    async with staged(restart_limit=1) as stage:
        await stage.start_kernel()
        await stage.end("exited")
        for _ in range(3):
            await stage.end("lost")
            await wait(1)
        assert (stage.state, stage.tally.crashes, stage.tally.losses) == ("idle", 1, 3)
        await stage.end("exited")
        assert stage.state == "dead"


@pytest.mark.parametrize("reason", ["lost", "exited"])
async def test_a_limit_of_zero_turns_restarts_off(autojump_clock, reason):
    async with staged(restart_limit=0) as stage:
        await stage.start_kernel()
        client = await stage.attach()
        await stage.end(reason)
        assert client.announcements() == [("dead", reason)]


async def test_quick_losses_are_spaced_until_a_run_lasts(autojump_clock):
    async with staged() as stage:
        await stage.start_kernel()
        for _ in range(10):
            await stage.end("lost")
            while stage.state != "idle":
                await wait(0.25)
        assert gaps(stage.started_at) == [0, 0.25, 0.5, 1, 2, 4, 8, 16, 30, 30]
        await wait(60)
        await stage.end("lost")
        assert stage.state == "idle"


def test_endless_losses_do_not_overflow():
    assert judge(Policy(), Tally(quick_losses=10**6), lost=True, ready_secs=0).relaunch_after == 30


@pytest.mark.parametrize("demand", ["execute", "restart"])
@pytest.mark.parametrize("restart_after_loss", ["now", "on_demand"])
async def test_demand_ends_the_wait(autojump_clock, restart_after_loss, demand):
    async with staged(restart_after_loss=restart_after_loss) as stage:
        kernel = await stage.start_kernel()
        client = await stage.attach()
        await stage.end("lost")
        if restart_after_loss == "now":
            await stage.end("lost")
        else:
            await wait(10**6)
        info = await client.send("kernel_info_request")
        assert (stage.state, kernel.snapshot().reason) == ("restarting", "lost")
        asked_at = trio.current_time()
        await (client.execute("1") if demand == "execute" else kernel.restart())
        await settle()
        assert (stage.state, client.outcome(info), trio.current_time()) == ("idle", "ok", asked_at)


@pytest.mark.parametrize(("reason", "name"), [("lost", "KernelLost"), ("exited", "KernelDied")])
async def test_requests_in_flight_are_answered_before_restarting(autojump_clock, reason, name):
    async with staged() as stage:
        await stage.start_kernel()
        client, onlooker = await stage.attach(), await stage.attach("onlooker")
        running = await client.execute("hang")
        stage.host.ignores = {"execute_request", "complete_request"}
        queued = [await client.execute("2"), await client.send("complete_request")]
        client.seen.clear()
        onlooker.seen.clear()
        await stage.end(reason)
        answers = ["error", "execute_reply", "idle", "execute_reply", "idle", "complete_reply", "idle"]
        assert [kind(m) for m in client.seen] == [*answers, "restarting", "starting", "idle"]
        assert [kind(m) for m in onlooker.seen[:5]] == ["error", "idle", "idle", "idle", "restarting"]
        reply = content_of(client.answers_to(running), "execute_reply")
        assert (reply["ename"], reply["execution_count"]) == (name, 1)
        assert [client.outcome(request) for request in queued] == ["aborted", "aborted"]
        assert stage.host.codes() == ["hang", "2"]


async def test_a_request_that_the_ended_run_never_got_runs_on_the_next(autojump_clock):
    async with staged() as stage:
        await stage.start_kernel()
        client = await stage.attach()
        stage.host.send = lambda kernel_id, *_: (
            delattr(stage.host, "send"),
            stage.inbox.ended(kernel_id, "lost"),
        )
        async with trio.open_nursery() as nursery:
            for code in "ab":
                nursery.start_soon(client.execute, code)
        replies = [m["content"]["status"] for m in client.seen if kind(m) == "execute_reply"]
        assert (replies, len(stage.host.codes())) == (["error", "ok"], 1)


async def test_held_requests_keep_their_order_and_stale_ones_are_dropped(autojump_clock):
    async with staged(restart_after_loss="on_demand") as stage:
        await stage.start_kernel()
        client = await stage.attach()
        await stage.end("lost")
        stage.host.received.clear()
        await client.send("input_reply", {"value": "old"}, "stdin")
        await client.send("comm_msg", {"comm_id": "old"})
        await client.send("comm_open", {"comm_id": "new"})
        await client.send("comm_msg", {"comm_id": "new"})
        await client.execute("1")
        got = [(kind(m), m["content"].get("comm_id")) for m in stage.host.received[1:]]
        assert got == [("comm_open", "new"), ("comm_msg", "new"), ("execute_request", None)]


async def test_an_interrupt_with_no_ready_run_aborts_only_what_is_held_then(autojump_clock):
    async with staged() as stage:
        stage.host.ignores = {"kernel_info_request"}
        kernel = await stage.start_kernel()
        client = await stage.attach()
        requests = [await client.execute("before"), await client.send("complete_request")]
        await kernel.interrupt()
        requests.append(await client.execute("after"))
        stage.host.ignores = set()
        await wait(1)
        assert [client.outcome(request) for request in requests] == ["aborted", "ok", "ok"]
        assert "interrupt_request" not in stage.host.names()


async def test_a_requested_restart_is_silent_and_clears_the_count(autojump_clock):
    async with staged() as stage:
        kernel = await stage.start_kernel()
        await stage.end("exited")
        client = await stage.attach()
        running = await client.execute("hang")
        await kernel.restart()
        assert (stage.state, stage.tally.crashes, client.announcements()) == ("idle", 0, [])
        assert "restarted on request" in content_of(client.answers_to(running), "error")["evalue"]
        assert content_of(stage.host.received, "shutdown_request") == {"restart": True}


async def test_a_kernel_that_will_not_shut_down_is_stopped_after_the_grace(autojump_clock):
    async with staged(shutdown_grace_secs=3) as stage:
        stage.host.ignores = {"shutdown_request"}
        await (await stage.start_kernel()).shut_down()
        assert (trio.current_time(), stage.host.names()[-1], stage.tally.crashes) == (3, "stop", 0)


@pytest.mark.parametrize(("restart", "state"), [(True, "idle"), (False, "dead")])
async def test_a_clients_own_shutdown_request_is_no_crash(autojump_clock, restart, state):
    async with staged() as stage:
        await stage.start_kernel()
        client = await stage.attach()
        request = await client.send("shutdown_request", {"restart": restart}, "control")
        assert (stage.state, client.outcome(request), stage.tally.crashes) == (state, "ok", 0)
        assert stage.host.names().count("shutdown_request") == 1


async def test_delete_beats_a_restart_under_way(autojump_clock):
    async with staged() as stage:
        stage.host.ignores = {"shutdown_request"}
        kernel = await stage.start_kernel()

        async def delete_meanwhile():
            await wait(1)
            await kernel.shut_down()

        stage.nursery.start_soon(delete_meanwhile)
        with pytest.raises(NotFound):
            await kernel.restart()
        assert (trio.current_time(), len(stage.started_at)) == (5, 1)


@pytest.mark.parametrize(
    ("msg_type", "options"),
    [
        ("debug_request", {"channel": "control"}),
        ("kernel_info_request", {}),
        ("execute_request", {"subshell_id": "s"}),
    ],
)
async def test_only_the_end_of_the_work_ends_busy(autojump_clock, msg_type, options):
    async with staged() as stage:
        kernel = await stage.start_kernel()
        client = await stage.attach()
        work = await client.execute("hang")
        assert client.outcome(await client.send(msg_type, {"code": "1"}, **options)) == "ok"
        await kernel.interrupt()
        await wait(100)
        assert stage.state == "busy"
        stage.host.finish(kernel.id, work)
        await settle()
        assert stage.state == "idle"


async def test_a_fault_in_one_actor_ends_only_that_kernel(autojump_clock, monkeypatch, caplog):
    async with staged() as stage:
        healthy, broken = await stage.start_kernel(), await stage.start_kernel()
        client = await stage.attach()
        running = await client.execute("hang")
        monkeypatch.setattr(
            "ganymede.actors.kernel.relay.own_requests.OwnRequests.interrupt", lambda *_: 1 / 0
        )
        with pytest.raises(NotFound, match="ZeroDivisionError"):
            await broken.interrupt()
        await settle()
        assert (client.outcome(running), stage.host.calls[-1]) == ("error", ("stop", broken.id))
        assert await stage.kernels.list() == [healthy]


async def test_no_kernel_starts_once_the_supervisor_stops(autojump_clock):
    async with staged() as stage:
        await stage.start_kernel()
        await stage.kernels.stop()
        assert stage.state == "dead"
        with pytest.raises(Unavailable):
            await stage.start_kernel()


async def test_the_last_64_dead_kernels_keep_their_logs(autojump_clock):
    async with staged() as stage:
        kernels = [await stage.start_kernel() for _ in range(65)]
        for kernel in kernels:
            await kernel.shut_down()
        await settle()
        assert (await stage.kernels.find(kernels[1].id, even_if_dead=True)).log_after(0)
        with pytest.raises(NotFound):
            await stage.kernels.find(kernels[0].id, even_if_dead=True)
