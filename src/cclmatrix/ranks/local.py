"""The ranks on this node: start them, pass on what they report, and end them."""

from __future__ import annotations

import os
import re
import signal
import sys
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TextIO

from cclmatrix.ranks import processes
from cclmatrix.ranks.fork.client import Child, ForkServer
from cclmatrix.ranks.link import Message, wait_for_any
from cclmatrix.ranks.outcome import RankLogs
from cclmatrix.ranks.spec import Entry, ScriptProgram, Setup
from cclmatrix.ranks.watch.calls import Site, users_site
from cclmatrix.ranks.watch.journal import Journal

Report = tuple[int, Message]  # a rank, and what it says or what happened to it

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_ESCAPED = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))")
_STACK_SECONDS = 0.5
_HEARTBEAT_CHECK_SECONDS = 0.4
# Between two checks. Threads that wake to ask for the GIL are charged a tick or two of the clock.
_IDLE_CPU_SECONDS = 0.025
_MOST_BYTES_AT_ONCE = 1 << 20


class Echo:
    """Shows a rank's log as it grows. Ranks write to files, so a slow reader never blocks one."""

    def __init__(self, log: Path, stream: TextIO) -> None:
        self._log = os.open(log, os.O_RDONLY)
        self._stream = stream
        self._copied = 0
        self._size_before = 0
        self._limit: int | None = None

    def size(self) -> int:
        return os.fstat(self._log).st_size

    def stop_at(self, size: int) -> None:
        self._limit = size

    def copy(self, size: int, *, whole_lines: bool) -> None:
        """Copy up to `size`. An unfinished line waits, unless it has stopped growing: a prompt."""
        size = size if self._limit is None else min(size, self._limit)
        is_growing, self._size_before = size != self._size_before, size
        while self._copied < size:
            data = os.pread(self._log, min(size - self._copied, _MOST_BYTES_AT_ONCE), self._copied)
            if whole_lines and is_growing and len(data) < _MOST_BYTES_AT_ONCE:
                data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
            if not data:
                return
            self._copied += len(data)
            with suppress(BrokenPipeError):  # `| head` has seen enough; the ranks go on
                self._stream.flush()
                self._stream.buffer.write(data)
                self._stream.buffer.flush()

    def close(self) -> None:
        self.copy(self.size(), whole_lines=False)
        os.close(self._log)


@dataclass(kw_only=True)
class _Rank:
    number: int
    child: Child
    journal: Journal
    logs: RankLogs
    echoes: tuple[Echo, ...]
    heartbeat: int = -1
    cpu_seconds: float = 0.0
    alive_at: float = 0.0
    frozen: bool = False


class LocalRanks:
    def __init__(self, server: ForkServer, logs: Path) -> None:
        self._server = server
        self._logs = logs
        self._ranks: list[_Rank] = []
        self._pending: list[Report] = []
        self._journals: list[Path] = []
        self._check_due = 0.0

    def start(
        self, program: Entry | ScriptProgram, setup: Setup, timeout: float, env: Mapping[str, str]
    ) -> None:
        """Start the rank that `env` describes."""
        logs = RankLogs(self._logs, int(env["RANK"]))
        logs.stack.write_bytes(b"")
        path = self._server.folder / f"journal-{uuid.uuid4().hex}"
        self._journals.append(path)
        journal = Journal(path)
        is_script = isinstance(program, ScriptProgram)
        child = self._server.start(
            "cclmatrix.ranks.inside.rank:main",
            {
                "journal": str(path),
                "stack": str(logs.stack),
                "timeout": timeout,
                "setup": asdict(setup),
                "script" if is_script else "entry": asdict(program),
            },
            env=env,
            stdout=logs.stdout,
            stderr=logs.stderr,
            spawn=isinstance(program, ScriptProgram) and program.spawn,
        )
        echoes = (Echo(logs.stdout, sys.stdout), Echo(logs.stderr, sys.stderr)) if is_script else ()
        self._ranks.append(
            _Rank(number=logs.rank, child=child, journal=journal, logs=logs, echoes=echoes)
        )

    def wait(self, seconds: float) -> None:
        """Only an exit cuts this short. All else is cheaper to read in batches."""
        wait_for_any([self._server.link], seconds)

    def poll(self) -> list[Report]:
        self._server.poll()  # first, so that a rank's last messages come before its exit
        reports, self._pending = self._pending, []
        for rank in self._ranks:
            sizes = [echo.size() for echo in rank.echoes]
            words = (
                rank.journal.read()
            )  # before the pipe, which then holds each call that they name
            messages = rank.child.link.receive()
            for message in messages:
                if message["type"] == "raised" and rank.echoes:
                    # Most tracebacks are those of victims. The culprit's is shown at the end.
                    rank.echoes[1].stop_at(message["stderr_bytes"])
            for echo, size in zip(rank.echoes, sizes, strict=True):
                echo.copy(size, whole_lines=rank.child.exit_code is None)
            if words:
                messages.append({"type": "journal", "words": words})
            messages += rank.child.changes
            rank.child.changes = []
            reports += [(rank.number, message) for message in messages]
        if time.monotonic() >= self._check_due:
            self._check_due = time.monotonic() + _HEARTBEAT_CHECK_SECONDS
            reports += [(r.number, news) for r in self._running() if (news := _check_heartbeat(r))]
        return reports

    def request_status(self) -> None:
        for rank in self._ranks:
            rank.journal.request_status()

    def collect_stacks(self) -> None:
        """Have each rank write its stack, which works without the GIL, and report its line."""
        running = self._running()
        children = [rank.child for rank in running]
        self._server.signal(children, processes.STACK_SIGNAL)
        self._server.signal(children, signal.SIGCONT)
        until = time.monotonic() + _STACK_SECONDS
        sizes, before = [0], [-1]
        while running and (sizes != before or 0 in sizes) and time.monotonic() < until:
            time.sleep(0.02)
            sizes, before = [rank.logs.stack.stat().st_size for rank in running], sizes
        for rank in self._ranks:
            site = _site_in(rank.logs.stack.read_text(errors="replace"))
            self._pending.append((rank.number, {"type": "stack", "site": site}))

    def end(self, grace: float) -> None:
        """SIGTERM, and after `grace` SIGKILL, for the ranks and all that they started."""
        self._server.signal([r.child for r in self._running()], signal.SIGTERM, to_group=True)
        until = time.monotonic() + grace
        try:
            while self._running() and time.monotonic() < until:
                self.wait(0.02)
                self.poll()
        finally:
            self._server.clear()
            for rank in self._ranks:
                for echo in rank.echoes:
                    echo.close()
            for path in self._journals:
                path.unlink(missing_ok=True)

    def _running(self) -> list[_Rank]:
        return [rank for rank in self._ranks if rank.child.exit_code is None]


def _check_heartbeat(rank: _Rank) -> Message | None:
    """A message if a rank has become blocked with the GIL held, or runs again. It cannot say so."""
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


def _site_in(dump: str) -> Site | None:
    """The user's line in faulthandler's output, which lists the main thread last."""
    main_thread = dump.partition("C stack trace")[0].rpartition("(most recent call first):")[2]
    return users_site(
        Site(_unescape(file), int(line), _unescape(function))
        for file, line, function in _FRAME.findall(main_thread)
    )


def _unescape(text: str) -> str:
    return _ESCAPED.sub(lambda match: chr(int(match[match.lastindex or 0], 16)), text)
