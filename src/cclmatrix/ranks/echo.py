"""Show a rank's log as it grows. Ranks write to files, so a slow reader never blocks one."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import TextIO

_MOST_BYTES_AT_ONCE = 1 << 20


class Echo:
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
