"""Run a job's long commands: live output, one deadline, and nothing left running at the end."""

from __future__ import annotations

import codecs
import math
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from cclmatrix.errors import CannotRunHere, CclmatrixError, CheckFailed
from cclmatrix.jobs.process import reaper
from cclmatrix.jobs.state.secrets import Secrets
from cclmatrix.report import console

_SIGINT_GRACE_SECONDS = 4  # GitHub waits 7.5 s between its own SIGINT and SIGTERM
_PIPE_BYTES = 1024 * 1024  # the most that a pipe holds, so one read empties it
_TAIL_CHARACTERS = 16 * 1024


class TimedOut(CclmatrixError):
    """The job's time is up."""


@dataclass(frozen=True, kw_only=True)
class CommandResult:
    status: int
    tail: str  # the end of its output

    @property
    def last_line(self) -> str:
        return self.tail.strip().rpartition("\n")[2]

    def __str__(self) -> str:
        if self.status >= 0:
            return f"exit status {self.status}"
        return f"signal {-self.status} ({signal.strsignal(-self.status)})"


class JobSupervisor:
    """Runs commands as children of the reaper, and prints their output."""

    def __init__(self, secrets: Secrets, seconds: float) -> None:
        self.secrets = secrets
        self.commands_started = 0
        self._deadline = time.monotonic() + seconds
        self._cleanup_commands = 0
        self._pipes = selectors.DefaultSelector()
        self._connection, theirs = socket.socketpair()
        with theirs:
            self._reaper = subprocess.Popen(
                [sys.executable, "-I", "-S", reaper.__file__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def extend(self, seconds: float = math.inf) -> None:
        self._deadline += seconds

    def run(
        self,
        command: Sequence[str | Path],
        *,
        cwd: Path,
        env: Mapping[str, str],
        on_output: Callable[[str], None] | None = None,
        silent: bool = False,
    ) -> CommandResult:
        """Return when `command` exits. What it left in the background runs and prints on.

        If `silent`, its output is only returned.
        """
        output = _Output(self.secrets, on_output, silent=silent)
        with self._pipe_to(output) as writing, Path(os.devnull).open("rb") as nothing:
            child = self._start(command, cwd, env, [nothing.fileno(), writing, writing])
        try:
            if not self._wait(lambda: child.ended, self.seconds_left):
                raise TimedOut
        except (TimedOut, KeyboardInterrupt):
            # Not SIGTERM: on SIGINT, pytest and Python print a traceback.
            child.signal_group(signal.SIGINT)
            self._wait(lambda: child.ended, _SIGINT_GRACE_SECONDS)
            raise
        finally:
            output.end_line()
        return CommandResult(status=child.exit_status(command), tail=output.tail)

    def sleep(self, seconds: float) -> None:
        """Not past the deadline, and with the output of background processes still printed."""
        self._wait(lambda: False, min(seconds, self.seconds_left))

    def interact(self, command: Sequence[str | Path], *, cwd: Path, env: Mapping[str, str]) -> None:
        """Give `command` the terminal, for as long as the user likes."""
        child = self._start(command, cwd, env, [0, 1, 2], group=os.getpgrp())
        with _handling([signal.SIGINT], lambda *_: None):
            self._wait(lambda: child.ended, math.inf)
        child.exit_status(command)

    def at_end(self, command: Sequence[str | Path]) -> None:
        """Have `command` run when the job ends, even if we are killed."""
        self._cleanup_commands += 1
        reaper.send_request(self._connection, {"command": list(map(os.fsencode, command))})

    def close(self) -> None:
        """Run the commands given to `at_end`, and stop every process that is left."""
        if self._connection.fileno() < 0:
            return
        survivors = _Reply()
        with self._connection:
            with suppress(OSError):
                self._connection.shutdown(socket.SHUT_WR)
            self._pipes.register(os.dup(self._connection.fileno()), selectors.EVENT_READ, survivors)
            seconds = reaper.CLEANUP_COMMAND_SECONDS * (self._cleanup_commands + 1)
            if self._wait(lambda: survivors.ended, seconds):
                self._reaper.wait()
        for pipe in list(self._pipes.get_map().values()):
            pipe.data.receive(b"")
            os.close(pipe.fd)
        self._pipes.close()
        if survivors.text:
            console.warn(f"these processes of the job could not be stopped: {survivors.text}")

    def _start(
        self,
        command: Sequence[str | Path],
        cwd: Path,
        env: Mapping[str, str],
        streams: Sequence[int],
        group: int | None = None,
    ) -> _Child:
        if self.seconds_left <= 0:
            raise TimedOut
        self.commands_started += 1
        request = {
            "command": list(map(os.fsencode, command)),
            "cwd": os.fsencode(cwd),
            "env": {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
            "group": group,
        }
        child = _Child()
        # If the reaper is gone, the pipe closes with no reply, and `exit_status` reports that.
        with self._pipe_to(child) as reply, suppress(ConnectionError):
            reaper.send_request(self._connection, request, [reply, *streams])
        return child

    @contextmanager
    def _pipe_to(self, reader: _Output | _Reply) -> Iterator[int]:
        reading, writing = os.pipe()
        self._pipes.register(reading, selectors.EVENT_READ, reader)
        try:
            yield writing
        finally:
            os.close(writing)

    def _wait(self, done: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not done() and (left := deadline - time.monotonic()) > 0:
            self._relay(min(left, 1))
        # The first pass takes the last output, and the second sees the pipe closed.
        self._relay(0)
        self._relay(0)
        return done()

    def _relay(self, timeout: float) -> None:
        for pipe, _ in self._pipes.select(timeout):
            data = b""
            with suppress(ConnectionError):
                data = os.read(pipe.fd, _PIPE_BYTES)
            if not data:
                self._pipes.unregister(pipe.fd)
                os.close(pipe.fd)
            pipe.data.receive(data)


class _Reply:
    """What the reaper has written to a pipe so far."""

    def __init__(self) -> None:
        self.text = ""
        self.ended = False

    def receive(self, data: bytes) -> None:
        self.text += data.decode()
        self.ended = not data


class _Child(_Reply):
    """A command that the reaper was asked to start."""

    def signal_group(self, number: signal.Signals) -> None:
        if (pid := self._field("pid")) and self._field("status") is None:
            with suppress(OSError):
                os.killpg(pid, number)

    def exit_status(self, command: Sequence[str | Path]) -> int:
        if errno := self._field("errno"):
            raise CannotRunHere(f"cannot run {command[0]}: {os.strerror(errno)}")
        if (status := self._field("status")) is None:
            self.signal_group(signal.SIGKILL)
            raise CheckFailed("something killed the process that supervises the job's commands")
        return status

    def _field(self, name: str) -> int | None:
        value = dict(line.split() for line in self.text.splitlines()).get(name)
        return None if value is None else int(value)


class _Output:
    """One command's output, shown as it comes. What may be a secret's start is held back."""

    def __init__(
        self, secrets: Secrets, on_output: Callable[[str], None] | None, *, silent: bool
    ) -> None:
        self.tail = ""
        self._silent = silent
        self._on_output = on_output
        self._secrets = secrets
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""

    def receive(self, data: bytes) -> None:
        """No data is the end."""
        text = self._held + self._decoder.decode(data, final=not data)
        self._secrets.add_traced(text)
        if data:
            shown, self._held = self._secrets.mask_start(text)
            self._print(shown)
        else:
            self._print(self._secrets.mask(text))
            self.end_line()

    def end_line(self) -> None:
        if self.tail and not self.tail.endswith("\n"):
            self._print("\n")

    def _print(self, text: str) -> None:
        self.tail = (self.tail + text)[-_TAIL_CHARACTERS:]
        if self._on_output:
            self._on_output(text)
        if not self._silent:
            print(text, end="", flush=True)


@contextmanager
def cancellable() -> Iterator[None]:
    """Make SIGTERM and SIGHUP end a job as Ctrl-C does: with its lock and results written."""

    def cancel(number: int, frame: FrameType | None) -> None:
        raise KeyboardInterrupt

    endings = (signal.SIGTERM, signal.SIGHUP)
    handled = [ending for ending in endings if signal.getsignal(ending) != signal.SIG_IGN]  # nohup
    with _handling(handled, cancel):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """For the short work of saving results, which a second signal must not cut off."""
    with _handling([signal.SIGINT, signal.SIGTERM, signal.SIGHUP], lambda *_: None):
        yield


@contextmanager
def _handling(numbers: Sequence[signal.Signals], handler: signal._HANDLER) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        numbers = ()
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
