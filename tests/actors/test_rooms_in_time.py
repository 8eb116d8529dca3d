"""Rooms on the virtual clock and the simulation's disk."""

import itertools
import json

import pytest
import trio
from support.notebooks import notebook
from support.stage import staged, wait

from ganymede.actors.execution.handle import RunCells
from ganymede.actors.rooms.handle import AddCell, ChangeCell
from ganymede.actors.system import stop_actors
from ganymede.notebooks.cells import version_of
from ganymede.notebooks.ipynb import new_cell
from ganymede.sim.machine import ROOT


def put_notebook(stage, cells):
    stage.machine.add(f"{ROOT}/a.ipynb", json.dumps(notebook(cells)).encode())


def saved_cells(stage, name="a.ipynb"):
    return json.loads(stage.machine.names[f"{ROOT}/{name}"].data)["cells"]


async def add_cell(stage, cell_id):
    async with stage.actors.rooms.leased("notebook", "a.ipynb") as lease:
        await lease.room.ask(AddCell(new_cell(cell_id, "code", cell_id), None))
    return lease.room


@pytest.mark.parametrize("can_share", [True, False])
async def test_what_a_thread_prints_long_after_its_cell_reaches_the_file(autojump_clock, can_share):
    async with staged({"can_share": can_share}) as stage:
        put_notebook(stage, {"a": "hang"})
        kernel = await stage.start_kernel()
        job = await stage.actors.execution.ask(RunCells(kernel, "a.ipynb", ["a"]))
        await wait(1)
        request = stage.host.received[-1]
        shown = {"data": {"text/plain": "shown "}, "metadata": {}, "transient": {"display_id": "d"}}
        stage.host.say(kernel.id, request, "display_data", shown)
        stage.host.print(kernel.id, request, "early")
        stage.host.finish(kernel.id, request)
        await job.wait()
        async with stage.actors.rooms.leased("notebook", "a.ipynb") as lease:
            pass
        await wait(75)
        assert not lease.room.snapshot().is_awake
        stage.host.print(kernel.id, request, "\rlater")
        stage.host.say(
            kernel.id, request, "update_display_data", shown | {"data": {"text/plain": "updated "}}
        )
        await wait(1)
        outputs = saved_cells(stage)[0]["outputs"]
        assert [outputs[0]["data"]["text/plain"], outputs[1]["text"], outputs[2:]] == [
            ["updated "],
            ["later"],
            [],
        ]


async def test_a_room_stays_awake_while_it_alone_has_an_edit(autojump_clock):
    async with staged() as stage:
        put_notebook(stage, {"a": "A"})
        await add_cell(stage, "b")
        await wait(1)
        stage.machine.full.update([ROOT, "/state"])
        room = await add_cell(stage, "c")
        await wait(600)
        assert (room.snapshot().is_awake, len(saved_cells(stage))) == (True, 2)
        stage.machine.full.clear()
        await wait(30)
        assert [cell["id"] for cell in saved_cells(stage)] == ["a", "b", "c"]


async def test_unsaved_edits_of_a_deleted_file_end_in_a_conflict_copy(autojump_clock):
    async with staged() as stage:
        put_notebook(stage, {"a": "A"})
        await add_cell(stage, "b")
        stage.machine.trash(f"{ROOT}/a.ipynb")
        await wait(61)
        assert f"{ROOT}/a.ipynb" not in stage.machine.names
        assert [cell["id"] for cell in saved_cells(stage, "a-conflict.ipynb")] == ["a", "b"]


async def test_a_stop_saves_a_room_that_went_to_sleep_while_its_file_was_unreadable(autojump_clock):
    async with staged() as stage:
        put_notebook(stage, {"a": "A"})
        room = await add_cell(stage, "b")
        stage.machine.add(f"{ROOT}/a.ipynb", b"<<<<<<<")
        await wait(120)
        assert not room.snapshot().is_awake
        put_notebook(stage, {"a": "mended"})
        await stop_actors(stage.actors)
        assert [cell["source"] for cell in saved_cells(stage)] == [["mended"], ["b"]]


async def test_nothing_is_scheduled_once_no_room_is_in_use(autojump_clock):
    async with staged() as stage:
        put_notebook(stage, {"a": "A"})
        await add_cell(stage, "b")
        await wait(62)
        assert trio.lowlevel.current_statistics().seconds_to_next_deadline == float("inf")


async def test_slow_saves_are_spaced_out_but_never_past_30_seconds(autojump_clock):
    async with staged() as stage:
        put_notebook(stage, {"a": "A"})
        saved_at = []
        stage.machine.on_step = lambda _, what: what == "exchange" and saved_at.append(trio.current_time())
        stage.machine.latency = lambda: 2
        for number in range(40):
            await add_cell(stage, f"c{number}")
        gaps = [later - earlier for earlier, later in itertools.pairwise(saved_at)]
        assert gaps and all(30 <= gap <= 30 + 6 * 2 for gap in gaps)


async def test_what_is_stored_for_an_edit_does_not_grow_with_the_notebook(autojump_clock):
    async def bytes_stored(cells):
        async with staged() as stage:
            put_notebook(stage, {f"c{n}": "x" * 100 for n in range(cells)})
            async with stage.actors.rooms.leased("notebook", "a.ipynb") as lease:
                await wait(1)
                rows = []
                stage.machine.on_commit = lambda _, written: rows.extend(written)
                await lease.room.ask(ChangeCell("c5", version_of((await lease.cells(["c5"]))[0]), "edited"))
                await wait(2)
            assert saved_cells(stage)[5]["source"] == ["edited"]
            return sum(map(len, rows))

    assert await bytes_stored(1000) < 1.1 * await bytes_stored(10) < 1000


@pytest.mark.parametrize(("full", "saved_after"), [([], 10), (["/state"], 1)])
async def test_a_large_file_waits_for_its_save_only_while_the_store_works(autojump_clock, full, saved_after):
    async with staged() as stage:
        put_notebook(stage, {"a": "x" * 19 * 2**20})
        async with stage.actors.rooms.leased("notebook", "a.ipynb") as lease:
            await wait(1)
            stage.machine.full.update(full)
            await lease.room.ask(AddCell(new_cell("b", "code", ""), None))
            await wait(saved_after - 0.6)
            assert len(saved_cells(stage)) == 1
            await wait(0.6)
            assert len(saved_cells(stage)) == 2
