"""What a rank's threads and worker processes are doing."""

from __future__ import annotations

import faulthandler
import fcntl
import functools
import os
import sys
import tempfile
import threading
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path
from time import monotonic, sleep  # bound now: tests on a rank may replace them
from types import FrameType
from typing import NamedTuple

from cclmatrix.ranks import processes
from cclmatrix.ranks.watch import sites, torch_api
from cclmatrix.ranks.watch.sites import Site
from cclmatrix.startup import WATCH_VARIABLE

_STARTED_AT = "_cclmatrix_started_at"
_WORKER_SECONDS = 0.5  # for all workers together to write their stacks
_WORKER_ENTRY_POINTS = ("_worker_loop", "_bootstrap")


class Helper(NamedTuple):
    """A thread or a process that the rank's main thread may be waiting for."""

    title: str
    site: Site | None


def note_where_threads_start() -> None:
    """A library's thread has no frame of the user's, but the line that started it is theirs."""
    original = threading.Thread.start

    @functools.wraps(original)
    def start(thread: threading.Thread) -> None:
        with suppress(Exception):
            setattr(thread, _STARTED_AT, site_of_thread(threading.get_ident(), sys._getframe(1)))
        original(thread)

    threading.Thread.start = start  # type: ignore[method-assign, assignment]


def side_thread(ident: int) -> threading.Thread | None:
    """None for the main thread, and for threads of C++ such as autograd's, which work for it."""
    thread = next((each for each in threading.enumerate() if each.ident == ident), None)
    is_foreign = type(thread).__name__ == "_DummyThread"
    return None if thread is threading.main_thread() or is_foreign else thread


def main_frame() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)


def site_of_thread(ident: int, frame: FrameType | None = None) -> Site | None:
    """The user's line that a thread is at, or else the one that it works for."""
    # A variable that held this function's own frame would be a cycle. It would keep the callers'
    # tensors and groups alive until the garbage collector runs.
    site = _site_at(frame or sys._current_frames().get(ident))
    if site and sites.owner(site.file) == sites.USER:
        return site
    if thread := side_thread(ident):
        return getattr(thread, _STARTED_AT, None) or site
    return site if ident == threading.main_thread().ident else _site_at(main_frame()) or site


def _site_at(frame: FrameType | None) -> Site | None:
    return sites.current_site(frame) if frame else None


def threads_holding_up_exit(main: FrameType) -> list[Helper]:
    """The threads that Python waits for, if the program itself has ended."""
    if not any(
        name == "_shutdown" and file == threading.__file__ for file, _, name in sites.stack_of(main)
    ):
        return []
    return [
        Helper(f"thread '{thread.name}'", site_of_thread(thread.ident))
        for thread in threading.enumerate()
        if thread.ident and not thread.daemon and thread is not threading.main_thread()
    ]


class WorkerStacks:
    """Asks the rank's child processes, DataLoader workers above all, where they are."""

    def __init__(self, log: int) -> None:
        self._log = log  # the rank's own file of stacks
        self._dumps = _scratch_file(os.getpid())

    def offer_in_child(self) -> None:
        faulthandler.register(processes.STACK_SIGNAL, self._dumps)

    def busy_workers(self, main: FrameType) -> list[Helper]:
        """Those that are inside the user's code or a library's, and not waiting for work."""
        titles = {pid: f"child process {pid}" for pid in processes.children()}
        for frame, _ in traceback.walk_stack(main):
            if frame.f_code.co_filename.endswith("/data/dataloader.py") and (
                workers := torch_api.find(torch_api.LOADER_WORKERS, frame.f_locals.get("self", 0))
            ):
                titles = {each.pid: f"DataLoader worker {n}" for n, each in enumerate(workers)}
                break
        until = monotonic() + _WORKER_SECONDS
        dumps = {title: self._dump(pid, until) for pid, title in titles.items()}
        for title, dump in dumps.items():
            lines = [
                f'    "{file}", line {n} in {name}' for file, n, name in sites.stack_in_dump(dump)
            ]
            if lines:
                os.write(
                    self._log,
                    "\n".join([f"{title}, innermost first:", *lines, "\n"]).encode(
                        errors="replace"
                    ),
                )
        found = [Helper(title, _site_in_worker(dump)) for title, dump in dumps.items()]
        return [worker for worker in found if worker.site]

    def _dump(self, pid: int, until: float) -> str:
        if not processes.handles_signal(pid, processes.STACK_SIGNAL):  # it would die of it
            return ""
        with ExitStack() as stack:
            file = self._dumps
            with suppress(KeyError, OSError):  # a new interpreter has a file of its own
                own = stack_file(Path(os.environ[WATCH_VARIABLE]), pid)
                file = stack.enter_context(own.open("rb")).fileno()
            start = size = before = os.fstat(file).st_size
            processes.send_signal(pid, processes.STACK_SIGNAL)
            while (size != before or size == start) and monotonic() < until:
                sleep(0.01)
                size, before = os.fstat(file).st_size, size
            return os.pread(file, max(size - start, 0), start).decode(errors="replace")


def stack_file(folder: Path, pid: int) -> Path:
    """Where a process that `attach/` has hooked writes its stacks."""
    return folder / f"{pid}.stack"


@functools.cache
def _scratch_file(pid: int) -> int:
    """One for each process. Its forks inherit it, and append to it."""
    descriptor, path = tempfile.mkstemp()
    Path(path).unlink()
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)
    return descriptor


def _site_in_worker(dump: str) -> Site | None:
    """Below a fork's own frames lie those that its parent had when it forked."""
    stack = sites.stack_in_dump(dump)
    end = next((n for n, frame in enumerate(stack) if frame[2] in _WORKER_ENTRY_POINTS), None)
    return sites.users_site(stack[:end])
