"""What is known of a world: each rank's reports replayed, and who waits for what."""

from __future__ import annotations

import signal
from typing import Any

from cclmatrix.ranks.diagnosis.matching import CallMatcher, MatchingCalls, RankCall
from cclmatrix.ranks.diagnosis.rank_state import CaughtInTest, GpuInUse, RankState, Wait
from cclmatrix.ranks.link import Message
from cclmatrix.ranks.watch import journal
from cclmatrix.ranks.watch.calls import DEFAULT_GROUP, DESTROY, RENDEZVOUS, SYNCHRONIZE, Call
from cclmatrix.ranks.watch.failures import RankError
from cclmatrix.ranks.watch.sites import Site
from cclmatrix.ranks.watch.threads import Helper

OPAQUE = "opaque"  # the channel of a wait that the rank cannot describe


class WorldState:
    def __init__(self, size: int, *, own_timeouts_win: bool = False) -> None:
        self._own_timeouts_win = own_timeouts_win
        self.ranks = [RankState(rank=rank) for rank in range(size)]
        self.matcher = CallMatcher()
        # For calls from the Flight Recorder, which knows less of each.
        self.native_matcher = CallMatcher()
        self._new_groups: dict[str, MatchingCalls] = {}  # by the world and torch's name
        self.warnings: dict[str, None] = {}  # from the ranks, each once
        self.results: dict[int, Any] = {}
        self.backends: dict[str, None] = {}  # in the order of first use
        self.operations = 0
        self.blind_spots: dict[str, str] = {}  # by the part of the watch: the first report of it

    def apply(self, rank: int, message: Message, now: float) -> None:
        state = self.ranks[rank]
        site = Site.from_json(message["site"]) if message.get("site") else None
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
                state.note_stalls(message, site, now)
            case "gpu":
                state.gpu = GpuInUse(**message["gpu"])
            case "frozen":
                state.frozen_since = now - message["seconds"] if message["seconds"] else None
            case "new-group":
                self._add_new_group(state, Call.from_json(message["call"]))
            case "warning":
                self.warnings[message["text"]] = None
            case "activity":
                still, idle = message["still_seconds"], message["idle_seconds"]
                state.still_since, state.idle_since = still and now - still, idle and now - idle
                state.waits_for_helper = message["waits_for_helper"]
            case "memory":
                state.memory = message["bytes"]
            case "restarting":
                state.reuses_store = True
            case "test-error":
                error = RankError.from_json(message["error"])
                state.test_errors.append(
                    CaughtInTest(message["test"], error, message["is_failure"])
                )
            case "status":
                state.status_sent, state.stalled_at = True, site
                state.is_exiting = message.get("is_exiting", False)
                state.helpers = [
                    Helper(title, place and Site.from_json(place))
                    for title, place in message.get("helpers", ())
                ]
            case "stopped":
                state.stopped = message["stopped"]
            case "stack":
                state.site, state.oom_kills = state.site or site, message["oom_kills"]
            case "leaving":
                state.site, state.left_because_of_peer = site, message["by_peer"]
            case "raised":
                state.raised = RankError(message["error"], message["traceback"], site)
                state.site, state.left_because_of_peer = site, message["by_peer"]
                state.failed_at = now
            case "exit":
                state.exit_code = message["code"]
                if state.exit_code and state.failed_at is None:
                    state.failed_at = now

    def waits(self, state: RankState) -> list[Wait]:
        """What a rank waits for now, or was waiting for when it died.

        The main thread's come first; of those, the calls on a GPU, and then the oldest.
        """
        found = [guess for guess in state.guesses if self.absent_from(guess.op, state)]
        if not state.is_computing:
            found += [*state.inside.values(), *state.stalls]
        elif not (found := [guess for guess in found if guess.op.call.queued]):
            return []
        if not found and state.frozen_since is not None and self._half_are_frozen():
            everyone = tuple(range(len(self.ranks)))
            call = Call(name="a call into C++", channel=OPAQUE, members=everyone, group="")
            found = [Wait(RankCall(call, 0), state.frozen_since)]

        def order(wait: Wait) -> tuple[bool, bool, bool, float]:
            is_on_device = state.is_on_device(wait.op)
            is_only_in_a_batch = is_on_device and not self.absent_from(wait.op, state)
            since = 0 if is_on_device else wait.since
            return bool(wait.op.call.thread), not is_on_device, is_only_in_a_batch, since

        return list(filter(None, map(state.counted, sorted(found, key=order))))

    def current_calls(self, state: RankState, *, any_thread: bool = False) -> list[RankCall]:
        """The call that a peer made fail, whatever came after it; or else the calls waited for.

        A side thread's call holds up the rank only if the main thread waits for a thread.
        """
        broken_in = state.broken_in or (state.last_native if state.left_because_of_peer else None)
        ops = [broken_in] if broken_in else [wait.op for wait in self.waits(state)]
        if broken_in or any_thread or state.waits_for_helper:
            return ops
        return [op for op in ops if not op.call.thread]

    def timeout_for(self, op: RankCall, timeout: float) -> float:
        """A shorter timeout of the script's own is left to torch: the script may catch it."""
        return max(timeout, op.call.timeout or 0) if self._own_timeouts_win else timeout

    def overdue(self, now: float, timeout: float, *, exactly: bool = False) -> list[RankState]:
        """The ranks that have waited too long. `exactly` disregards the script's own timeouts."""
        gone = any(state.ended for state in self.ranks)
        return [
            state
            for state in self.ranks
            if not state.ended
            and any(
                now - wait.since >= (timeout if exactly else self.timeout_for(wait.op, timeout))
                or (gone and self._can_never_finish(wait.op, state))
                for wait in self.waits(state)
            )
        ]

    def idle_seconds(self, now: float) -> float:
        """For how long no rank has moved or used the CPU."""
        since = [s.frozen_since or s.idle_since or now for s in self.ranks if not s.ended]
        return now - max(since, default=now)

    def _can_never_finish(self, op: RankCall, caller: RankState) -> bool:
        """Only our own wait is given up early: a script may expect one of torch's to fail."""
        return op.call.name == SYNCHRONIZE and any(
            other.ended for other in self.absent_from(op, caller)
        )

    def absent_from(self, op: RankCall, caller: RankState) -> list[RankState]:
        """The peers that have not begun their side of a call."""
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
        state.last_step_at = now
        for word in words:
            step, subject = word & journal.STEP_MASK, word >> journal.STEP_BITS
            if step == journal.LABELLED:
                state.label = state.labels.pop(subject, None)
                continue
            if step in (journal.ENTERED, journal.WAITING):
                call = state.calls[subject & journal.NUMBER_MASK]
                op = RankCall(call, subject >> journal.NUMBER_BITS, state.label)
                state.inside[subject] = Wait(op, now)
                if step == journal.ENTERED:
                    self._issue(state, op)
                    if call.name == RENDEZVOUS:
                        state.joining_at = now
            elif left := state.inside.pop(subject, None):
                if step == journal.FINISHED and left.op.call.name != DESTROY:  # no peer needed
                    state.last_finished, state.broken_in = left.op, None
                elif step == journal.BROKEN:
                    state.broken_in = state.broken_in or left.op
                elif step == journal.WITHDRAWN:
                    self._withdraw(state, left.op)

    def _issue(self, state: RankState, op: RankCall) -> None:
        channel = op.call.channel
        self.operations += 1
        state.recent.append(op)
        state.queue_is_empty = False
        state.has_left = op.call.name == DESTROY and op.call.group == DEFAULT_GROUP
        state.issued_up_to[channel] = op.position
        state.reached[channel] = op.position
        count = state.issued[channel] = state.issued.get(channel, 0) + 1
        # Calls are matched only if the backend's count and ours both agree: C++ can put
        # either out of step. Calls after a peer's failure are not compared.
        if op.call.comparable and state.broken_in is None:
            self.matcher.enter((channel, count, op.position), state.rank, op)

    def _withdraw(self, state: RankState, op: RankCall) -> None:
        channel = op.call.channel
        self.operations -= 1
        self.matcher.withdraw((channel, state.issued[channel], op.position), state.rank)
        state.issued[channel] -= 1
        state.reached[channel] = op.position - 1

    def _add_history(self, state: RankState, message: Message) -> None:
        for channel, position in message["reached"].items():
            state.reached[channel] = max(position, state.reached.get(channel, 0))
        calls = [(Call.from_json(fields), numbers) for fields, numbers in message["calls"]]
        state.native_paths.update(call.path for call, _ in calls)
        entries = [(seq, position, call) for call, numbers in calls for seq, position in numbers]
        for sequence, position, call in sorted(entries, key=lambda entry: entry[0]):
            op = RankCall(call, position, state.label)
            self.native_matcher.enter((call.channel, sequence), state.rank, op)
            is_native = position > state.issued_up_to.get(call.channel, 0)
            state.last_native = op if is_native else None

    def _add_new_group(self, state: RankState, call: Call) -> None:
        """Torch numbers groups by counting calls, so different lists can get one name."""
        calls = self._new_groups.setdefault(call.channel, {})
        conflicts = any(
            _groups_collide(state.rank, call, rank, op.call) for rank, op in calls.items()
        )
        calls[state.rank] = RankCall(call, 0, state.label)
        if conflicts:
            self.matcher.mismatches[call.channel] = calls
        elif len(calls) == len(call.members) and call.channel not in self.matcher.mismatches:
            del self._new_groups[call.channel]


def _groups_collide(rank: int, call: Call, other_rank: int, other_call: Call) -> bool:
    """A rank that is outside its list, or alone in it, connects to nobody, and does no harm."""
    ours, theirs = call.ranks or (), other_call.ranks or ()
    we_connect, they_connect = (
        rank in ours and len(ours) > 1,
        other_rank in theirs and len(theirs) > 1,
    )
    return ours != theirs and (
        (we_connect and (they_connect or other_rank in ours)) or (they_connect and rank in theirs)
    )
