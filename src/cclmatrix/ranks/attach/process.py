"""What the watcher knows of one process below the command."""

from __future__ import annotations

import signal
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from cclmatrix.ranks import processes
from cclmatrix.ranks.link import Link, Message

_PARENT_SECONDS = 0.5  # for a parent that has reaped the process to tell us its status


@dataclass(kw_only=True, eq=False)
class AttachedProcess:
    pid: int
    parent: int
    link: Link
    stack: Path
    started: float  # on the monotonic clock
    rank: int | None  # from its environment, or else in its latest world
    worlds: set[str] = field(default_factory=set)  # that it has joined, or was missing from
    messages: list[Message] = field(default_factory=list)  # of a process that is in no world
    exit_code: int | None = None  # negative for a signal
    ended_at: float | None = None
    _announced_code: int | None = None
    _is_skip: bool = False
    _gone_at: float | None = None

    def may_be_peer_of(self, ranks: Iterable[AttachedProcess]) -> bool:
        """Not if it is left over from other processes' worlds, such as an earlier test's."""
        return not self.worlds or any(self.worlds & each.worlds for each in ranks)

    def announce_exit(self, message: Message) -> None:
        self._announced_code, self._is_skip = message["code"] or 0, message["is_skip"]

    def set_exit_code(self, code: int) -> None:
        if self.exit_code is None:
            self.ended_at = time.monotonic()
            self.exit_code = 0 if self._is_skip else code

    def check_for_exit(self) -> None:
        """Only the parent is told the exit status, and it need not be a Python with our hook."""
        if self.exit_code is not None or not self.link.ended:
            return
        if (code := processes.zombie_exit_code(self.pid)) is not None:
            self.set_exit_code(code)
        elif not processes.is_running(self.pid):
            self._gone_at = self._gone_at or time.monotonic()
            if self._announced_code or time.monotonic() > self._gone_at + _PARENT_SECONDS:
                # It announces every exit that goes through Python, so this was a signal.
                announced = self._announced_code
                self.set_exit_code(-signal.SIGKILL if announced is None else announced)
