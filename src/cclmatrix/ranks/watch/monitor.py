"""Watch what our wrappers cannot see: collectives issued from C++, and those queued on a device.

A thread looks at the main thread and at the backends' counters. It reads torch's Flight Recorder,
which is slow, only when the rank seems stuck, when asked, and now and then in between.
"""

from __future__ import annotations

import _thread
import math
from collections import defaultdict
from collections.abc import Callable
from time import monotonic, sleep  # bound now: tests on a rank may replace them
from time import time as wall_clock
from types import FrameType

from cclmatrix.ranks.link import Message, Outbox
from cclmatrix.ranks.watch import flight, graphs, threads
from cclmatrix.ranks.watch.aborts import BeforeAbort
from cclmatrix.ranks.watch.activity import Activity, Stopwatch, waits_for_helper
from cclmatrix.ranks.watch.blind_spots import BLIND_SPOTS
from cclmatrix.ranks.watch.calls import Call
from cclmatrix.ranks.watch.device import gpu_in_use
from cclmatrix.ranks.watch.flight import FlightEntry
from cclmatrix.ranks.watch.journal import Journal
from cclmatrix.ranks.watch.lanes import BackendLane, Group
from cclmatrix.ranks.watch.recorder import Recorder
from cclmatrix.ranks.watch.sites import current_site, is_torch
from cclmatrix.ranks.watch.torch_api import SEE_NATIVE_CALLS

_TICK_SECONDS = 0.1
_HISTORY_SHARE = 0.005  # of the run time, at most, for reading history while all is well
_ABORT_SECONDS = 2.0  # that a report may delay an abort
_VERDICT_SECONDS = 1.5  # for which the answer to a status request is kept
_LOOK_SECONDS = (0.3, 2.0)  # the least and the most between two looks at a stalled device

_Lanes = list[tuple[Group, BackendLane]]


class Monitor:
    def __init__(self, recorder: Recorder, outbox: Outbox, ring: Journal, timeout: float) -> None:
        self._recorder = recorder
        self._outbox = outbox
        self._ring = ring
        self._stall_seconds = min(timeout / 2, 5)  # before a stall is inspected
        self._activity = Activity(outbox)
        self._before_abort: BeforeAbort | None = None
        self._status_requests, self._status_sent_at = 0, -math.inf
        self._host, self._devices = Stopwatch(), Stopwatch()
        self._queues: dict[tuple[str, str], Stopwatch] = defaultdict(Stopwatch)  # by group
        self._looked_at = 0.0  # when a stall was last inspected
        self._next_look: float | None = None  # while there are calls on the device
        self._has_reported = False  # whether the supervisor was told of stalled calls
        # For each queued call, the last time at which it did not yet count as waiting.
        self._not_waiting_at: dict[tuple[str, int], float] = {}
        self._history_due = monotonic() + 2
        self._reported_up_to: dict[str, int] = {}  # by channel
        self._running = True

    def start(self) -> None:
        self._recorder.before_destroy = lambda: self._guarded(self._report_native_calls)
        self._recorder.after_joining = self._report_before_aborts
        _thread.start_new_thread(self._watch, ())  # scripts join what threading.enumerate() lists

    def finish(self, *, failed: bool) -> None:
        if failed:
            self._report_gpu()
        self._guarded(self._report_history if failed else self._report_native_calls)

    def stop(self) -> None:
        """A thread that is inside torch while Python shuts down aborts the process."""
        with self._recorder.lock:
            self._running = False
            if self._before_abort:
                self._before_abort.remove()
            for group in self._recorder.groups.all() if self._recorder.active else ():
                if group.hooks:
                    group.hooks.close()

    def _report_before_aborts(self) -> None:
        def report() -> None:
            if self._recorder.lock.acquire(timeout=_ABORT_SECONDS):
                try:
                    self._guarded(self._report_history)
                finally:
                    self._recorder.lock.release()

        self._before_abort = self._before_abort or BeforeAbort(report)

    def _watch(self) -> None:
        while self._running:
            sleep(_TICK_SECONDS)
            self._ring.beat()
            self._guarded(self._tick)

    def _guarded(self, action: Callable[[], object]) -> None:
        with self._recorder.lock, BLIND_SPOTS.guard(SEE_NATIVE_CALLS):
            if self._running:
                try:
                    action()
                except Exception:  # another thread may have been destroying a group just then
                    action()

    def _lanes(self) -> _Lanes:
        groups = self._recorder.groups.all() if self._recorder.active else []
        return [(group, lane) for group in groups for lane in set(group.by_device.values())]

    def _tick(self) -> None:
        lanes, main = self._lanes(), threads.main_frame()
        if main is None:  # Python is shutting down
            return
        self._activity.update(main)
        is_blocked = lanes and self._activity.is_blocked_in_cpp(main)
        on_host = self._host.update(
            (self._activity.place, [lane.counter() for _, lane in lanes]) if is_blocked else None
        )
        on_device = self._seconds_without_progress(lanes)
        now, status_requests = monotonic(), self._ring.status_requests
        stalled = [seconds for seconds in (on_host, *on_device) if seconds >= self._stall_seconds]
        is_new = bool(stalled) and now - min(stalled) > self._looked_at
        is_due = bool(stalled) and self._next_look is not None and now >= self._next_look
        if status_requests != self._status_requests:
            self._status_requests, self._status_sent_at = status_requests, now
            self._report_status(main)
        elif is_new or is_due:
            self._report_stall(lanes, main)
        elif now < self._status_sent_at + _VERDICT_SECONDS:
            return  # torch's status may still change, though nothing moves
        elif self._has_reported and now - max(on_host, *on_device) > self._looked_at:
            self._has_reported = False  # everything has moved since
            self._outbox.send({"type": "stall", "calls": []})
        elif now >= self._history_due:
            self._report_native_calls()
            self._history_due = now + max(2, (monotonic() - now) / _HISTORY_SHARE)

    def _report_status(self, main: FrameType) -> None:
        """Answer the supervisor, which asks when something seems wrong."""
        self._report_gpu()
        self._guarded(lambda: self._report_stall(self._lanes(), main))
        exiting: list[threads.Helper] = []
        workers: list[threads.Helper] = []
        with BLIND_SPOTS.guard("see a rank's threads and workers"):
            exiting = threads.threads_holding_up_exit(main)
            if self._recorder.workers and waits_for_helper(main):
                workers = self._recorder.workers.busy_workers(main)
        self._outbox.send(
            {
                "type": "status",
                "site": current_site(main),
                "is_exiting": bool(exiting),
                "helpers": exiting + workers,
            }
        )

    def _seconds_without_progress(self, lanes: _Lanes) -> list[float]:
        """For all devices together, and for each group that has calls queued.

        Torch counts messages and collectives apart but keeps one status for both, so a group
        that seems to have nothing queued may have. The first figure covers that.
        """
        queueing = [(group, lane) for group, lane in lanes if lane.backend.queues]
        status = flight.queue_status(lane for _, lane in queueing)
        issued = [(lane.counter(), group.counted_positions()) for group, lane in queueing]
        seconds = [self._devices.update((status, issued) if queueing else None)]
        for key, (enqueued, started, completed) in status.items():
            still = self._queues[key].update((started, completed))
            if enqueued != completed:
                seconds.append(still)
        return seconds

    def _report_gpu(self) -> None:
        with BLIND_SPOTS.guard("tell which GPU a rank uses"):
            if not self._recorder.captures and (gpu := gpu_in_use(self._recorder.bound_device)):
                self._outbox.send({"type": "gpu", "gpu": gpu})

    def _report_native_calls(self) -> None:
        lanes = [lane for _, lane in self._lanes()]
        if any(lane.has_native_calls or lane.counter() != lane.accounted for lane in lanes):
            self._report_history()

    def _report_history(self) -> list[FlightEntry]:
        """Send how far each backend has come, and the calls that are new since the last time."""
        lanes = self._lanes()
        readable = [
            pair for pair in lanes if not (pair[1].backend.queues and self._recorder.captures)
        ]
        entries = flight.read(readable, self._recorder.rank)
        news: dict[Call, list[tuple[int, int]]] = {}
        for entry in entries:
            call = entry.call
            if entry.created > self._recorder.peer_failed_at:
                continue  # calls after a peer's failure may differ, and are not compared
            if call.comparable and entry.sequence > self._reported_up_to.get(call.channel, 0):
                self._reported_up_to[call.channel] = entry.sequence
                news.setdefault(call, []).append((entry.sequence, entry.position))
        for _, lane in readable:
            lane.has_native_calls = False
        self._outbox.send(
            {
                "type": "history",
                "reached": {lane.channel: lane.reached for _, lane in lanes},
                "calls": [(call.to_json(), numbers) for call, numbers in news.items()],
            }
        )
        return entries

    def _report_stall(self, lanes: _Lanes, main: FrameType) -> None:
        began = monotonic()
        entries = self._report_history()
        pending = [entry for entry in entries if not entry.finished]
        unwaited = {
            place for _, places in list(self._recorder.unwaited.values()) for place in places
        }
        if main.f_code.co_name == "synchronize" and is_torch(main.f_code.co_filename):
            unwaited -= {_place(entry) for entry in pending if entry.call.queued}
        calls = self._stalled_calls(pending, unwaited)
        recorded = {entry.call.channel for entry in entries}
        guesses = [
            _stalled(flight.unknown_call(group, lane), lane.reached, seconds)
            for group, lane in lanes
            if (lane.channel, lane.reached) not in unwaited
            if (seconds := self._unrecorded_wait(lane, recorded))
        ]
        replays = [] if self._recorder.captures else graphs.oldest_unfinished()
        # A graph computes too, so it counts as waiting only if a peer has not launched its own.
        guesses += [_stalled(r.call, r.position, began - r.launched_at) for r in replays]
        is_queued = bool(self._recorder.captures or replays) or any(e.call.queued for e in pending)
        self._outbox.send(
            {
                "type": "stall",
                "site": current_site(main),
                "calls": calls,
                "guesses": guesses,
                "queue_is_empty": bool(entries) and not is_queued,
            }
        )
        self._has_reported, self._looked_at = bool(calls or guesses), monotonic()
        least, most = _LOOK_SECONDS
        pause = min(
            max(least, (self._looked_at - began) / _HISTORY_SHARE), most, self._stall_seconds
        )
        self._next_look = self._looked_at + pause if is_queued else None

    def _stalled_calls(
        self, pending: list[FlightEntry], unwaited: set[tuple[str, int]]
    ) -> list[Message]:
        """The oldest unfinished call of each channel on which the rank waits for any."""
        now, calls = monotonic(), []
        waited_for = {entry.call.channel for entry in pending if _place(entry) not in unwaited}
        # A started call holds up the calls behind it on its stream, whatever their channel.
        is_held_up = any(not entry.started and _place(entry) not in unwaited for entry in pending)
        oldest = {entry.call.channel: entry for entry in reversed(pending)}
        not_waiting_at = {}
        for entry in sorted(oldest.values(), key=lambda entry: entry.created):
            counts = entry.call.channel in waited_for or (is_held_up and not entry.call.is_message)
            if not entry.call.queued:
                if entry.call.channel in waited_for and self._host.seconds:
                    calls.append(_stalled(entry.call, entry.position, self._host.seconds))
                continue
            place = _place(entry)
            not_waiting_at[place] = (
                self._not_waiting_at.get(place, 0.0) if counts and entry.started else now
            )
            seconds = min(
                now - not_waiting_at[place],
                wall_clock() - entry.created,
                self._queues[entry.status_key].seconds,
            )
            if counts or not entry.started:
                calls.append(_stalled(entry.call, entry.position, seconds, started=entry.started))
        self._not_waiting_at = not_waiting_at
        return calls

    def _unrecorded_wait(self, lane: BackendLane, recorded: set[str]) -> float:
        """For how long the rank may have been inside a call that the recorder does not hold."""
        if not lane.backend.queues:
            return 0.0 if flight.is_recorded(lane) else self._host.seconds
        # A first call is recorded only once every rank has helped to make the communicator.
        is_first = lane.reached == 1 and lane.channel not in recorded
        return self._devices.seconds if is_first and not self._recorder.captures else 0.0


def _place(entry: FlightEntry) -> tuple[str, int]:
    return entry.call.channel, entry.position


def _stalled(call: Call, position: int, seconds: float, *, started: bool = True) -> Message:
    return {"call": call.to_json(), "position": position, "seconds": seconds, "started": started}
