"""Refusals: errors that are the caller's to read, as opposed to faults of ours."""


class Refusal(Exception):
    """The message names the cause, in words fit to show a user."""

    status = 400


class BadInput(Refusal, ValueError):
    pass


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class TooLarge(Refusal):
    status = 413


class Unavailable(Refusal):
    status = 503


class Fault(Refusal):
    """Not the caller's doing, but the caller is still owed an answer."""

    status = 500


class NoSpace(Refusal):
    status = 507


class BadGateway(Refusal):
    status = 502
