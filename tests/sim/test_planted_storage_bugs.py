"""The simulation must catch each of these within the seeds that CI runs, and for the right reason."""

import pytest
from attrs import evolve
from support.planting import Bugs, wrap

from ganymede.actors.rooms import awake
from ganymede.actors.rooms.registry import Registry
from ganymede.actors.rooms.state import RoomState
from ganymede.notebooks import sync
from ganymede.notebooks.crdt.document import SharedDocument
from ganymede.notebooks.formats import NotebookFormat
from ganymede.sim import machine
from ganymede.storage import drafts
from ganymede.storage.store import Store

STORED = "Every edit that was stored is in the file or in a conflict copy"
OUTSIDE = "An outside write is never lost"
DOUBLED = "No edit is doubled"
OFFLINE = "What an open tab typed, even offline, is kept"

bugs = Bugs("documents")


@bugs.planted(OUTSIDE, seed=154)
def a_save_checks_and_then_renames(patch):
    def replace(draft, aside, expected):
        draft._rename(draft._target, drafts.Rename.REPLACING)

    patch.setattr(drafts.Draft, "_step_aside", replace)


@bugs.planted(OUTSIDE, STORED)
def a_draft_is_not_synced(patch):
    patch.setattr(machine._HeldFile, "sync", lambda file: machine._stamp_of(file._inode))


@bugs.planted(OUTSIDE, STORED)
def a_folder_is_not_synced(patch):
    patch.setattr(machine.Process, "sync_folder", lambda process, _: process.step("sync folder"))


@bugs.planted(OUTSIDE, seed=24)
def the_loser_of_a_clash_is_dropped(patch):
    meet = sync.meet_file
    patch.setattr(sync, "meet_file", lambda *given, **named: evolve(meet(*given, **named), loser=None))


@bugs.planted(DOUBLED)
def a_foreign_copy_is_merged_by_yjs(patch):
    patch.setattr(SharedDocument, "_check_markers", lambda *_: None)


@bugs.planted(DOUBLED, seed=285)
def a_log_that_is_behind_is_continued(patch):
    patch.setattr(Store, "fall_behind", lambda *_: None)


@bugs.planted(STORED, seed=48)
def unsaved_edits_wait_for_someone_to_open_the_file(patch):
    patch.setattr(Registry, "_unsaved_logs", lambda _: [])


@bugs.planted(STORED, seed=30)
def compaction_takes_unsaved_edits_for_saved(patch):
    def forget_base(compact, state):
        compact(state)
        base = state.log.standing.base
        state.log.standing = evolve(state.log.standing, base=base and evolve(base, content=None))

    wrap(patch, RoomState, "compact", forget_base)


@bugs.planted(STORED)
def edits_of_a_deleted_file_are_given_up(patch):
    patch.setattr(RoomState, "give_up_on_file", lambda _: None)


@bugs.planted(STORED, "When the faults stop, all copies agree", seed=12)
def an_edit_during_a_save_counts_as_saved(patch):
    wrap(
        patch,
        RoomState,
        "note_saved",
        lambda note, s, saved, version: note(s, evolve(saved, edits=s._edits), version),
    )


@bugs.planted("No file gets another's cells", seed=33)
def any_file_at_the_path_is_the_rooms_own(patch):
    patch.setattr(NotebookFormat, "is_related", lambda *_: True)


@bugs.planted(OFFLINE, seed=219)
def typing_into_a_moved_cell_is_dropped(patch):
    patch.setattr(RoomState, "keep_stray_text", lambda *_: None)


@bugs.planted("An edit is stored within 200 ms")
def edits_are_stored_only_with_a_save(patch):
    patch.setattr(awake, "STORE_AFTER_SECS", 5)


@bugs.planted("What a killed server left is cleared")
def drafts_are_never_cleared(patch):
    patch.setattr(drafts, "tidy", lambda *_: None)


@pytest.mark.parametrize("plant", bugs.rules, ids=lambda plant: plant.__name__)
def test_it_is_caught(plant, monkeypatch):
    plant(monkeypatch)
    assert bugs.is_caught(plant)
