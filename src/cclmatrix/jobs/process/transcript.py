"""Where a job's output goes: to job.log, and to a terminal whose reader may stop reading."""

from __future__ import annotations

import io
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TextIO

from cclmatrix.jobs.state.secrets import Secrets
from cclmatrix.report import console

_BACKLOG_CHARACTERS = 32 * 1024 * 1024
_STALL_SECONDS = 1


@contextmanager
def transcript(path: Path, secrets: Secrets) -> Iterator[None]:
    """Append all that is printed inside to `path`, with secrets masked there and on the screen."""
    errors: list[OSError] = []

    def write(terminal: TextIO, text: str) -> None:
        masked = secrets.mask(text)
        try:
            # Opened each time: the file is replaced when a secret is masked in it afterwards.
            with path.open("a", encoding="utf-8", errors="replace") as log:
                log.write(masked)
        except OSError as error:
            errors[:] = [error]
        terminal.write(masked)

    try:
        with _redirected(write):
            yield
    finally:
        if errors:
            console.warn(f"{path} lacks some of the output: {errors[0].strerror}")


@contextmanager
def nonblocking_output() -> Iterator[None]:
    """Inside, printing does not wait for a reader such as a pager, so deadlines still fire.

    Leaving waits until the reader has taken the rest.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    printer = _BackgroundPrinter()
    printer.start()
    try:
        with _redirected(printer.write):
            yield
    finally:
        printer.finish()


class _BackgroundPrinter(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="job output", daemon=True)
        self._stderr = sys.stderr
        self._changed = threading.Condition()
        self._queue: deque[tuple[TextIO, str] | None] = deque()
        self._backlog = 0  # characters in the queue
        self._skipped = 0
        self._error: OSError | None = None
        self._closed: set[TextIO] = set()

    def write(self, stream: TextIO, text: str) -> None:
        with self._changed:
            if error := self._error:
                self._error = None  # a closed pipe ends the job, but not its cleanup
                raise error
            # A slow reader gets everything. Only one that has stopped misses some.
            if self._changed.wait_for(self._has_room, 0 if self._skipped else _STALL_SECONDS):
                self._report_skipped()
                self._append(stream, text)
            else:
                self._skipped += len(text)

    def finish(self) -> None:
        with self._changed:
            self._report_skipped()
            self._queue.append(None)
            self._changed.notify_all()
        self.join()

    def run(self) -> None:
        while entry := self._next():
            stream, text = entry
            try:
                if stream not in self._closed:
                    stream.write(text)
                    stream.flush()
            except OSError as error:
                self._closed.add(stream)
                self._error = error

    def _next(self) -> tuple[TextIO, str] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue)
            if entry := self._queue.popleft():
                self._backlog -= len(entry[1])
            self._changed.notify_all()
            return entry

    def _has_room(self) -> bool:
        return self._backlog < _BACKLOG_CHARACTERS

    def _report_skipped(self) -> None:
        if skipped := self._skipped:
            self._skipped = 0
            note = f"\n[nobody was reading: {skipped} characters are only in job.log]\n"
            self._append(self._stderr, note)

    def _append(self, stream: TextIO, text: str) -> None:
        self._queue.append((stream, text))
        self._backlog += len(text)
        self._changed.notify_all()


@contextmanager
def _redirected(write: Callable[[TextIO, str], None]) -> Iterator[None]:
    """Send what is printed to `write`, with the stream that it would have gone to."""
    with (
        redirect_stdout(_CallbackStream(partial(write, sys.stdout))),
        redirect_stderr(_CallbackStream(partial(write, sys.stderr))),
    ):
        yield


class _CallbackStream(io.StringIO):
    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__()
        self._write = write

    def write(self, text: str) -> int:
        if text:
            self._write(text)
        return len(text)
