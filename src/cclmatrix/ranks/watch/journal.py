"""A ring of 64-bit words in shared memory, written by a rank and read by its supervisor.

A write needs no system call, and is still there when the rank is killed or stopped. A word holds
a step, the number of a `Call` that was sent once over the rank's pipe, and the call's position.
The reader puts zero in each slot that it has read, so neither side needs the other's cursor.
"""

from __future__ import annotations

import itertools
import mmap
import time
from pathlib import Path

# Steps, in a word's low bits.
ENTERED = 1  # issued the call, and is inside it
FINISHED = 2
QUEUED = 3  # an asynchronous call returned
WAITING = 4  # inside that call's wait()
BROKEN = 5  # raised because of a peer
WITHDRAWN = 6  # never reached the backend
LABELLED = 7  # the number is a label's

STEP_BITS = 3
NUMBER_BITS = 17
POSITION_SHIFT = STEP_BITS + NUMBER_BITS
STEP_MASK = (1 << STEP_BITS) - 1
NUMBER_MASK = (1 << NUMBER_BITS) - 1

SLOTS = 1 << 15  # fewer than there are numbers, so a number is read before it is used again
_STATUS_REQUESTS = SLOTS  # the supervisor adds one here to ask for a report
_HEARTBEAT = SLOTS + 1  # the rank adds one here whenever Python can run
_BYTES = (SLOTS + 2) * 8
_CHUNK = 512
_ZEROS = memoryview(bytes(_CHUNK * 8)).cast("q")


class Journal:
    def __init__(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.truncate(_BYTES)
            self._words = memoryview(mmap.mmap(file.fileno(), _BYTES)).cast("q")
        self._written = itertools.count()  # next() is atomic, so threads need no lock
        self._cursor = 0

    def write(self, word: int) -> None:
        slot = next(self._written) % SLOTS
        while self._words[slot]:  # full: like a full pipe, wait rather than lose anything
            time.sleep(0.005)
        self._words[slot] = word

    def read(self) -> list[int]:
        words: list[int] = []
        while self._words[self._cursor] and len(words) < SLOTS:
            start = self._cursor
            chunk = self._words[start : min(start + _CHUNK, SLOTS)].tolist()
            count = chunk.index(0) if 0 in chunk else len(chunk)
            words += chunk[:count]
            self._words[start : start + count] = _ZEROS[:count]
            self._cursor = (start + count) % SLOTS
        return words

    @property
    def status_requests(self) -> int:
        return self._words[_STATUS_REQUESTS]

    def request_status(self) -> None:
        self._words[_STATUS_REQUESTS] += 1

    @property
    def heartbeat(self) -> int:
        return self._words[_HEARTBEAT]

    def beat(self) -> None:
        self._words[_HEARTBEAT] += 1
