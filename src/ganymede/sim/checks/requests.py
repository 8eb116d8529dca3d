"""Each request is run at most once, in order, and answered exactly once, truthfully."""

from ganymede.sim.checks.delivery import unbroken_stays
from ganymede.sim.checks.jobs import spans
from ganymede.sim.checks.terms import Story, require
from ganymede.sim.history import Entry, Saw


def check(story: Story) -> None:
    submitted = {entry.id: entry for entry in story.all(Saw.SUBMIT)}
    sent = _check_sends(story, submitted)
    replies = _check_replies(story, submitted, sent)
    _check_all_answered(story, replies)
    _check_errors(story, sent)


def _check_sends(story: Story, submitted: dict[str, Entry]) -> dict[str, Entry]:
    sent: dict[str, Entry] = {}
    position = {request_id: number for number, request_id in enumerate(submitted)}
    latest = -1
    for entry in story.all(Saw.SEND):
        if entry.id not in submitted:
            continue
        require(entry.id not in sent, "No request is run twice", entry)
        sent[entry.id] = entry
        if entry.what in ("execute_request", "complete_request", "comm_msg"):
            require(position[entry.id] > latest, "Requests keep their order", entry)
            latest = position[entry.id]
    return sent


def _check_replies(story: Story, submitted: dict[str, Entry], sent: dict[str, Entry]) -> dict[str, Entry]:
    replies: dict[str, Entry] = {}
    finished = {entry.id: entry for entry in story.all(Saw.FINISH)}
    for reply in story.all(Saw.REPLY):
        request = submitted.get(reply.id)
        require(request and request.client == reply.client, "A reply goes only to whoever asked", reply)
        require(reply.id not in replies, "No request is answered twice", reply)
        replies[reply.id] = reply
        require(reply.what != "late", "An ended run's messages are dropped", reply)
        if reply.what == "ok" and submitted[reply.id].what == "execute_request":
            require(reply.id in finished, "A cell is ok only if the kernel said so", reply)
        if reply.what == "aborted" and reply.id not in sent:
            interrupts = story.times_asked("interrupt", "interrupt_request")
            interrupts += [
                entry.time for entry in story.all(Saw.BEGIN) + story.all(Saw.CANCEL) if story.all(Saw.CANCEL)
            ]
            interrupts += [
                end.time for job, end in spans(story) if job.reason == "restore" and end.what != "ok"
            ]
            was_interrupted = any(submitted[reply.id].time <= time <= reply.time for time in interrupts)
            require(
                was_interrupted,
                "A held request is aborted only by an interrupt, or a Restore that stops",
                reply,
            )
    return replies


def _check_all_answered(story: Story, replies: dict[str, Entry]) -> None:
    idles = {(entry.client, entry.id) for entry in story.all(Saw.IDLE)}
    for stay in unbroken_stays(story):
        if not stay.heard_all or any(entry.saw is Saw.GAP for entry in stay.entries):
            continue
        for request in stay.entries:
            if request.saw is Saw.SUBMIT and "_request" in request.what:
                reply = replies.get(request.id)
                require(reply, "Each request is answered", request)
                require((request.client, request.id) in idles, "Each request gets its idle", request)
                # Only a request that waits for a cell to be run may wait past the faults.
                is_parked = story.waits_for_demand(1) and request.what != "execute_request"
                in_time = reply and (reply.time < story.settled.time or is_parked)
                require(in_time, "Once the faults stop, each request is answered", request)


def _check_errors(story: Story, sent: dict[str, Entry]) -> None:
    """Whatever the server answers for an ended run, it answers before it says that the run ended."""
    announced: dict[str, int] = {}
    for entry in story.entries:
        if entry.saw in (Saw.RESTARTING, Saw.DEAD):
            announced[entry.client] = entry.run
        elif entry.saw in (Saw.ERROR, Saw.REPLY) and entry.id in sent:
            in_order = sent[entry.id].run > announced.get(entry.client, 0)
            require(in_order, "A run's requests are answered before its end is announced", entry)
