"""Time in which the process is frozen, or the app suspended, counts against no deadline."""

import math

import pytest
import trio
from support.stage import staged, wait

from ganymede.actors import system
from ganymede.actors.runtime.clock import AwakeClock
from ganymede.actors.runtime.stopwatch import Stopwatch
from ganymede.sim.machine import ROOT


def wait_out(seconds, frozen_at=math.inf, frozen_for=0, lateness=0.001):
    """As trio would. Returns how long the process had been awake by the deadline, and how often it woke."""
    wall, wakes = 0.0, 0
    clock = AwakeClock(lambda: wall)
    deadline = clock.current_time() + seconds
    while clock.current_time() < deadline:
        wall += clock.deadline_to_sleep_time(deadline) + lateness
        wall, wakes = max(wall, frozen_at + frozen_for) if wall > frozen_at else wall, wakes + 1
    return wall - frozen_for, wakes


@pytest.mark.parametrize("frozen_at", [0.1, 20, 59.9])
@pytest.mark.parametrize("frozen_for", [8, 59.5, 3600])
def test_a_freeze_is_left_out_whether_or_not_it_outlasts_the_deadline(frozen_at, frozen_for):
    awake, _ = wait_out(60, frozen_at, frozen_for)
    assert 59.8 <= awake <= 60 + 60 / 8


def test_a_long_wait_wakes_seldom_and_no_wait_never():
    awake, wakes = wait_out(3600)
    assert (awake == pytest.approx(3600, abs=0.01), wakes < 70) == (True, True)
    assert AwakeClock().deadline_to_sleep_time(math.inf) == math.inf


def test_time_passes_in_a_process_that_always_wakes_late():
    assert wait_out(1 / 32, lateness=2)[1] == 1


async def test_a_sleep_on_a_stopwatch_waits_for_it(autojump_clock):
    stopwatch, began = Stopwatch(), trio.current_time()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(stopwatch.sleep, 10)
        await trio.sleep(4)
        stopwatch.set_running(False)
        await trio.sleep(100)
        stopwatch.set_running(True)
    assert trio.current_time() - began == 110


async def test_a_suspended_server_launches_nothing_and_culls_nothing(autojump_clock):
    async with staged(cull_idle_secs=30) as stage:
        idle = await stage.start_kernel()
        await wait(20)
        await system.set_suspended(stage.actors, True)
        late = await stage.start_kernel()
        await wait(3600)
        assert (idle.snapshot().state, late.snapshot().state, len(stage.started_at)) == (
            "idle",
            "starting",
            1,
        )
        await system.set_suspended(stage.actors, False)
        await wait(9)
        assert (idle.snapshot().state, late.snapshot().state, late.snapshot().run) == ("idle", "idle", 1)
        await wait(2)
        assert idle.snapshot().reason == "culled"


async def test_a_stop_while_suspended_takes_only_the_grace(autojump_clock):
    async with staged() as stage:
        await stage.start_kernel()
        stage.host.ignores.add("shutdown_request")
        await system.set_suspended(stage.actors, True)
        began = trio.current_time()
        await system.stop_actors(stage.actors)
        assert trio.current_time() - began == 5


async def test_a_suspended_server_does_not_wake_to_look_at_open_files(autojump_clock):
    async with staged() as stage:
        stage.machine.add(f"{ROOT}/a.txt", b"")
        await stage.actors.rooms.lease("text", "a.txt")
        await system.set_suspended(stage.actors, True)
        await wait(60)
        assert trio.lowlevel.current_statistics().seconds_to_next_deadline == math.inf
        await system.set_suspended(stage.actors, False)
        await wait(1)
        assert trio.lowlevel.current_statistics().seconds_to_next_deadline <= 1
