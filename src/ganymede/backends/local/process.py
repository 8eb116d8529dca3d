"""A kernel as a process group that cannot outlive its run, nor the server."""

import codecs
import contextlib
import math
import os
import re
import signal
import string
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO

import trio

from ganymede import jupyter_dirs
from ganymede.backends.local.connection_file import Connection, new_connection
from ganymede.seams import LINE_LIMIT, Ending, Launch, LogSource, Run, RunEnded

SECRET_VARIABLES = ("JUPYTER_TOKEN", "JUPYTER_GATEWAY_AUTH_TOKEN")
LAST_OUTPUT_SECS = 0.2
REAP_SECS = 2.0

# Its stdin is a pipe from the server, which the system closes however the server dies.
_WATCHDOG = 'read -r _; kill -s KILL -- "-$1"; shift; rm -rf -- "$@"'
# A bundle's Python is no program.
_THIS_PYTHON = () if jupyter_dirs.IS_BUNDLED else ("python", "python3", f"python3.{sys.version_info.minor}")


@asynccontextmanager
async def run_process(
    launch: Launch, ports_in_use: set[int], may_be_read: bool, state_dir: Path
) -> AsyncIterator[Run]:
    connection = new_connection(launch.kernel_id, launch.spec, ports_in_use, may_be_read, state_dir)
    ports_in_use.update(connection.ports.values())
    process = KernelProcess(launch, connection)
    try:
        try:
            await trio.to_thread.run_sync(process.spawn)
        except (OSError, ValueError) as error:
            raise RunEnded(Ending(f"could not be started: {error}")) from None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(process.watch)
            try:
                yield process
            finally:
                if not process.ending and (advice := process.advice()):
                    launch.log("stderr", advice)
            nursery.cancel_scope.cancel()
    finally:
        process.kill_group()
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(process.clean_up)
        ports_in_use.difference_update(connection.ports.values())


class KernelProcess:
    def __init__(self, launch: Launch, connection: Connection) -> None:
        self.launch = launch
        self.connection = connection
        self.ending: Ending | None = None
        """Set once the process has exited and its output is in the log."""
        self.has_spoken = False
        self.on_ending: Callable[[], None] = lambda: None
        self._kernel: subprocess.Popen[bytes] | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._is_killed = False

    @property
    def has_exited(self) -> bool:
        return self._is_killed

    def spawn(self) -> None:
        self.connection.write(self.launch.spec.name)
        ignores_interrupts = signal.getsignal(signal.SIGINT) is signal.SIG_IGN
        with _no_signals_blocked():
            self._kernel = subprocess.Popen(
                _command(self.launch, self.connection),
                cwd=self.launch.cwd,
                env=_environment(self.launch),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                preexec_fn=_heed_interrupts if ignores_interrupts else None,
            )
            self._watchdog = subprocess.Popen(
                [
                    "/bin/sh",
                    "-c",
                    _WATCHDOG,
                    "ganymede-watchdog",
                    str(self._kernel.pid),
                    *filter(None, (self.connection.path, self.connection.folder)),
                ],
                cwd="/",
                env={"PATH": os.defpath},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    async def watch(self) -> None:
        assert self._kernel and self._kernel.stdout and self._kernel.stderr
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._log_lines, "stdout", self._kernel.stdout)
            nursery.start_soon(self._log_lines, "stderr", self._kernel.stderr)
            own_thread = trio.CapacityLimiter(math.inf)
            code = await trio.to_thread.run_sync(
                self._kernel.wait, limiter=own_thread, abandon_on_cancel=True
            )
            self.kill_group()
            # A child that left the group may hold the pipes open.
            nursery.cancel_scope.deadline = trio.current_time() + LAST_OUTPUT_SECS
        self.ending = Ending(". ".join(filter(None, (_describe_exit(code), self.advice()))))
        self.on_ending()

    def advice(self) -> str | None:
        if self.has_spoken or not self.connection.folder:
            return None
        return (
            "It never answered, and its log may say why. If that is because it cannot use Unix sockets, add"
            f" {self.launch.spec.name} to the setting tcp_kernels, which lets other users read its output"
        )

    def signal_interrupt(self) -> None:
        self._signal_group(signal.SIGINT)

    def dismiss(self) -> None:
        """A process runs its exit handlers after it answers, and then exits by itself."""

    def kill_group(self) -> None:
        self._signal_group(signal.SIGKILL)
        self._is_killed = True  # The group's number may now be given to another.

    def clean_up(self) -> None:
        self.connection.remove()
        if self._watchdog:
            self._watchdog.kill()
        for process in filter(None, (self._watchdog, self._kernel)):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(REAP_SECS if process is self._kernel else None)
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                pipe.close()

    def _signal_group(self, number: int) -> None:
        if self._kernel and not self._is_killed:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._kernel.pid, number)

    async def _log_lines(self, source: LogSource, pipe: IO[bytes]) -> None:
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        unfinished = ""
        try:
            async with trio.lowlevel.FdStream(os.dup(pipe.fileno())) as stream:
                async for chunk in stream:
                    lines, newline, unfinished = (unfinished + decode(chunk)).rpartition("\n")
                    self.launch.log(source, lines + newline)
                    unfinished = unfinished[:LINE_LIMIT]
        finally:
            self.launch.log(source, unfinished)


def _command(launch: Launch, connection: Connection) -> list[str]:
    values = {
        "connection_file": str(connection.path),
        "resource_dir": launch.spec.resource_dir,
        "prefix": sys.prefix,
    }
    program, *arguments = (
        re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), word) for word in launch.spec.argv
    )
    # The environment's bin folder need not be on PATH, least of all in an app.
    return [sys.executable if program in _THIS_PYTHON else os.path.expanduser(program), *arguments]


def _environment(launch: Launch) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in SECRET_VARIABLES}
    inherited.pop("JPY_SESSION_NAME", None)
    from_spec = {
        name: string.Template(value)
        .safe_substitute(inherited)
        .replace("{resource_dir}", launch.spec.resource_dir)
        for name, value in launch.spec.env.items()
    }
    return {**inherited, **from_spec, **launch.env, "JPY_PARENT_PID": str(os.getpid())}


@contextlib.contextmanager
def _no_signals_blocked() -> Iterator[None]:
    """A child inherits this thread's mask, and the server's threads block SIGPIPE."""
    blocked = signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _heed_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _describe_exit(code: int) -> str:
    if (
        signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN
    ):  # The system then keeps no code, and Python says 0.
        return "ended"
    if code >= 0:
        return f"exited with code {code}"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else "unknown"
    return f"was killed by signal {-code} ({name})"
