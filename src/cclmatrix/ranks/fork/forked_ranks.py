"""The ranks that we start ourselves, through fork servers."""

from __future__ import annotations

import os
import sys
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TextIO

from cclmatrix.ranks.fork.client import Child, ForkServer
from cclmatrix.ranks.link import wait_for_any
from cclmatrix.ranks.local import LocalRanks, Report
from cclmatrix.ranks.outcome import RankLogs
from cclmatrix.ranks.spec import Entry, ScriptProgram, Setup
from cclmatrix.ranks.watch.journal import Journal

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


class ForkedRanks(LocalRanks):
    """The ranks take turns among `servers`. Each signal put in `to_pass_on` is sent to them all."""

    def __init__(self, servers: Sequence[ForkServer], logs: Path, to_pass_on: list[int]) -> None:
        super().__init__(logs)
        self._servers = servers
        self._to_pass_on = to_pass_on
        self._journals: list[Path] = []
        self._echoes: dict[int, tuple[Echo, Echo]] = {}  # by rank: stdout and stderr

    def start(
        self, program: Entry | ScriptProgram, setup: Setup, timeout: float, env: Mapping[str, str]
    ) -> None:
        """Start the rank that `env` describes."""
        logs = RankLogs(self._logs, int(env["RANK"]))
        logs.stack.write_bytes(b"")
        server = self._servers[logs.rank % len(self._servers)]
        path = server.folder / f"journal-{uuid.uuid4().hex}"
        self._journals.append(path)
        journal = Journal(path)
        is_script = isinstance(program, ScriptProgram)
        child = server.start(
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
        if is_script:
            self._echoes[logs.rank] = Echo(logs.stdout, sys.stdout), Echo(logs.stderr, sys.stderr)
        self._follow(child, journal, logs)

    def wait(self, seconds: float) -> None:
        wait_for_any([server.link for server in self._servers], seconds)

    def poll(self) -> list[Report]:
        while self._to_pass_on:
            self._signal([rank.child for rank in self._running()], self._to_pass_on.pop(0))
        # Before the messages, so that no traceback is shown before we have heard of it.
        sizes = {echo: echo.size() for pair in self._echoes.values() for echo in pair}
        reports = super().poll()
        for number, message in reports:
            if message["type"] == "raised" and self._echoes:
                # Most tracebacks are those of victims. The culprit's is shown at the end.
                self._echoes[number][1].stop_at(message["stderr_bytes"])
        for rank in self._ranks:
            for echo in self._echoes.get(rank.number, ()):
                echo.copy(sizes[echo], whole_lines=rank.child.exit_code is None)
        return reports

    def _refresh(self) -> None:
        for server in self._servers:
            server.poll()

    def _signal(self, children: Iterable[Child], number: int, *, to_group: bool = False) -> None:
        children = list(children)
        for server in self._servers:
            server.signal(children, number, to_group=to_group)

    def _kill_all(self) -> None:
        for server in self._servers:
            server.clear()
        for pair in self._echoes.values():
            for echo in pair:
                echo.close()
        for path in self._journals:
            path.unlink(missing_ok=True)
