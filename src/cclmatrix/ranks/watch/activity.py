"""Whether a rank makes progress, and how much memory it holds. Only changes are reported."""

from __future__ import annotations

import os
import threading
import time
from time import monotonic  # bound now: tests on a rank may replace it
from types import FrameType

from cclmatrix.ranks import processes
from cclmatrix.ranks.link import Outbox
from cclmatrix.ranks.watch.sites import is_standard_library, is_torch

_BUSY_SHARE = 0.1  # of a core; a process that waits uses less
_STILL_SECONDS = 0.5  # before the supervisor is told
_MEMORY_STEP = 1.05


class Stopwatch:
    """For how long a value has stayed the same. None always counts as a change."""

    def __init__(self) -> None:
        self._value: object = None
        self._since = 0.0
        self.seconds = 0.0

    def update(self, value: object) -> float:
        now = monotonic()
        if value is None or value != self._value:
            self._value, self._since = value, now
        self.seconds = now - self._since
        return self.seconds


class Activity:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._main_thread = threading.main_thread().ident or 0
        self._sampled = self._sample()
        self._main, self._process = Stopwatch(), Stopwatch()
        self._reported = (False, False)
        self._memory = 0
        self.place: object = None  # of the main thread; None while it uses the CPU

    def update(self, main: FrameType) -> None:
        before, self._sampled = self._sampled, self._sample()
        seconds, main_cpu, all_cpu = (
            new - old for new, old in zip(self._sampled, before, strict=True)
        )
        self.place = None if main_cpu > _BUSY_SHARE * seconds else (id(main), main.f_lasti)
        still = self._main.update(self.place)
        idle = self._process.update(None if all_cpu > _BUSY_SHARE * seconds else self.place)
        if (flags := (still >= _STILL_SECONDS, idle >= _STILL_SECONDS)) != self._reported:
            self._reported = flags
            self._outbox.send(
                {
                    "type": "activity",
                    "still_seconds": still if flags[0] else None,
                    "idle_seconds": idle if flags[1] else None,
                    "waits_for_helper": waits_for_helper(main),
                }
            )
        memory = processes.resident_bytes()
        if not self._memory / _MEMORY_STEP <= memory <= self._memory * _MEMORY_STEP:
            self._memory = memory
            self._outbox.send({"type": "memory", "bytes": memory})

    def is_blocked_in_cpp(self, main: FrameType) -> bool:
        """Whether the main thread is blocked as it would be on a collective."""
        if self.place is None or waits_for_helper(main):
            return False
        on_a_lock = processes.waits_on_a_lock(os.getpid())
        return is_torch(main.f_code.co_filename) if on_a_lock is None else on_a_lock

    def _sample(self) -> tuple[float, float, float]:
        """The time, and the CPU seconds of the main thread and of all threads but this one."""
        others = time.process_time() - time.thread_time()
        if not processes.ON_LINUX:
            return monotonic(), others, others
        return (
            monotonic(),
            time.clock_gettime(time.pthread_getcpuclockid(self._main_thread)),
            others,
        )


def waits_for_helper(main: FrameType) -> bool:
    """In a queue, an event or a join, and so for a thread or a process of its own."""
    return is_standard_library(main.f_code.co_filename)
