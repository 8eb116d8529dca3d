import os
import re
import shlex

import pytest
from click.testing import CliRunner
from support.programs import BIN, run

from ganymede.actors.supervisor import policy
from ganymede.cli import main
from ganymede.sim import determinism
from ganymede.sim.campaign import judge, scenario_of


@pytest.mark.timeout(1200)
def test_a_thousand_seeds_are_clean_and_reach_every_edge_and_fault(capsys):
    report = run(BIN / "ganymede", "simulate", "--seeds", "1000", "--all-edges")
    with capsys.disabled():
        print(f"\n{report}")
    assert int(re.search(r"(\d+) events", report)[1]) >= 500_000
    assert "Documents: 1000 seeds" in report
    assert "Restore: 1000 seeds" in report


RARE_SEEDS = {
    "a panic between a draft and its swap": 3205,
    "a power cut after a killed server's unsynced swap": 3259,
    "a move while a killed server's swap is undone": 3643,
    "a panic before a room's first commit, beside a dead server's log": 5951,
    "a second return with a notebook that was replaced": 7586,
    "two clients that return with one lost history": 15734,
    "a power cut after a killed server's unsynced conflict copy": 15868,
    "a power cut after a save has swapped back": 20100,
    "a stop before a tab has confirmed that it has the new notebook": 43985,
    "a power cut after a killed server's unsynced save over HTTP": 44477,
}


@pytest.mark.parametrize("seed", RARE_SEEDS.values(), ids=RARE_SEEDS)
def test_a_rare_meeting_of_faults_is_clean(seed):
    assert judge(scenario_of("documents", seed, {}))[1] is None


def test_missing_an_edge_fails():
    done = CliRunner().invoke(main, ["simulate", "--seeds", "2", "--restart-limit", "0", "--all-edges"])
    assert done.exit_code == 1
    assert "not reached: RECOVERING on DEMAND" in done.output


def test_a_seed_gives_the_same_bytes_in_any_process():
    def timeline(seed, hash_seed):
        return run(
            BIN / "ganymede", "simulate", "--seed", seed, env=os.environ | {"PYTHONHASHSEED": hash_seed}
        )

    assert timeline("3", "1") == timeline("3", "2") != timeline("4", "1")
    for seed in range(20):
        for part in ("kernels", "documents", "restore"):
            assert judge(scenario_of(part, seed, {})) == judge(scenario_of(part, seed, {}))


def test_a_failure_prints_a_shrunk_history_and_its_replay_command(monkeypatch):
    monkeypatch.setattr(policy, "_judge_loss", policy._judge_crash)
    failure = CliRunner().invoke(main, ["simulate", "--seeds", "50", "--restart-limit", "2"])
    report, _, command = failure.output.partition("Replay it with: ganymede ")
    arguments = shlex.split(command)
    replay = CliRunner().invoke(main, arguments)
    whole = CliRunner().invoke(main, [word for word in arguments if word != "--shrink"])
    assert (failure.exit_code, replay.exit_code, whole.exit_code) == (1, 1, 1)
    assert replay.output == report
    assert "restart_limit = 2" in report
    assert len(report.splitlines()) < len(whole.output.splitlines()) / 5


def test_an_actor_that_spins_is_a_failure_and_no_hang(monkeypatch):
    monkeypatch.setattr(determinism, "CPU_SECS_LIMIT", 0.2)
    monkeypatch.setattr(policy, "judge", lambda *_, **__: any(False for _ in iter(int, 1)))
    assert "Stuck" in CliRunner().invoke(main, ["simulate", "--seed", "0"]).output
