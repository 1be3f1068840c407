"""The whole watch of one rank, for whoever runs the rank: our fork, or a user's own launcher."""

from __future__ import annotations

import faulthandler
import functools
import os
from pathlib import Path

from cclmatrix.ranks import processes
from cclmatrix.ranks.link import Outbox
from cclmatrix.ranks.watch import hooks
from cclmatrix.ranks.watch.failures import RankError, is_peer_error
from cclmatrix.ranks.watch.journal import Journal
from cclmatrix.ranks.watch.monitor import Monitor
from cclmatrix.ranks.watch.recorder import RECORDER
from cclmatrix.ranks.watch.sites import is_internal, is_torch
from cclmatrix.ranks.watch.threads import WorkerStacks


class RankWatch:
    """Reports to one supervisor, from `start` to `stop`. A process may have several in turn."""

    def __init__(self, outbox: Outbox, journal: Journal, stack: Path, timeout: float) -> None:
        self._outbox = outbox
        self._journal = journal
        self._stack = stack
        self._monitor = Monitor(RECORDER, outbox, journal, timeout)

    def start(
        self, rank: int, size: int, store_port: str | None, *, is_script: bool = True
    ) -> None:
        """`store_port` is None under another launcher, whose crash reports we leave alone.

        `is_script` is False where our own code makes the default group and runs the tests.
        """
        if store_port or not faulthandler.is_enabled():
            faulthandler.enable(_open_once(self._stack))
        dump_stacks_on_signal(self._stack)
        RECORDER.is_script, RECORDER.workers = is_script, WorkerStacks(_open_once(self._stack))
        RECORDER.start(self._outbox, self._journal, rank, size, store_port)
        hooks.install()
        self._monitor.start()

    def report_exit(self, request: SystemExit) -> None:
        report_exit(self._outbox, request)

    def report_exception(self, error: BaseException) -> None:
        report_exception(self._outbox, error)

    def finish(self, *, failed: bool) -> None:
        """Send the calls from C++ that the supervisor has not seen yet."""
        self._monitor.finish(failed=failed)

    def stop(self) -> None:
        self._monitor.stop()


def dump_stacks_on_signal(path: Path) -> None:
    faulthandler.register(processes.STACK_SIGNAL, _open_once(path))


@functools.cache
def _open_once(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)


def report_exit(outbox: Outbox, request: SystemExit) -> None:
    site = RankError.of(request).site
    outbox.send({"type": "leaving", "site": site, "by_peer": is_peer_error(request)})


def report_exception(outbox: Outbox, error: BaseException) -> None:
    """Report the error that ends the rank. Our own frames are cut from its traceback."""
    frames = error.__traceback__
    while frames and _is_launching(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    error.with_traceback(frames)
    outbox.send(
        {
            "type": "raised",
            **RankError.of(error)._asdict(),
            "by_peer": is_peer_error(error),
            "stderr_bytes": os.fstat(2).st_size,
        }
    )


def _is_launching(file: str) -> bool:
    return is_internal(file) and not is_torch(file)
