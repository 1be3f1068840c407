"""Run a job's long commands: live output, one deadline, and nothing left running at the end."""

from __future__ import annotations

import codecs
import json
import math
import os
import selectors
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from cclmatrix.errors import CannotRunHere, CclmatrixError
from cclmatrix.jobs.process import reaper
from cclmatrix.jobs.state.secrets import Secrets

_SIGINT_GRACE_SECONDS = 4  # GitHub waits 7.5 s between its own SIGINT and SIGTERM
_POLL_SECONDS = 0.02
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
    def __init__(self, secrets: Secrets, seconds: float) -> None:
        self.secrets = secrets
        self._deadline = time.monotonic() + seconds
        # A name of its own, so that a job run from within a job bears both marks.
        self._mark = f"CCLMATRIX_RUN_{uuid.uuid4().hex}"
        self._groups: list[int] = []
        self._last_commands: list[Sequence[str]] = []
        self._pipes = selectors.DefaultSelector()
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", reaper.__file__, self._mark],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            bufsize=0,
        )

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def extend(self, seconds: float = math.inf) -> None:
        self._deadline += seconds

    def run(
        self, command: Sequence[str | Path], *, cwd: Path, env: Mapping[str, str]
    ) -> CommandResult:
        """Return when `command` exits. What it left in the background runs and prints on."""
        output = _Output(self.secrets)
        reading, writing = os.pipe()
        self._pipes.register(reading, selectors.EVENT_READ, output)
        try:
            with _sigint_enabled_in_children():
                process = self._start(
                    command, cwd, env, stdin=subprocess.DEVNULL, output=writing, own_session=True
                )
        finally:
            os.close(writing)
        self._groups.append(process.pid)
        self._update_reaper()
        try:
            if not self._wait(process, self.seconds_left):
                raise TimedOut
        except (TimedOut, KeyboardInterrupt):
            # Not SIGTERM: on SIGINT, pytest and Python print a traceback.
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGINT)
            self._wait(process, _SIGINT_GRACE_SECONDS)
            raise
        finally:
            output.end_line()
        return CommandResult(status=process.returncode, tail=output.tail)

    def interact(self, command: Sequence[str | Path], *, cwd: Path, env: Mapping[str, str]) -> None:
        """Give `command` the terminal, for as long as the user likes."""
        process = self._start(command, cwd, env, stdin=None, output=None, own_session=False)
        with _handling([signal.SIGINT], lambda *_: None):
            self._wait(process, math.inf)

    def at_end(self, command: Sequence[str | Path]) -> None:
        """Have `command` run when the job ends, even if we are killed."""
        self._last_commands.append(list(map(str, command)))
        self._update_reaper()

    def close(self) -> None:
        assert self._reaper.stdin
        self._reaper.stdin.close()
        self._wait(self._reaper, reaper.COMMAND_SECONDS * (len(self._last_commands) + 1))
        for pipe in list(self._pipes.get_map().values()):
            pipe.data.show(b"")
            pipe.data.end_line()
            os.close(pipe.fd)
        self._pipes.close()

    def _start(
        self,
        command: Sequence[str | Path],
        cwd: Path,
        env: Mapping[str, str],
        *,
        stdin: int | None,
        output: int | None,
        own_session: bool,
    ) -> subprocess.Popen[bytes]:
        if self.seconds_left <= 0:
            raise TimedOut
        try:
            return subprocess.Popen(
                command,
                cwd=cwd,
                env={**env, self._mark: "1"},
                stdin=stdin,
                stdout=output,
                stderr=output,
                start_new_session=own_session,
            )
        except OSError as error:
            raise CannotRunHere(f"cannot run {command[0]}: {error.strerror}") from None

    def _wait(self, process: subprocess.Popen[bytes], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while process.poll() is None and time.monotonic() < deadline:
            self._relay(_POLL_SECONDS)
            self._forget_ended_groups()
        # The first pass takes the last output, and the second sees the pipe closed.
        self._relay(0)
        self._relay(0)
        return process.returncode is not None

    def _relay(self, timeout: float) -> None:
        for pipe, _ in self._pipes.select(timeout):
            data = os.read(pipe.fd, _PIPE_BYTES)
            pipe.data.show(data)
            if not data:
                self._pipes.unregister(pipe.fd)
                os.close(pipe.fd)

    def _forget_ended_groups(self) -> None:
        # PIDs are reused, so a group that has ended must not be signalled later.
        living = list(filter(reaper.group_exists, self._groups))
        if living != self._groups:
            self._groups = living
            self._update_reaper()

    def _update_reaper(self) -> None:
        assert self._reaper.stdin
        if not self._reaper.stdin.closed:
            self._reaper.stdin.write(
                f"{json.dumps([self._groups, self._last_commands])}\n".encode()
            )


class _Output:
    """One command's output, shown as it comes, but for a secret that has only half arrived."""

    def __init__(self, secrets: Secrets) -> None:
        self.tail = ""
        self._secrets = secrets
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""

    def show(self, data: bytes) -> None:
        """No data is the end."""
        text = self._held + self._decoder.decode(data, final=not data)
        shown, self._held = self._secrets.mask_start(text) if data else (text, "")
        self._print(self._secrets.mask(shown))

    def end_line(self) -> None:
        if self.tail and not self.tail.endswith("\n"):
            self._print("\n")

    def _print(self, text: str) -> None:
        self.tail = (self.tail + text)[-_TAIL_CHARACTERS:]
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
def _sigint_enabled_in_children() -> Iterator[None]:
    """Started with `&`, we ignore SIGINT. A child inherits that, but not a handler."""
    ignored = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    with _handling([signal.SIGINT] * ignored, lambda *_: None):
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
