"""The ranks on this node, whoever started them: pass on what they report, and end them."""

from __future__ import annotations

import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import eq
from pathlib import Path

from cclmatrix.ranks import processes
from cclmatrix.ranks.fork.client import Child
from cclmatrix.ranks.link import Message
from cclmatrix.ranks.outcome import RankLogs
from cclmatrix.ranks.watch.journal import Journal
from cclmatrix.ranks.watch.sites import stack_in_dump, users_site

Report = tuple[int, Message]  # a rank, and what it says or what happened to it

_STACK_SECONDS = 0.5
_HEARTBEAT_CHECK_SECONDS = 0.4
# Between two checks. Threads that wake to ask for the GIL are charged a tick or two of the clock.
_IDLE_CPU_SECONDS = 0.025


@dataclass(kw_only=True)
class _Rank:
    number: int
    child: Child
    journal: Journal
    logs: RankLogs
    heartbeat: int = -1
    cpu_seconds: float = 0.0
    alive_at: float = 0.0
    frozen: bool = False


class LocalRanks(ABC):
    """`fork/forked_ranks.py` and `attach/members.py` say how the processes are reached."""

    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._ranks: list[_Rank] = []
        self._pending: list[Report] = []
        self._check_due = 0.0
        self._oom_kills_before = processes.oom_kills()

    @abstractmethod
    def wait(self, seconds: float) -> None:
        """Only an exit cuts this short. All else is cheaper to read in batches."""

    def poll(self) -> list[Report]:
        self._refresh()  # first, so that a rank's last messages come before its exit
        reports, self._pending = self._pending, []
        for rank in self._ranks:
            words = rank.journal.read()  # before the pipe, which then holds each call they name
            messages = rank.child.link.receive()
            if words:
                messages.append({"type": "journal", "words": words})
            messages += rank.child.changes
            rank.child.changes = []
            reports += [(rank.number, message) for message in messages]
        if time.monotonic() >= self._check_due:
            self._check_due = time.monotonic() + _HEARTBEAT_CHECK_SECONDS
            reports += self._check_processes()
        return reports

    def request_status(self) -> None:
        for rank in self._ranks:
            rank.journal.request_status()

    def collect_stacks(self) -> None:
        """Have each rank write its stack, which works without the GIL, and report its line."""
        running = self._running()
        children = [rank.child for rank in running]
        earlier = [rank.logs.stack.stat().st_size for rank in running]
        self._signal(children, processes.STACK_SIGNAL)
        self._signal(children, signal.SIGCONT)
        until = time.monotonic() + _STACK_SECONDS
        sizes, before = earlier, earlier
        while (sizes != before or any(map(eq, sizes, earlier))) and time.monotonic() < until:
            time.sleep(0.02)
            sizes, before = [rank.logs.stack.stat().st_size for rank in running], sizes
        oom_kills = processes.oom_kills()
        if oom_kills is not None:
            oom_kills -= self._oom_kills_before or 0
        for rank in self._ranks:
            site = users_site(stack_in_dump(rank.logs.stack.read_text(errors="replace")))
            message = {"type": "stack", "site": site, "oom_kills": oom_kills}
            self._pending.append((rank.number, message))

    def end(
        self, grace: float, number: int = signal.SIGTERM, hurry: Callable[[], bool] = bool
    ) -> None:
        """Send a signal, and SIGKILL after `grace` seconds or as soon as `hurry` says so."""
        self._signal([rank.child for rank in self._running()], number, to_group=True)
        until = time.monotonic() + grace
        try:
            while self._running() and time.monotonic() < until and not hurry():
                self.wait(0.02)
                self.poll()
        finally:
            self._kill_all()

    @abstractmethod
    def _refresh(self) -> None:
        """Bring every `Child` up to date."""

    @abstractmethod
    def _signal(
        self, children: Iterable[Child], number: int, *, to_group: bool = False
    ) -> None: ...

    @abstractmethod
    def _kill_all(self) -> None: ...

    def _follow(self, child: Child, journal: Journal, logs: RankLogs) -> None:
        self._ranks.append(_Rank(number=logs.rank, child=child, journal=journal, logs=logs))

    def _check_processes(self) -> list[Report]:
        return [(r.number, news) for r in self._running() if (news := _check_heartbeat(r))]

    def _running(self) -> list[_Rank]:
        return [rank for rank in self._ranks if rank.child.exit_code is None]


def _check_heartbeat(rank: _Rank) -> Message | None:
    """A message when a rank blocks with the GIL held, and so cannot report, or runs again."""
    now, pid, heartbeat = time.monotonic(), rank.child.pid, rank.journal.heartbeat
    frozen = False
    if pid and heartbeat == rank.heartbeat:
        used, rank.cpu_seconds = rank.cpu_seconds, processes.cpu_seconds(pid)
        frozen = rank.cpu_seconds - used < _IDLE_CPU_SECONDS and bool(
            processes.waits_on_a_lock(pid)
        )
    rank.heartbeat = heartbeat
    if not frozen:
        rank.alive_at = now
    if frozen == rank.frozen:
        return None
    rank.frozen = frozen
    return {"type": "frozen", "seconds": now - rank.alive_at}
