"""What an executor does for widgets that a page would otherwise do. It lasts for one run of the kernel."""

import trio

from ganymede.actors.execution.output_widgets import OutputWidgets
from ganymede.actors.execution.output_writer import CELL_OUTPUT_LIMIT
from ganymede.actors.kernel.handle import KernelHandle
from ganymede.notebooks.widget_state import WidgetState
from ganymede.protocol.message import Author, Message


class Widgets:
    def __init__(self, kernel: KernelHandle, author: Author, client: str) -> None:
        self.state: WidgetState | None = None
        """Is kept up to date once a job has wanted it."""
        self._kernel = kernel
        self._author = author
        self._client = client
        self._outputs = OutputWidgets(CELL_OUTPUT_LIMIT)

    @property
    def next_due(self) -> float:
        return self._outputs.next_due

    def hear_comm(self, comm: Message) -> None:
        self._outputs.notice(comm, trio.current_time())
        # The echo of what we told the kernel may arrive after something newer.
        is_ours = comm.parent_type == "comm_msg" and comm.read_parent_header().get("session") == self._client
        if self.state and not (is_ours and b"echo_update" in comm.content):
            self.state.follow(comm.read_content(), comm.buffers)

    async def capture(self, output: Message, is_ours: bool) -> bool:
        """Whether an Output widget has taken it."""
        if is_captured := self._outputs.capture(output, is_ours, trio.current_time()):
            await self.send_updates(to_kernel=False)
        return is_captured

    async def send_updates(self, *, to_kernel: bool, even_early: bool = False) -> None:
        now = trio.current_time()
        for update in self._outputs.take_for_clients(now, even_early=even_early):
            await self._kernel.announce("comm_msg", update)
        for update in self._outputs.take_for_kernel() if to_kernel else ():
            if self.state:
                self.state.follow(update, ())
            await self._kernel.submit(
                self._client, self._author.write("shell", "comm_msg", update, session=self._client)
            )
