"""Watch what our wrappers cannot see: collectives issued from C++, and those queued on a device.

A thread looks at the main thread and at the backends' counters. It reads torch's Flight Recorder,
which is slow, only when the rank seems stuck, when asked, and now and then in between.
"""

from __future__ import annotations

import _thread
import os
import sys
import threading
import time
from contextlib import suppress
from time import monotonic, sleep  # bound now: tests on a rank may replace them

from cclmatrix.ranks import processes
from cclmatrix.ranks.link import Outbox
from cclmatrix.ranks.watch import flight
from cclmatrix.ranks.watch.calls import Call, is_standard_library, is_torch
from cclmatrix.ranks.watch.journal import POSITION_SHIFT, Journal
from cclmatrix.ranks.watch.lanes import BackendLane, Group
from cclmatrix.ranks.watch.recorder import Recorder, current_site

_TICK_SECONDS = 0.1
_HISTORY_SHARE = 0.005  # of the run time, at most, for reading history while all is well
_BUSY_SHARE = 0.1  # of a core; a process that waits uses less


class _Stillness:
    """For how long something has stayed the same."""

    def __init__(self) -> None:
        self._value: object = None
        self._since = 0.0

    def seconds(self, value: object) -> float:
        now = monotonic()
        if value is None or value != self._value:
            self._value, self._since = value, now
        return now - self._since


class NativeWatch:
    def __init__(self, recorder: Recorder, outbox: Outbox, ring: Journal, timeout: float) -> None:
        self._recorder = recorder
        self._outbox = outbox
        self._ring = ring
        self._patience = min(timeout / 2, 5)  # before a standstill is looked into
        self._main_thread = threading.get_ident()
        self._surveys = 0
        self._host, self._device = _Stillness(), _Stillness()
        self._examined_at: float | None = None  # this standstill
        self._cpu_seconds = time.process_time()
        self._history_due = monotonic() + 2
        self._reported_up_to: dict[str, int] = {}  # by channel
        self._running = True

    def start(self) -> None:
        self._recorder.before_destroy = self._report_native_calls
        _thread.start_new_thread(self._watch, ())  # scripts join what threading.enumerate() lists

    def finish(self, *, failed: bool) -> None:
        with suppress(Exception):
            self._report() if failed else self._report_native_calls()

    def stop(self) -> None:
        """A thread that is inside torch while Python shuts down aborts the process."""
        with self._recorder.lock:
            self._running = False

    def _watch(self) -> None:
        while True:
            sleep(_TICK_SECONDS)
            self._ring.beat()
            # The main thread makes and destroys groups meanwhile; the next tick sees them whole.
            with self._recorder.lock, suppress(Exception):
                if not self._running:
                    return
                self._tick()

    def _tick(self) -> None:
        lanes = [lane for _, lane in self._lanes()]
        on_host = self._host.seconds(self._blocked_at(lanes) if lanes else None)
        on_device = self._device.seconds(flight.device_backlog(lanes))
        still, now = max(on_host, on_device), monotonic()
        is_asked, self._surveys = self._surveys != self._ring.surveys, self._ring.surveys
        if self._examined_at is not None and now - still > self._examined_at:
            self._examined_at = None
            self._outbox.send({"type": "stall", "calls": []})
        is_new = still >= self._patience and self._examined_at is None
        # Work on a device that was excused as asynchronous may have been waited for since.
        is_due = on_device >= self._patience and now - (self._examined_at or now) >= 1
        if is_new or is_due or is_asked:
            self._examined_at = now
            self._report_stall(still if is_new else 0, on_host=on_host > 0, on_device=on_device > 0)
            if is_asked:
                self._outbox.send({"type": "surveyed"})
        elif now >= self._history_due:
            self._report_native_calls()
            self._history_due = now + max(2, (monotonic() - now) / _HISTORY_SHARE)

    def _lanes(self) -> list[tuple[Group, BackendLane]]:
        groups = self._recorder.groups.all() if self._recorder.active else []
        return [(group, lane) for group in groups for lane in set(group.by_device.values())]

    def _blocked_at(self, lanes: list[BackendLane]) -> object:
        """Where the main thread is, if it may be waiting for a collective in C++."""
        before, self._cpu_seconds = self._cpu_seconds, _cpu_seconds(self._main_thread)
        frame = sys._current_frames()[self._main_thread]
        file = frame.f_code.co_filename
        if self._cpu_seconds - before > _BUSY_SHARE * _TICK_SECONDS:
            return None
        if is_standard_library(file):  # a queue, an event or a join
            return None
        on_a_lock = processes.waits_on_a_lock(os.getpid())
        if not (is_torch(file) if on_a_lock is None else on_a_lock):
            return None
        return id(frame), frame.f_lasti, [lane.counter() for lane in lanes]

    def _report_native_calls(self) -> None:
        with self._recorder.lock, suppress(Exception):
            lanes = [lane for _, lane in self._lanes()]
            if any(lane.has_native_calls or lane.counter() != lane.accounted for lane in lanes):
                self._report()

    def _report(self) -> list[flight.Record]:
        """Send how far each backend has come, and the calls that are new since the last time."""
        with self._recorder.lock:
            lanes = self._lanes()
            records = flight.read(lanes, self._recorder.rank)
            news: dict[Call, list[tuple[int, int]]] = {}
            for record in records:
                call = record.call
                if call.comparable and record.turn > self._reported_up_to.get(call.channel, 0):
                    self._reported_up_to[call.channel] = record.turn
                    news.setdefault(call, []).append((record.turn, record.position))
            for _, lane in lanes:
                lane.has_native_calls = False
            self._outbox.send(
                {
                    "type": "history",
                    "reached": {lane.channel: lane.reached for _, lane in lanes},
                    "calls": [(call.to_json(), turns) for call, turns in news.items()],
                }
            )
            return records

    def _report_stall(self, seconds: float, *, on_host: bool, on_device: bool) -> None:
        unwaited = {
            (channel, word >> POSITION_SHIFT)
            for channel, word in list(self._recorder.unwaited.values())
        }
        oldest: dict[str, tuple[Call, int]] = {}
        for record in self._report():
            call = record.call
            if call.is_message:  # torch does not say which of ours it is
                is_waited_for = not unwaited
            else:
                is_waited_for = (call.channel, record.position) not in unwaited
            if (
                not record.finished
                and is_waited_for
                and (on_host or (on_device and record.on_device))
            ):
                oldest.setdefault(call.channel, (call, record.position))
        guesses = [
            (flight.unknown_call(group, lane), lane.reached)
            for group, lane in self._lanes()
            if on_host and not flight.is_recorded(lane)
            if (lane.channel, lane.reached) not in unwaited
        ]
        self._outbox.send(
            {
                "type": "stall",
                "seconds": seconds,
                "site": current_site(sys._current_frames()[self._main_thread]),
                "calls": [(call.to_json(), position) for call, position in oldest.values()],
                "guesses": [(call.to_json(), position) for call, position in guesses],
            }
        )


def _cpu_seconds(thread: int) -> float:
    if processes.ON_LINUX:
        return time.clock_gettime(time.pthread_getcpuclockid(thread))
    return time.process_time()
