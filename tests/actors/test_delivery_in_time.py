"""Replay, backlogs, culling and missing idles, on a virtual clock."""

import pytest
import trio
from support.client import kind, message, printed
from support.stage import settle, staged, wait

from ganymede.actors.kernel.relay import requests
from ganymede.actors.kernel.relay.clients import AWAY_CLIENTS_KEPT

SMALL_BACKLOG = {"backlog_limit": 10_000}


async def say(stage, *texts):
    for text in texts:
        stage.host.print(stage.kernel.id, None, text)
    await settle()


@pytest.mark.parametrize(("away_secs", "replayed"), [(599, "missed"), (600, "")])
async def test_a_client_is_waited_for_ten_minutes(autojump_clock, away_secs, replayed):
    async with staged() as stage:
        await stage.start_kernel()
        await (await stage.attach()).leave()
        await say(stage, "missed")
        await wait(away_secs)
        assert printed((await stage.attach()).seen) == replayed


async def test_only_so_many_absent_clients_are_waited_for(autojump_clock):
    async with staged() as stage:
        await stage.start_kernel()
        for number in range(AWAY_CLIENTS_KEPT + 1):
            await (await stage.attach(str(number))).leave()
        await say(stage, "missed")
        assert [printed((await stage.attach(name)).seen) for name in "01"] == ["", "missed"]


async def test_a_slow_client_loses_outputs_but_not_replies_and_is_told_how_many(autojump_clock):
    async with staged(SMALL_BACKLOG) as stage:
        await stage.start_kernel()
        slow = await stage.attach(reads=False)
        request = await slow.execute("hang")
        for _ in range(100):
            stage.host.print(stage.kernel.id, request, ".")
        stage.host.finish(stage.kernel.id, request)
        await settle()
        slow.reads.set()
        await settle()
        *kept, notice = (m["content"]["text"] for m in slow.answers_to(request) if kind(m) == "stream")
        assert notice == f"\n[{100 - len(kept)} messages were dropped: this client fell behind.]\n"
        assert [kind(m) for m in slow.seen[-2:]] == ["execute_reply", "idle"]


async def test_one_message_of_any_size_fits_and_so_does_what_follows_it(autojump_clock):
    async with staged(SMALL_BACKLOG) as stage:
        await stage.start_kernel()
        await (await stage.attach()).leave()
        await say(stage, "a", "x" * 10**6, "b")
        assert printed((await stage.attach()).seen) == "a" + "x" * 10**6 + "b"


async def test_a_client_that_never_confirms_is_told_what_cannot_be_replayed(autojump_clock):
    async with staged(SMALL_BACKLOG) as stage:
        await stage.start_kernel()
        client = await stage.attach()
        client.confirms = False
        for _ in range(100):
            await say(stage, ".")
        assert printed(client.seen) == "." * 100
        await client.leave()
        notice, *replayed = (m["content"]["text"] for m in (await stage.attach()).seen)
        assert f"[{100 - len(replayed)} messages were dropped" in notice


async def test_a_notice_that_cannot_be_replayed_passes_its_count_on(autojump_clock):
    async with staged(SMALL_BACKLOG) as stage:
        await stage.start_kernel()
        client = await stage.attach(reads=False)
        client.confirms = False
        await say(stage, *"." * 50)
        client.reads.set()
        for _ in range(50):
            await say(stage, ".")
        await client.leave()
        notice, *replayed = (m["content"]["text"] for m in (await stage.attach()).seen)
        assert f"[{100 - len(replayed)} messages were dropped" in notice


async def test_a_client_may_have_only_so_many_requests_open(autojump_clock, monkeypatch):
    monkeypatch.setattr(requests, "REQUESTS_PER_CLIENT", 2)
    async with staged() as stage:
        await stage.start_kernel()
        greedy, other = await stage.attach("greedy"), await stage.attach("other")
        sent = [await greedy.execute("hang") for _ in range(3)]
        assert [greedy.outcome(request) for request in sent] == [None, None, "error"]
        assert other.outcome(await other.execute("1")) == "ok"


async def test_an_answered_prompt_is_not_offered_again_nor_answered_twice(autojump_clock):
    async with staged() as stage:
        await stage.start_kernel()
        first = await stage.attach("first")
        stage.host.say(stage.kernel.id, await first.execute("hang"), "input_request", {}, "stdin")
        await settle()
        for _ in range(2):
            await first.send("input_reply", {"value": "x"}, "stdin")
        await first.leave()
        assert ((await stage.attach("second")).seen, stage.host.names().count("input_reply")) == ([], 1)


async def test_idle_time_counts_from_the_end_of_work(autojump_clock):
    async with staged(cull_idle_secs=3) as stage:
        kernel = await stage.start_kernel()
        client = await stage.attach()
        request = await client.execute("hang")
        await client.leave()
        await wait(5)
        stage.host.finish(kernel.id, request)
        await wait(1)
        visitor = await stage.attach("visitor")
        await visitor.send("kernel_info_request")
        await visitor.leave()
        await kernel.gone.wait()
        assert (trio.current_time(), kernel.snapshot().reason) == (8, "culled")


async def test_a_client_keeps_its_kernel_from_being_culled_even_across_a_reload(autojump_clock):
    async with staged(cull_idle_secs=100) as stage:
        await stage.start_kernel()
        client = await stage.attach()
        await wait(1000)
        await client.leave()
        await wait(9)
        assert stage.state == "idle"
        await wait(1)
        assert stage.state == "dead"


async def test_a_missing_idle_is_supplied_once_the_kernel_is_quiet(autojump_clock):
    async with staged() as stage:
        kernel = await stage.start_kernel()
        client = await stage.attach()
        request = await client.execute("hang")
        stage.host.say(kernel.id, request, "execute_reply", {"status": "ok"}, "shell")
        for _ in range(3):
            await wait(1.5)
            stage.host.print(kernel.id, request, "output that the reply overtook")
        assert stage.state == "idle"
        await wait(2)
        stage.host.say(kernel.id, request, "status", {"execution_state": "idle"})
        await settle()
        assert [kind(m) for m in client.answers_to(request)][2:] == ["execute_reply", *["stream"] * 3, "idle"]


async def test_a_comm_keeps_the_kernel_busy_only_while_the_kernel_cannot_answer(autojump_clock):
    async with staged() as stage:
        kernel = await stage.start_kernel()
        stage.host.ignores = {"kernel_info_request"}
        stage.host.say(kernel.id, message("comm_msg", subshell_id="s"), "status", {"execution_state": "busy"})
        await wait(100)
        check = stage.host.received[-1]
        assert (stage.state, check["header"]["subshell_id"]) == ("busy", "s")
        stage.host.finish(kernel.id, check)
        await settle()
        assert stage.state == "idle"
