"""What is known of one rank. All times are the supervisor's, so no two clocks are compared."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cclmatrix.ranks.diagnosis.matching import RankCall
from cclmatrix.ranks.link import Message
from cclmatrix.ranks.watch.calls import Call
from cclmatrix.ranks.watch.failures import RankError
from cclmatrix.ranks.watch.sites import Site
from cclmatrix.ranks.watch.threads import Helper

_RECENT_CALLS = 2048  # more than the Flight Recorder holds


class Wait(NamedTuple):
    op: RankCall
    since: float


class CaughtInTest(NamedTuple):
    test: str
    error: RankError
    is_failure: bool  # and not a skip, or a failure that was expected


class GpuInUse(NamedTuple):
    number: int  # as the rank numbers them
    uuid: str
    is_own: bool  # the index is the rank's LOCAL_RANK


@dataclass(kw_only=True)
class RankState:
    rank: int
    label: str | None = None
    joined: bool = False
    has_left: bool = False  # its last call destroyed the default group
    reached: dict[str, int] = field(default_factory=dict)  # by channel: the last position issued
    inside: dict[int, Wait] = field(default_factory=dict)  # by word; threads may make several
    stalls: list[Wait] = field(default_factory=list)  # in C++, or on the device
    guesses: list[Wait] = field(default_factory=list)  # stalls, if a peer turns out to be behind
    unstarted: list[RankCall] = field(default_factory=list)  # queued behind other work on the GPU
    computed_until: float = -math.inf  # when its GPU was last seen running that other work
    stalled_at: Site | None = None  # where the host was at its latest report
    queue_is_empty: bool = False  # it said so, and has issued nothing since
    gpu: GpuInUse | None = None
    frozen_since: float | None = None  # blocked in C++ with the GIL held
    last_finished: RankCall | None = None
    last_native: RankCall | None = None  # the latest call, if it was issued from C++
    broken_in: RankCall | None = None  # the call that a peer made fail
    joining_at: float = -math.inf  # when it last called init_process_group
    last_step_at: float = -math.inf  # when it last entered or left a call
    still_since: float | None = None  # its main thread has neither moved nor used the CPU
    idle_since: float | None = None  # nor has any other thread used the CPU
    waits_for_helper: bool = False  # its main thread is in a join, a queue or the like
    helpers: list[Helper] = field(default_factory=list)  # threads or workers that hold it up
    is_exiting: bool = False  # its program has ended, and Python waits for those threads
    reuses_store: bool = False  # for a default group, after it has had another there
    memory: int | None = None  # resident bytes
    oom_kills: int | None = None  # on its machine, since the world began
    test_errors: list[CaughtInTest] = field(default_factory=list)
    status_sent: bool = False
    stopped: bool = False
    raised: RankError | None = None
    left_because_of_peer: bool = False
    exit_code: int | None = None
    failed_at: float | None = None
    site: Site | None = None  # where it is now, or where it left
    calls: dict[int, Call] = field(default_factory=dict)  # by number
    native_paths: set[Hashable] = field(default_factory=set)  # the lines of recorded calls
    labels: dict[int, str | None] = field(default_factory=dict)
    issued: dict[str, int] = field(default_factory=dict)  # by channel: how many calls we saw
    issued_up_to: dict[str, int] = field(default_factory=dict)  # and the last one's position
    recent: deque[RankCall] = field(default_factory=lambda: deque(maxlen=_RECENT_CALLS))

    @property
    def is_computing(self) -> bool:
        """Its GPU is running other work, and has not started any of the queued calls."""
        return bool(self.unstarted) and not any(wait.op.call.queued for wait in self.stalls)

    def has_begun(self, op: RankCall) -> bool:
        """Whether it has issued its side of a call, and its GPU has come that far."""
        channel, position = op.call.channel, op.position
        if self.reached.get(channel, 0) < position:
            return False
        for queued in self.unstarted:
            if queued.call.channel == channel and queued.position <= position:
                return False
        for stuck, _ in self.stalls if op.call.queued and not op.call.is_message else ():
            if stuck.call.channel == channel and stuck.position < position:
                return False
        return True

    @property
    def ended(self) -> bool:
        return self.exit_code is not None

    @property
    def signal(self) -> int | None:
        return -self.exit_code if self.exit_code and self.exit_code < 0 else None

    @property
    def now_at(self) -> Site | None:
        """The rank's own report has the names of classes, which a dumped stack lacks."""
        if self.site and not self.site.is_line_of(self.stalled_at):
            return self.site
        return self.stalled_at if not self.ended else self.site

    def python_call(self, op: RankCall) -> RankCall | None:
        """The call as Python issued it, if it did: that says more than the Flight Recorder."""
        key = op.call.channel, op.position
        return next((o for o in reversed(self.recent) if (o.call.channel, o.position) == key), None)

    def note_stalls(self, message: Message, host: Site | None, now: float) -> None:
        def stalled(reported: Message) -> RankCall:
            call = Call.from_json(reported["call"])
            if not (call.site or call.queued or call.thread):
                call = replace(call, site=host)
            op = RankCall(call, reported["position"], self.label)
            return self.python_call(op) or op

        def waits(reported: Iterable[Message], before: list[Wait]) -> list[Wait]:
            known = {wait.op.place: wait.since for wait in before}
            found = [(stalled(each), now - each["seconds"]) for each in reported]
            return [Wait(op, known.get(op.place, since)) for op, since in found]

        if self.is_computing:
            self.computed_until = now
        calls = message["calls"]
        self.stalled_at, self.queue_is_empty = host, message.get("queue_is_empty", False)
        self.stalls = waits([each for each in calls if each["started"]], self.stalls)
        self.guesses = waits(message.get("guesses", ()), self.guesses)
        self.unstarted = [stalled(each) for each in calls if not each["started"]]

    def counted(self, wait: Wait) -> Wait | None:
        """The wait, from when the timeout runs for it. None while the rank does other work.

        A queued call waits from when its GPU starts it, and so does a host that is blocked on it.
        A side thread waits only while the rest of the rank makes no progress.
        """
        op, since = wait
        if op.call.thread and not self.ended:
            if self.still_since is None and not op.call.queued:  # CUDA spins while it waits
                return None
            since = max(since, self.last_step_at, self.still_since or since)
        return Wait(op, since if self.is_on_device(op) else max(since, self.computed_until))

    def is_on_device(self, op: RankCall) -> bool:
        return op.call.queued and any(op is wait.op for wait in (*self.stalls, *self.guesses))
