"""A kernel's clients: those attached, those that may return, and the prompts that wait on them."""

import math
from functools import partial

from attrs import Factory, define

from ganymede.actors.kernel.relay.backlog import Backlog, Reader
from ganymede.actors.kernel.relay.server_messages import ServerMessages
from ganymede.actors.runtime.stopwatch import Stopwatch
from ganymede.protocol.message import Message

RETURN_WITHIN_SECS = 600.0
AWAY_CLIENTS_KEPT = 32
INTERNAL_BACKLOGS = 4
"""The executor may fall so many times further behind than others, which is more than a cell may keep."""


@define
class Prompt:
    request: Message
    offered_to: list[str] = Factory(list)


class Clients:
    def __init__(self, server_messages: ServerMessages, backlog_limit: int, stopwatch: Stopwatch) -> None:
        self._stopwatch = stopwatch
        self._server_messages = server_messages
        self._backlog_limit = backlog_limit
        self._backlogs: dict[str, Backlog] = {}
        self._attached: dict[str, None] = {}
        self._internal: dict[str, None] = {}
        self._away_until: dict[str, float] = {}
        self._prompts: dict[str, Prompt] = {}
        """By the id of the request that asks."""
        self.last_left_at = -math.inf

    @property
    def connections(self) -> int:
        return len(self._attached)

    @property
    def next_expiry(self) -> float:
        return next(iter(self._away_until.values()), math.inf)

    def attach(self, client: str, is_internal: bool) -> Reader:
        if client not in self._backlogs:
            describe = partial(self._server_messages.gap_notice, is_internal=is_internal)
            limit = self._backlog_limit * (INTERNAL_BACKLOGS if is_internal else 1)
            self._backlogs[client] = Backlog(describe, limit)
        self._away_until.pop(client, None)
        (self._internal if is_internal else self._attached)[client] = None
        reader = self._backlogs[client].open()
        self._offer_prompts()
        return reader

    def detach(self, client: str, reader: Reader, may_return: bool) -> None:
        if client in self._internal:
            del self._internal[client], self._backlogs[client]
        if not reader.is_current or client not in self._attached:
            return
        del self._attached[client]
        self.last_left_at = self._stopwatch.now()
        if may_return:
            self._away_until[client] = self.last_left_at + RETURN_WITHIN_SECS
        else:
            del self._backlogs[client]
        self.forget_overdue()
        self._offer_prompts()

    def forget_overdue(self) -> None:
        while len(self._away_until) > AWAY_CLIENTS_KEPT or self._stopwatch.has_reached(self.next_expiry):
            client = next(iter(self._away_until))
            del self._away_until[client], self._backlogs[client]

    def tell_all(self, message: Message) -> None:
        for backlog in self._backlogs.values():
            backlog.put(message)

    def tell_outsiders(self, message: Message) -> None:
        for client in (*self._attached, *self._away_until):
            self.tell(client, message)

    def tell(self, client: str, message: Message) -> None:
        if backlog := self._backlogs.get(client):
            backlog.put(message)

    def finish(self) -> None:
        """Readers keep their backlogs for as long as they read."""
        for backlog in self._backlogs.values():
            backlog.finish()
        self._backlogs.clear()
        self._attached.clear()
        self._internal.clear()
        self._away_until.clear()

    def open_prompt(self, client: str, input_request: Message) -> None:
        self._prompts[input_request.parent_id] = Prompt(input_request, [client])
        self.tell(client, input_request)
        self._offer_prompts()

    def answer_prompt(self, input_reply: Message) -> Message | None:
        """The open prompt that it answers, if any. Not all clients say which prompt they answer."""
        names_prompt = input_reply.parent_type == "input_request"
        for asker, prompt in self._prompts.items():
            if not names_prompt or prompt.request.msg_id == input_reply.parent_id:
                del self._prompts[asker]
                return prompt.request
        return None

    def close_prompt(self, request_id: str) -> None:
        self._prompts.pop(request_id, None)

    def close_prompts(self) -> None:
        self._prompts.clear()

    def _offer_prompts(self) -> None:
        for prompt in self._prompts.values():
            prompt.offered_to = [client for client in prompt.offered_to if client in self._backlogs]
            is_heard = any(
                client in self._attached or client in self._internal for client in prompt.offered_to
            )
            if self._attached and not is_heard:
                newest = next(reversed(self._attached))
                prompt.offered_to.append(newest)
                self.tell(newest, prompt.request)
