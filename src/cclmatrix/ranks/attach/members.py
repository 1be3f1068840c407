"""The ranks of one world on this machine, when we are not their parent."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

from cclmatrix.ranks import processes
from cclmatrix.ranks.attach.process import AttachedProcess
from cclmatrix.ranks.fork.client import Child
from cclmatrix.ranks.link import Link
from cclmatrix.ranks.local import LocalRanks, Report
from cclmatrix.ranks.outcome import RankLogs
from cclmatrix.ranks.watch.journal import Journal

_LATE_JOIN_SECONDS = 2.0  # with NCCL, a rank can finish before another has begun


@dataclass(kw_only=True)
class Member:
    rank: int
    process: AttachedProcess
    child: Child  # the process as this world sees it
    journal: Path
    has_joined: bool = True  # False for one that `look_for_missing` found
    has_moved_on: bool = False  # to another world
    is_stopped: bool = False

    @property
    def sends_heartbeats(self) -> bool:
        return self.has_joined and not self.has_moved_on


class AttachedRanks(LocalRanks):
    """The watcher's thread calls `add` and `wake`. All else is for the world's own thread."""

    def __init__(self, logs: Path, list_processes: Callable[[], list[AttachedProcess]]) -> None:
        super().__init__(logs)
        self.expected: range = range(0)  # the ranks that belong on this machine
        self.members: dict[int, Member] = {}
        self._list_processes = list_processes
        self._arrivals: SimpleQueue[Member] = SimpleQueue()
        self._wakeup = threading.Event()
        self._done_at: float | None = None
        self._descendants: list[int] = []

    @property
    def missing(self) -> list[int]:
        return [rank for rank in self.expected if rank not in self.members]

    def add(self, member: Member) -> None:
        member.process.worlds.add(self._logs.name)
        self._arrivals.put(member)

    def wake(self) -> None:
        self._wakeup.set()

    def wait(self, seconds: float) -> None:
        self._wakeup.wait(seconds)
        self._wakeup.clear()

    def poll(self) -> list[Report]:
        reports = []
        for rank, message in super().poll():
            member = self.members[rank]
            if message["type"] == "moved-on":
                member.has_moved_on = True
            elif message["type"] != "frozen" or member.sends_heartbeats:
                reports.append((rank, message))
        return reports + self._closing_reports()

    def request_status(self) -> None:
        self.look_for_missing()
        super().request_status()
        for member in self.members.values():
            if not member.sends_heartbeats:
                member.child.changes.append({"type": "status"})

    def collect_stacks(self) -> None:
        self.look_for_missing()
        super().collect_stacks()

    def look_for_missing(self) -> None:
        """A rank that never joined is a sibling of those that did, or their child.

        This is a guess, so it is made only when the world is in trouble already.
        """
        self._refresh()
        known = [member.process for member in self.members.values()]
        if not (missing := self.missing) or not known:
            return
        parents, pids = {each.parent for each in known}, {each.pid for each in known}
        began = min(each.started for each in known)
        others = [
            each
            for each in self._list_processes()
            if each not in known
            and each.may_be_peer_of(known)
            and (each.ended_at is None or each.ended_at > began)
        ]
        siblings = [each for each in others if each.parent in parents]
        children = [each for each in others if each.parent in pids]
        found = {each.rank: each for each in (*siblings, *children) if each.rank in missing}
        # `mp.spawn` and Lightning set no RANK, but start their ranks in order.
        unnamed = sorted((p for p in siblings or children if p.rank is None), key=lambda p: p.pid)
        if not found and len(unnamed) == len(missing):
            found = dict(zip(missing, unnamed, strict=True))
        for rank in missing:
            if process := found.get(rank):
                process.worlds.add(self._logs.name)
                self._admit(_unjoined_member(rank, process, self._logs / f"journal-{rank}"))

    def end_with_descendants(self, grace: float) -> None:
        """Ranks that rank 0 has only just started would otherwise wait for it for ever."""
        pids = filter(None, (rank.child.pid for rank in self._running()))
        self._descendants = [each for pid in pids for each in processes.descendants(pid)]
        self.end(grace)

    def close(self) -> None:
        """A rank stops recording when its link closes."""
        self._refresh()
        for member in self.members.values():
            member.child.link.close()
            member.journal.unlink(missing_ok=True)

    def _refresh(self) -> None:
        while not self._arrivals.empty():
            self._admit(self._arrivals.get())
        for member in self.members.values():
            child, process = member.child, member.process
            if child.exit_code is not None:
                continue
            if (code := process.exit_code) is not None:
                self._note_exit(member, code)
            elif not member.has_joined:
                child.changes += process.messages
                process.messages = []

    def _note_exit(self, member: Member, code: int) -> None:
        child = member.child
        if not member.has_joined:
            child.changes += member.process.messages
        child.exit_code = 0 if member.has_moved_on else code  # the next world judges that exit
        child.changes.append({"type": "exit", "code": child.exit_code})

    def _admit(self, member: Member) -> None:
        self._ranks[:] = [each for each in self._ranks if each.number != member.rank]
        if guessed := self.members.get(member.rank):
            guessed.child.link.close()
        self.members[member.rank] = member
        logs = RankLogs(self._logs, member.rank)
        logs.stack.unlink(missing_ok=True)
        member.process.stack.write_bytes(b"")  # an earlier world may have asked for a stack
        logs.stack.symlink_to(member.process.stack)
        self._follow(member.child, Journal(member.journal), logs)

    def _check_processes(self) -> list[Report]:
        reports = super()._check_processes()
        for member in self.members.values():
            is_stopped = member.child.exit_code is None and processes.is_stopped(member.process.pid)
            if is_stopped != member.is_stopped:
                member.is_stopped = is_stopped
                reports.append((member.rank, {"type": "stopped", "stopped": is_stopped}))
        return reports

    def _closing_reports(self) -> list[Report]:
        """A world is over when each of its ranks has exited or has moved on to another."""
        members = self.members.values()
        if not all(each.has_moved_on or each.child.exit_code is not None for each in members):
            self._done_at = None
            return []
        for member in members:
            if member.child.exit_code is None:
                self._note_exit(member, 0)
        self._done_at = self._done_at or time.monotonic()
        is_clean = not any(each.child.exit_code for each in members)
        if is_clean and time.monotonic() > self._done_at + _LATE_JOIN_SECONDS:
            return [(rank, {"type": "exit", "code": 0}) for rank in self.missing]
        return []

    def _signal(self, children: Iterable[Child], number: int, *, to_group: bool = False) -> None:
        """Never to the group, which may be the launcher's and ours."""
        for child in children:
            if child.pid:
                processes.send_signal(child.pid, number)

    def _kill_all(self) -> None:
        self._signal([rank.child for rank in self._running()], signal.SIGKILL)
        for pid in self._descendants:
            processes.send_signal(pid, signal.SIGKILL)


def _unjoined_member(rank: int, process: AttachedProcess, journal: Path) -> Member:
    silent = Link(os.open(os.devnull, os.O_RDONLY))
    child = Child(name=str(rank), link=silent, pid=process.pid)
    return Member(rank=rank, process=process, child=child, journal=journal, has_joined=False)
