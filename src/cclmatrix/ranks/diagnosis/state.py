"""What is known of every rank. All times are the supervisor's, so no two clocks are compared."""

from __future__ import annotations

import math
import signal
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from cclmatrix.ranks.diagnosis.matching import CallMatcher, Operation
from cclmatrix.ranks.link import Message
from cclmatrix.ranks.watch import journal
from cclmatrix.ranks.watch.calls import DEFAULT_GROUP, DESTROY, SYNCHRONIZE, Call, Site

OPAQUE = "opaque"  # the channel of a wait that the rank cannot describe
_RECENT_CALLS = 2048  # more than the Flight Recorder holds


class Wait(NamedTuple):
    op: Operation
    since: float


@dataclass(frozen=True, kw_only=True)
class RankError:
    error: str
    traceback: str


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
    unstarted: list[Operation] = field(default_factory=list)  # queued behind other work on the GPU
    computed_until: float = -math.inf  # when its GPU was last known to be at such other work
    stalled_at: Site | None = None  # where the host was at the latest report of stalls
    queue_is_empty: bool = False  # it said so, and has issued nothing since
    gpu: GpuInUse | None = None
    frozen_since: float | None = None  # blocked in C++ with the GIL held
    last_finished: Operation | None = None
    last_native: Operation | None = None  # the latest call, if it was issued from C++
    broken_in: Operation | None = None  # the call that a peer made fail
    status_sent: bool = False
    stopped: bool = False
    raised: RankError | None = None
    left_because_of_peer: bool = False
    exit_code: int | None = None
    failed_at: float | None = None
    site: Site | None = None  # where it is now, or where it left
    calls: dict[int, Call] = field(default_factory=dict)  # by number
    labels: dict[int, str | None] = field(default_factory=dict)
    issued: dict[str, int] = field(default_factory=dict)  # by channel: how many calls we saw
    issued_up_to: dict[str, int] = field(default_factory=dict)  # and the last one's position
    recent: deque[Operation] = field(default_factory=lambda: deque(maxlen=_RECENT_CALLS))

    @property
    def is_computing(self) -> bool:
        """Its GPU is at other work, and has yet to start any of the calls that are queued."""
        return bool(self.unstarted) and not any(wait.op.call.queued for wait in self.stalls)

    def has_begun(self, op: Operation) -> bool:
        """Whether it has issued its side of a call, and its GPU has come that far."""
        channel, position = op.call.channel, op.position
        behind = [
            *(each.position for each in self.unstarted if each.call.channel == channel),
            *(
                wait.op.position + 1
                for wait in self.stalls
                if wait.op.call.channel == channel and wait.op.call.queued
                if not op.call.is_message  # those of one batch start together
            ),
        ]
        return position < min([self.reached.get(channel, 0) + 1, *behind])

    @property
    def ended(self) -> bool:
        return self.exit_code is not None

    @property
    def signal(self) -> int | None:
        return -self.exit_code if self.exit_code and self.exit_code < 0 else None


class WorldState:
    def __init__(self, size: int) -> None:
        self.ranks = [RankState(rank=rank) for rank in range(size)]
        self.matcher = CallMatcher()
        self.native_matcher = (
            CallMatcher()
        )  # from the Flight Recorder, which knows less of each call
        self.results: dict[int, Any] = {}
        self.backends: dict[str, None] = {}  # in the order of first use
        self.operations = 0
        self.blind_spots: dict[str, str] = {}  # by the part of the watch: the first report of it

    def apply(self, rank: int, message: Message, now: float) -> None:
        state = self.ranks[rank]
        site = Site(*message["site"]) if message.get("site") else None
        match message["type"]:
            case "journal":
                self._replay(state, message["words"], now)
            case "call":
                state.calls[message["number"]] = Call.from_json(message["call"])
            case "label":
                state.labels[message["number"]] = message["text"]
            case "joined":
                state.joined = True
                for part in message["backend"].split(","):  # "cpu:gloo,cuda:nccl"
                    self.backends[part.rpartition(":")[2]] = None
            case "blind":
                self.blind_spots.setdefault(message["part"], message["text"])
            case "result":
                self.results[rank] = message["value"]
            case "history":
                self._add_history(state, message)
            case "stall":
                _note_stalls(state, message, site, now)
            case "gpu":
                state.gpu = GpuInUse(**message["gpu"])
            case "frozen":
                state.frozen_since = now - message["seconds"] if message["seconds"] else None
            case "status_sent":
                state.status_sent = True
            case "stopped":
                state.stopped = message["stopped"]
            case "stack":
                state.site = state.site or site
            case "leaving":
                state.site, state.left_because_of_peer = site, message["by_peer"]
            case "raised":
                state.raised = RankError(error=message["error"], traceback=message["traceback"])
                state.site, state.left_because_of_peer = site, message["by_peer"]
                state.failed_at = now
            case "exit":
                state.exit_code = message["code"]
                if state.exit_code and state.failed_at is None:
                    state.failed_at = now

    def waits(self, state: RankState) -> list[Wait]:
        """What a rank waits for now, or was waiting for when it died; the oldest first.

        A queued call waits from when its GPU starts it, and so does a host that is blocked on it.
        """
        if state.is_computing:
            return []
        on_device = [wait for wait in state.stalls if wait.op.call.queued]
        on_device.sort(key=lambda wait: not self.absent_from(wait.op, state))  # within a batch
        waits = [Wait(v, max(since, state.computed_until)) for v, since in state.inside.values()]
        waits += [wait for wait in state.stalls if not wait.op.call.queued]
        waits += [guess for guess in state.guesses if self.absent_from(guess.op, state)]
        if not (waits or on_device) and state.frozen_since is not None and self._half_are_frozen():
            everyone = tuple(range(len(self.ranks)))
            call = Call(name="a call into C++", channel=OPAQUE, members=everyone, group="")
            waits = [Wait(Operation(call, 0), state.frozen_since)]
        return on_device + sorted(waits, key=lambda wait: wait.since)

    def current_calls(self, state: RankState) -> list[Operation]:
        """The call that a peer made fail, whatever came after it; or else the calls waited for."""
        broken_in = state.broken_in or (state.last_native if state.left_because_of_peer else None)
        return [broken_in] if broken_in else [wait.op for wait in self.waits(state)]

    def overdue(self, now: float, timeout: float) -> list[RankState]:
        gone = any(state.ended for state in self.ranks)
        return [
            state
            for state in self.ranks
            if not state.ended
            and any(
                now - wait.since >= timeout or (gone and self._can_never_finish(wait.op, state))
                for wait in self.waits(state)
            )
        ]

    def _can_never_finish(self, op: Operation, caller: RankState) -> bool:
        """Only our own wait is given up early: a script may expect one of torch's to fail."""
        return op.call.name == SYNCHRONIZE and any(
            other.ended for other in self.absent_from(op, caller)
        )

    def absent_from(self, op: Operation, caller: RankState) -> list[RankState]:
        """The other parties that have not begun their side of a call."""
        others = [self.ranks[rank] for rank in op.call.members if rank != caller.rank]
        if op.call.channel == OPAQUE:
            return [other for other in others if other.frozen_since is None]
        return [other for other in others if not other.has_begun(op)]

    def failed(self) -> list[RankState]:
        failed = [state for state in self.ranks if state.failed_at is not None]
        return sorted(failed, key=lambda state: (state.failed_at, state.signal is None))

    def is_victim(self, state: RankState) -> bool:
        """Whether a peer, and not the rank itself, is why it failed."""
        if state.signal == signal.SIGABRT and not state.raised:  # as NCCL's watchdog does
            waits = self.waits(state)
            if any(self.absent_from(wait.op, state) for wait in waits):
                return True
        elif state.signal and not state.raised:
            return False
        return state.left_because_of_peer or state.broken_in is not None

    def _half_are_frozen(self) -> bool:
        """One rank that holds the GIL and does nothing may have some other reason."""
        return 2 * sum(state.frozen_since is not None for state in self.ranks) >= len(self.ranks)

    def _replay(self, state: RankState, words: list[int], now: float) -> None:
        for word in words:
            step, subject = word & journal.STEP_MASK, word >> journal.STEP_BITS
            if step == journal.LABELLED:
                state.label = state.labels.pop(subject, None)
                continue
            if step in (journal.ENTERED, journal.WAITING):
                call = state.calls[subject & journal.NUMBER_MASK]
                op = Operation(call, subject >> journal.NUMBER_BITS, state.label)
                state.inside[subject] = Wait(op, now)
                if step == journal.ENTERED:
                    self._issue(state, op)
            elif left := state.inside.pop(subject, None):
                if step == journal.FINISHED and left.op.call.name != DESTROY:  # no peer needed
                    state.last_finished, state.broken_in = left.op, None
                elif step == journal.BROKEN:
                    state.broken_in = state.broken_in or left.op
                elif step == journal.WITHDRAWN:
                    self._withdraw(state, left.op)

    def _issue(self, state: RankState, op: Operation) -> None:
        channel = op.call.channel
        self.operations += 1
        state.recent.append(op)
        state.queue_is_empty = False
        state.has_left = op.call.name == DESTROY and op.call.group == DEFAULT_GROUP
        state.issued_up_to[channel] = op.position
        state.reached[channel] = op.position
        count = state.issued[channel] = state.issued.get(channel, 0) + 1
        # Calls are matched only if the backend's count and ours both agree: C++ can put
        # either out of step. What a rank calls after a peer has failed it proves nothing.
        if op.call.comparable and state.broken_in is None:
            self.matcher.enter((channel, count, op.position), state.rank, op)

    def _withdraw(self, state: RankState, op: Operation) -> None:
        channel = op.call.channel
        self.operations -= 1
        self.matcher.withdraw((channel, state.issued[channel], op.position), state.rank)
        state.issued[channel] -= 1
        state.reached[channel] = op.position - 1

    def _add_history(self, state: RankState, message: Message) -> None:
        for channel, position in message["reached"].items():
            state.reached[channel] = max(position, state.reached.get(channel, 0))
        if state.broken_in is not None:
            return
        calls = [(Call.from_json(fields), numbers) for fields, numbers in message["calls"]]
        entries = [(seq, position, call) for call, numbers in calls for seq, position in numbers]
        for sequence, position, call in sorted(entries, key=lambda entry: entry[0]):
            op = Operation(call, position)
            self.native_matcher.enter((call.channel, sequence), state.rank, op)
            is_native = position > state.issued_up_to.get(call.channel, 0)
            state.last_native = op if is_native else None


def _note_stalls(state: RankState, message: Message, host: Site | None, now: float) -> None:
    def waits(reported: Iterable[Message], before: list[Wait]) -> list[Wait]:
        known = {wait.op.place: wait.since for wait in before}
        found = [(_stalled_op(state, each, host), now - each["seconds"]) for each in reported]
        return [Wait(op, known.get(op.place, since)) for op, since in found]

    if state.is_computing:
        state.computed_until = now
    calls = message["calls"]
    state.stalled_at, state.queue_is_empty = host, message.get("queue_is_empty", False)
    state.stalls = waits([each for each in calls if each["started"]], state.stalls)
    state.guesses = waits(message.get("guesses", ()), state.guesses)
    state.unstarted = [_stalled_op(state, each, host) for each in calls if not each["started"]]


def _stalled_op(state: RankState, reported: Message, host: Site | None) -> Operation:
    """The call as Python issued it, if it did: that says more than the Flight Recorder."""
    call, position = Call.from_json(reported["call"]), reported["position"]
    for op in reversed(state.recent):
        if (op.call.channel, op.position) == (call.channel, position):
            return op
    return Operation(call if call.site or call.queued else replace(call, site=host), position)
