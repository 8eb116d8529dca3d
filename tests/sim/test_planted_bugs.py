"""The simulation must catch each of these within the seeds that CI runs, and for the right reason."""

import math

import pytest
import trio
from attrs import evolve
from support.planting import Bugs, wrap

from ganymede.actors.execution.executor import Executor
from ganymede.actors.holdings import actor as holdings
from ganymede.actors.kernel.lifecycle import TABLE, Edge, Effect, Event, Phase
from ganymede.actors.kernel.relay.backlog import Backlog
from ganymede.actors.kernel.relay.clients import Clients
from ganymede.actors.kernel.relay.own_requests import OwnRequests
from ganymede.actors.kernel.relay.relay import Relay
from ganymede.actors.kernel.relay.requests import RequestBook
from ganymede.actors.runtime import clock
from ganymede.actors.runtime.stopwatch import Stopwatch
from ganymede.actors.sessions.actor import SessionsActor
from ganymede.actors.supervisor import policy
from ganymede.actors.supervisor.handle import Kernels
from ganymede.backends.chain import KernelChain
from ganymede.backends.in_app.inbox import _Queue
from ganymede.protocol.message import to_json

bugs = Bugs("kernels")


@bugs.planted("Only crashes in a row count")
def a_loss_is_counted(patch):
    wrap(
        patch,
        policy,
        "_judge_loss",
        lambda judge, rules, tally: judge(rules, evolve(tally, crashes=tally.crashes + 1)),
    )


@bugs.planted("Crashes never pass the limit", seed=515)
def a_loss_clears_the_count(patch):
    wrap(patch, policy, "_judge_loss", lambda judge, rules, tally: judge(rules, evolve(tally, crashes=0)))


@bugs.planted("Crashes never pass the limit", seed=16)
def one_crash_too_many(patch):
    def lenient(judge, rules, tally):
        return judge(evolve(rules, restart_limit=rules.restart_limit + 1), tally)

    wrap(patch, policy, "_judge_crash", lenient)


@bugs.planted("There is never a fourth launch")
def a_fourth_launch(patch):
    patch.setattr(policy, "LAUNCH_RETRY_DELAYS", (0.5, 2, 2))


@bugs.planted("A run's end carries the reason that the app gave")
def a_loss_is_called_an_exit(patch):
    wrap(
        patch, policy, "_judge_loss", lambda judge, *given: evolve(judge(*given), reason=policy.Reason.EXITED)
    )


@bugs.planted("Only demand ends the wait after a loss", seed=16)
def losses_are_not_spaced(patch):
    patch.setattr(policy, "FIRST_LOSS_DELAY", 0)


@bugs.planted("An ended run's messages are dropped")
def a_stale_message_is_accepted(patch):
    patch.setattr(RequestBook, "end_run", lambda book: list(book.sent.values()))


@bugs.planted("A run is ready only once it has itself answered", "A run gets no work until it is ready")
def an_old_runs_answer_makes_the_new_one_ready(patch):
    def keep_probes(begin_run, own_requests):
        probes = own_requests._probes
        begin_run(own_requests)
        own_requests._probes = probes

    wrap(patch, OwnRequests, "begin_run", keep_probes)


@bugs.planted("release is called exactly once")
def release_is_missing(patch):
    patch.setattr(KernelChain, "release_all", lambda _: None)


@bugs.planted("Each start is closed only once")
def stop_follows_ended(patch):
    wrap(patch, _Queue, "close", lambda close, queue: close(queue) or True)


@bugs.planted("Nothing is sent after stop or ended")
def send_follows_ended(patch):
    patch.setattr("ganymede.backends.in_app.run.HostedRun.send", _send_regardless)


def _send_regardless(run, message):
    run._host.send(run._launch.kernel_id, message.channel, to_json(message))
    return True


@bugs.planted("No request is run twice")
def requests_in_flight_are_sent_again(patch):
    def hold_them_first(settle, relay, failure):
        relay._book.held.extendleft(reversed([r for r in relay._book.sent.values() if r.is_execute]))
        relay._book.sent = {key: r for key, r in relay._book.sent.items() if not r.is_execute}
        settle(relay, failure)

    wrap(patch, Relay, "settle", hold_them_first)


@bugs.planted("Requests keep their order")
def held_requests_are_reversed(patch):
    wrap(
        patch,
        Relay,
        "open",
        lambda open_, relay, transport: (relay._book.held.reverse(), open_(relay, transport)),
    )


@bugs.planted("Each request is answered")
def held_requests_die_with_the_kernel(patch):
    patch.setattr(Relay, "fail_held", lambda *_: None)


@bugs.planted("A run's requests are answered before its end is announced")
def restarting_is_announced_too_soon(patch):
    edge = Edge(Phase.RECOVERING, (Effect.ANNOUNCE, Effect.SETTLE, Effect.WAIT))
    patch.setitem(TABLE[Phase.BUSY], Event.ENDED_RELAUNCH, edge)


@bugs.planted(
    "Delete beats everything", "A stop takes only the grace", "No kernel outlives the server", seed=77
)
def a_restart_beats_a_delete(patch):
    patch.setitem(TABLE[Phase.RESTARTING], Event.SHUTDOWN, Edge(Phase.RESTARTING, ()))


@bugs.planted("No output is lost in silence", "Each request is answered")
def what_went_into_a_dead_link_is_not_replayed(patch):
    patch.setattr(Backlog, "_rewind", lambda backlog: backlog._confirm(backlog._position))


@bugs.planted("No output is lost in silence", "Each request is answered", seed=13)
def a_full_backlog_drops_in_silence(patch):
    patch.setattr(Backlog, "_drop", lambda *_: None)


@bugs.planted("A kernel with a client is not culled")
def clients_do_not_prevent_culling(patch):
    patch.setattr(Clients, "connections", 0)


@bugs.planted("Once the faults stop, each kernel settles", seed=214)
def a_missing_idle_is_waited_for(patch):
    patch.setattr(Relay, "idle_owed_at", math.inf)


@bugs.planted("A batch runs in order, on one run", "An interrupt empties the queue")
def a_batch_carries_on_in_a_new_epoch(patch):
    patch.setattr(Relay, "_is_stale", lambda *_: False)


@bugs.planted("No cell is left marked as running")
def aborted_cells_stay_marked(patch):
    def end_without_unmarking(end, executor, job, status):
        executor._marked[job] = {}
        end(executor, job, status)

    wrap(patch, Executor, "_end", end_without_unmarking)


_DEADLINES = (
    "No deadline counts time in which the app was frozen or suspended",
    "Launches are spaced",
    "Only demand ends the wait after a loss",
    "Idle time counts from the end of work",
)


@bugs.planted(*_DEADLINES)
def frozen_time_counts(patch):
    patch.setattr(clock, "LATE_SECS", math.inf)


@bugs.planted(*_DEADLINES)
def suspended_time_counts(patch):
    patch.setattr(Stopwatch, "now", lambda _: trio.current_time())
    patch.setattr(Stopwatch, "by_trio", lambda _, deadline: deadline)


@bugs.planted("Nothing is launched while suspended")
def a_launch_under_way_is_not_held(patch):
    patch.setattr(Stopwatch, "wait_until_running", lambda _: trio.lowlevel.checkpoint())


@bugs.planted("A killed server's sessions come back under their ids")
def sessions_are_stored_only_at_a_suspend(patch):
    patch.setattr(holdings, "STORE_AFTER_SECS", math.inf)


@bugs.planted("A session that has ended does not come back")
def an_ended_session_is_noticed_only_at_the_next_request(patch):
    patch.setattr(SessionsActor, "_watch", lambda *_: trio.lowlevel.checkpoint())


@bugs.planted("A clean stop leaves no session and no orphan")
def an_orphan_is_left(patch):
    patch.setattr(Kernels, "end_orphan", lambda *_: trio.lowlevel.checkpoint())


@pytest.mark.parametrize("plant", bugs.rules, ids=lambda plant: plant.__name__)
def test_it_is_caught(plant, monkeypatch):
    plant(monkeypatch)
    assert bugs.is_caught(plant)
