"""The handles of all the actors that there is one of."""

from attrs import frozen

from ganymede.actors.execution.handle import Execution
from ganymede.actors.files.handle import Files
from ganymede.actors.holdings.handle import Holdings
from ganymede.actors.notebook_runs.handle import NotebookRuns
from ganymede.actors.restore.handle import Restore
from ganymede.actors.rooms.handle import Rooms
from ganymede.actors.sessions.handle import Sessions
from ganymede.actors.supervisor.handle import Kernels


@frozen
class Actors:
    kernels: Kernels
    sessions: Sessions
    files: Files
    rooms: Rooms
    execution: Execution
    restore: Restore
    notebook_runs: NotebookRuns
    holdings: Holdings
