"""Find where a failure or a hang began, by following who waits for whom."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from cclmatrix.ranks.diagnosis.matching import RankCall
from cclmatrix.ranks.diagnosis.rank_state import RankState
from cclmatrix.ranks.diagnosis.state import WorldState
from cclmatrix.ranks.diagnosis.verdict import Verdict, minority, sides
from cclmatrix.ranks.diagnosis.wording import RankNames, full_name, short_name, verb
from cclmatrix.ranks.outcome import Kind
from cclmatrix.ranks.processes import signal_name
from cclmatrix.ranks.watch.calls import DESTROY, NEW_GROUP, RENDEZVOUS, SYNCHRONIZE, destroy_channel

_LONG_WAIT_SECONDS = 1.0  # at the deadline, a longer wait shows who holds up the run
# The errors for two ranks on one GPU: NCCL's, and that of nccl2, which picks the GPU by LOCAL_RANK.
_SHARED_GPU_ERROR = re.compile(
    r"invalid usage|ncclInvalidUsage|Duplicate GPU|the same GPU|Expected tensor on cuda:"
)
_CONNECT_ERROR = re.compile(r"[Gg]loo|Connection (refused|closed|reset)")


def own_failures(world: WorldState) -> list[RankState]:
    """The first rank that failed by itself, and those that failed in the same way."""
    failed = [state for state in world.failed() if not world.is_victim(state)]
    return [state for state in failed if _kind_of_failure(state) == _kind_of_failure(failed[0])]


def blame_shared_gpu(world: WorldState, names: RankNames) -> Verdict | None:
    """NCCL refuses ranks that share a GPU, but raises the same error on all other ranks."""
    if not any(s.raised and _SHARED_GPU_ERROR.search(s.raised.traceback) for s in world.ranks):
        return None
    gpus = {state.rank: state.gpu for state in world.ranks if state.gpu}
    shared = [side for side in sides({r: gpu.uuid for r, gpu in gpus.items()}) if len(side) > 1]
    if not shared:
        return None
    sharers = sorted(rank for side in shared for rank in side)
    facts = "; ".join(f"{names(side)} share GPU {gpus[side[0]].number}" for side in shared)
    return Verdict(
        kind="shared-gpu",
        culprits=[rank for rank in sharers if not gpus[rank].is_own] or sharers,
        summary=f"{facts}, and NCCL needs a GPU for each rank: choose it by LOCAL_RANK",
    )


def blame_restart(world: WorldState, names: RankNames, *, is_overdue: bool) -> Verdict | None:
    """A second default group on one store finds the first one's addresses there.

    A rank that starts it before a peer has, connects to that peer's old address. It then fails,
    or leaves the others waiting for connections that never come.
    """
    has_only_victims = world.failed() and not own_failures(world)
    for state in world.ranks if is_overdue or has_only_victims else world.failed():
        op = state.broken_in or next(
            iter(world.current_calls(state) or reversed(state.recent)), None
        )
        if not (op and op.call.name == RENDEZVOUS and state.reuses_store):
            continue
        absent = [other.rank for other in world.absent_from(op, state)]
        if state.raised:
            if RENDEZVOUS not in state.raised.traceback or not _CONNECT_ERROR.search(
                state.raised.error
            ):
                continue
        elif absent or not world.current_calls(state):
            continue
        arrivals = {rank: world.ranks[rank].joining_at for rank in op.call.members}
        halfway = (min(arrivals.values()) + max(arrivals.values())) / 2
        late = absent or [rank for rank, arrival in arrivals.items() if arrival >= halfway]
        if any(
            world.ranks[rank].ended and not world.is_victim(world.ranks[rank]) for rank in absent
        ):
            continue  # it will never come, which is the fault
        summary = (
            f"{names(late)} had not started the new world when others connected to "
            f"{verb(late, 'its address', 'their addresses')} from the old one; "
            f"give each {RENDEZVOUS} its own PrefixStore or port"
        )
        return Verdict(kind="teardown", culprits=late, summary=summary, op=op)
    return None


def blame_failure(world: WorldState, failed: Sequence[RankState], names: RankNames) -> Verdict:
    culprits = sorted(state.rank for state in failed)
    first = world.ranks[culprits[0]]
    op = _call_broken_by(world, first)
    kind: Kind
    if first.raised:
        kind, what = "exception", f"raised {first.raised.error}"
    elif first.signal:
        kind = "killed"
        what = f"{verb(culprits, 'was', 'were')} killed by {signal_name(first.signal)}"
    else:
        kind, what = "exit", f"exited with status {first.exit_code}"
    consequence = f", which broke {full_name(op)}" if op and not first.raised else ""
    summary = f"{names(culprits)} {what}{consequence}"
    return Verdict(kind=kind, culprits=culprits, summary=summary, op=op)


def _call_broken_by(world: WorldState, culprit: RankState) -> RankCall | None:
    """The operation in which the most others failed, or wait, because of this rank."""
    ops = [
        op
        for state in world.ranks
        for op in world.current_calls(state)
        if state is not culprit and culprit.rank in op.call.members
    ]
    popularity = Counter(op.place for op in ops)
    return max(ops, key=lambda op: popularity[op.place], default=None)


def blame_deadline(world: WorldState, deadline: float, now: float, names: RankNames) -> Verdict:
    """Those that the others have waited for, or else all that are still running."""
    prefix = f"deadline of {deadline:g} s passed"
    if waiting := world.overdue(now, min(deadline / 4, _LONG_WAIT_SECONDS), exactly=True):
        return replace(WaitGraph(world, waiting, names).blame(prefix), kind="deadline")
    running = [state.rank for state in world.ranks if not state.ended]
    summary = f"{prefix}: {names(running)} {verb(running, 'was', 'were')} still running"
    return Verdict(kind="deadline", culprits=running, summary=summary)


def _kind_of_failure(state: RankState) -> object:
    return state.raised.type_name if state.raised else state.exit_code


class WaitGraph:
    """Every rank that the `waiting` ranks wait for, directly or through others."""

    def __init__(self, world: WorldState, waiting: Sequence[RankState], names: RankNames) -> None:
        self._world = world
        self._names = names
        self._ops: dict[int, RankCall] = {}  # what each rank that waits is inside
        self._awaited_in: dict[int, RankCall] = {}  # what each rank that is waited for is late to
        self._fewest_absent: dict[int, int] = {}  # how many ranks that call lacks
        self._edges: dict[int, set[int]] = {}
        # Side threads alone are followed only where no main thread waits for anything.
        queue = [state.rank for state in waiting if world.current_calls(state) or state.failed_at]
        self._by_side_thread = set() if queue else {state.rank for state in waiting}
        queue += sorted(self._by_side_thread)
        for rank in queue:
            if rank not in self._edges:
                self._edges[rank] = self._blockers(world.ranks[rank])
                queue += sorted(self._edges[rank] - self._edges.keys())

    @property
    def leads_to_an_exit(self) -> bool:
        return any(self._is_stopped_or_gone(self._world.ranks[rank]) for rank in self._edges)

    def blame(self, prefix: str) -> Verdict:
        """`prefix` opens the summary of a hang."""
        states = [self._world.ranks[rank] for rank in sorted(self._edges)]
        if stopped := [state.rank for state in states if state.stopped]:
            return self._blame_stopped(stopped, prefix)
        if early_teardown := self._blame_early_teardown():
            return early_teardown
        origins = [s for s in states if s.rank not in self._ops and not self._world.is_victim(s)]
        if exited := [state.rank for state in origins if state.ended or state.has_left]:
            return self._blame_exited(exited)
        if origins:
            return self._blame_late([state.rank for state in origins], prefix)
        deadlock = self._deadlock()
        if failed := [
            s for s in self._world.failed() if not deadlock or not self._edges[deadlock[0]]
        ]:
            return blame_failure(self._world, failed, self._names)  # the network, or the library
        return self._blame_deadlock(deadlock, prefix)

    def _blockers(self, state: RankState) -> set[int]:
        world = self._world
        if state.ended and not world.is_victim(state):
            return set()
        ops = world.current_calls(state, any_thread=state.rank in self._by_side_thread)
        blockers: set[int] = set()
        for op in ops:
            self._ops.setdefault(state.rank, op)
            peers = [world.ranks[rank] for rank in op.call.members if rank != state.rank]
            # If every peer has arrived, the call waits for one that has since stopped or exited.
            absent = world.absent_from(op, state) or list(filter(self._is_stopped_or_gone, peers))
            for other in absent:
                # A call that lacks more ranks comes later: the others wait for this one first.
                if len(absent) < self._fewest_absent.get(other.rank, len(world.ranks)):
                    self._fewest_absent[other.rank] = len(absent)
                    self._awaited_in[other.rank] = op
                blockers.add(other.rank)
        if not ops and world.is_victim(state):  # it failed in C++, in a call that we do not know
            behind = [other for other in world.ranks if _is_behind(other, state)]
            blockers = {
                other.rank for other in behind or filter(self._is_stopped_or_gone, world.ranks)
            }
        return blockers

    def _is_stopped_or_gone(self, state: RankState) -> bool:
        return state.stopped or (state.ended and not self._world.is_victim(state))

    def _blame_stopped(self, culprits: list[int], prefix: str) -> Verdict:
        op = self._awaited_in.get(culprits[0]) or self._ops.get(culprits[0])
        summary = f"{prefix}: {self._names(culprits)} {verb(culprits, 'is', 'are')} stopped"
        summary += f" by a signal, and {verb(culprits, 'holds', 'hold')} up "
        summary += full_name(op) if op else "the others"
        return Verdict(kind="stopped", culprits=culprits, summary=summary, op=op)

    def _blame_early_teardown(self) -> Verdict | None:
        """The rank that fails in this race is the slow one. The fault is the fast one's."""
        for rank, op in self._ops.items():
            destroy = destroy_channel(op.call.channel)
            early = [m for m in op.call.members if destroy in self._world.ranks[m].reached]
            if op.call.name == NEW_GROUP and early:
                summary = (
                    f"{self._names(early)} destroyed {op.call.group} while "
                    f"{self._names([rank])} was still connecting to it; put a barrier first"
                )
                return Verdict(kind="teardown", culprits=early, summary=summary, op=op)
        return None

    def _blame_exited(self, exited: list[int]) -> Verdict:
        names, op = self._names, self._awaited_in.get(exited[0])
        left = "exited with status 0" if self._world.ranks[exited[0]].ended else f"called {DESTROY}"
        if op is None:
            summary = f"{names(exited)} {left} while others were still communicating"
            return Verdict(kind="exit", culprits=exited, summary=summary)
        if op.call.name == RENDEZVOUS:
            summary = f"{names(exited)} exited without joining: the others are in {RENDEZVOUS}"
            return Verdict(kind="never-joined", culprits=exited, summary=summary, op=op)
        callers = [rank for rank, each in self._ops.items() if each.place == op.place]
        if 0 < len(callers) < len(exited) and 2 * len(exited) > len(op.call.members):
            summary = (
                f"mismatch: {names(callers)} called {full_name(op)} "
                f"where {names(exited)} had finished"
            )
            return Verdict(kind="mismatch", culprits=sorted(callers), summary=summary, op=op)
        summary = f"{names(exited)} {left} before {_awaited(op)}"
        return Verdict(kind="exit", culprits=exited, summary=summary, op=op)

    def _blame_late(self, culprits: list[int], prefix: str) -> Verdict:
        op = self._awaited_in.get(culprits[0])
        who = f"{prefix}: {self._names(culprits)}"
        if op is None:
            return Verdict(kind="hang", culprits=culprits, summary=f"{who} fell behind the others")
        first = self._world.ranks[culprits[0]]
        if first.is_computing and first.reached.get(op.call.channel, 0) >= op.position:
            gpus = verb(culprits, "its GPU has", "their GPUs have")
            summary = (
                f"{who} queued {_awaited(op)}, but {gpus} "
                "not started it: earlier work is still running there"
            )
            return Verdict(kind="hang", culprits=culprits, summary=summary, op=op)
        never_joined = op.call.name == RENDEZVOUS or not first.joined
        return Verdict(
            kind="never-joined" if never_joined else "hang",
            culprits=culprits,
            tie=op.call.is_message and len(op.call.members) > 2 and len(culprits) > 1,
            summary=f"{who} did not reach {RENDEZVOUS if never_joined else _awaited(op)}",
            op=op,
        )

    def _deadlock(self) -> list[int]:
        """The ranks that wait only for each other, or for nobody. The rest wait for these."""
        reach = {rank: self._reachable(rank) for rank in self._edges}
        closed = [rank for rank in reach if all(rank in reach[other] for other in reach[rank])]
        return sorted(rank for rank in closed if rank in self._ops)

    def _reachable(self, start: int) -> set[int]:
        found, frontier = {start}, {start}
        while frontier:
            frontier = set().union(*(self._edges[rank] for rank in frontier)) - found
            found |= frontier
        return found

    def _blame_deadlock(self, deadlock: list[int], prefix: str) -> Verdict:
        names, ops = self._names, self._ops
        places = {rank: ops[rank].place for rank in deadlock}
        culprits, tie = minority(places)
        usual, *others = sides(places)
        if not others:
            op = ops[deadlock[0]]
            summary = (
                f"{prefix}: {names(deadlock)} {verb(deadlock, 'is', 'are')} stuck in "
                f"{full_name(op)}, which all its ranks have reached; "
                "suspect the backend or the network"
            )
            return Verdict(kind="hang", culprits=deadlock, tie=tie, summary=summary, op=op)
        odd = others[0]
        if tie and len(others) == 1:
            for stray, rest in ((usual, odd), (odd, usual)):
                if self._is_stray_call(ops[stray[0]], ops[rest[0]]):
                    culprits, tie, odd, usual = stray, False, stray, rest
        if tie:  # in a pipeline each rank waits for another message, but most at the same line
            same_line, *rest_by_line = sides({rank: ops[rank].call.path for rank in deadlock})
            if rest_by_line and 2 * len(same_line) > len(deadlock):
                culprits, tie = sorted(set(deadlock) - set(same_line)), False
                odd = [rank for rank in culprits if places[rank] == places[culprits[0]]]
                waiter = min(same_line, key=lambda rank: odd[0] not in self._edges[rank])
                usual = [rank for rank in same_line if places[rank] == places[waiter]]
        op, other = ops[usual[0]], ops[odd[0]]
        odd_name = short_name(other) if other.call.group == op.call.group else full_name(other)
        summary = (
            f"{prefix}: {names(odd)} {verb(odd, 'waits', 'wait')} in {odd_name} "
            f"while {names(usual)} {verb(usual, 'waits', 'wait')} in {full_name(op)}"
        )
        return Verdict(kind="hang", culprits=culprits, tie=tie, summary=summary, op=op)

    def _is_stray_call(self, lone: RankCall, common: RankCall) -> bool:
        """Break a tie by the ranks outside it: is `lone` a call that nobody else ever makes?

        Never if the others are in a barrier, because a rank that skipped a call ends up there.
        """
        world = self._world
        at_common = [
            s for s in world.ranks if any(w.op.place == common.place for w in world.waits(s))
        ]
        lines = [
            {call.path[:1] for call in state.calls.values() if call.name == lone.call.name}
            for state in at_common
        ]
        return (
            2 * len(at_common) > len(world.ranks)
            and common.call.name not in ("barrier", SYNCHRONIZE)
            and not any(lone.call.path[:1] in sites for sites in lines)
            and (lone.position == 1 or not lone.call.is_message)
        )


def _is_behind(state: RankState, leader: RankState) -> bool:
    return any(
        position < leader.reached.get(channel, 0) for channel, position in state.reached.items()
    )


def _awaited(op: RankCall) -> str:
    """The operation, as the rank that is missing from it would have called it."""
    call = op.call
    if not call.is_message:
        return full_name(op)
    if call.name == "send":
        return f"the recv for rank {call.members[0]}'s {full_name(op)}"
    return f"the send for {full_name(op)}"
