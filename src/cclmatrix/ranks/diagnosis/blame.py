"""Find where a failure or a hang began, by following who waits for whom."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from cclmatrix.ranks.diagnosis.finding import Finding, minority, sides
from cclmatrix.ranks.diagnosis.ledger import Visit
from cclmatrix.ranks.diagnosis.state import RankState, WorldState
from cclmatrix.ranks.diagnosis.wording import Names, full_name, short_name, verb
from cclmatrix.ranks.outcome import Kind
from cclmatrix.ranks.processes import signal_name
from cclmatrix.ranks.watch.calls import DESTROY, NEW_GROUP, RENDEZVOUS, SYNCHRONIZE, destroy_channel

_NO_ORDINARY_WAIT_SECONDS = 1.0
# NCCL's words for two ranks on one GPU, and those of nccl2, which takes its GPU from LOCAL_RANK.
_SHARED_GPU_ERROR = re.compile(
    r"invalid usage|ncclInvalidUsage|Duplicate GPU|the same GPU|Expected tensor on cuda:"
)


def own_failures(world: WorldState) -> list[RankState]:
    """The first rank that failed by itself, and those that failed in the same way."""
    failed = [state for state in world.failed() if not world.is_victim(state)]
    return [state for state in failed if _manner(state) == _manner(failed[0])]


def blame_shared_gpu(world: WorldState, names: Names) -> Finding | None:
    """NCCL refuses ranks that share a GPU, and raises the same error on the innocent ones."""
    if not any(s.raised and _SHARED_GPU_ERROR.search(s.raised.traceback) for s in world.ranks):
        return None
    gpus = {state.rank: state.gpu for state in world.ranks if state.gpu}
    shared = [side for side in sides({r: gpu.uuid for r, gpu in gpus.items()}) if len(side) > 1]
    if not shared:
        return None
    sharers = sorted(rank for side in shared for rank in side)
    facts = "; ".join(f"{names(side)} share GPU {gpus[side[0]].number}" for side in shared)
    return Finding(
        kind="shared-gpu",
        culprits=[rank for rank in sharers if not gpus[rank].is_own] or sharers,
        summary=f"{facts}, and NCCL needs a GPU for each rank: choose it by LOCAL_RANK",
    )


def blame_failure(world: WorldState, failed: Sequence[RankState], names: Names) -> Finding:
    culprits = sorted(state.rank for state in failed)
    first = world.ranks[culprits[0]]
    visit = _held_up_by(world, first)
    kind: Kind
    if first.raised:
        kind, what = "exception", f"raised {first.raised.error}"
    elif first.signal:
        kind = "killed"
        what = f"{verb(culprits, 'was', 'were')} killed by {signal_name(first.signal)}"
    else:
        kind, what = "exit", f"exited with status {first.exit_code}"
    consequence = f", which broke {full_name(visit)}" if visit and not first.raised else ""
    summary = f"{names(culprits)} {what}{consequence}"
    return Finding(kind=kind, culprits=culprits, summary=summary, visit=visit)


def _held_up_by(world: WorldState, culprit: RankState) -> Visit | None:
    """The operation in which the most others failed, or wait, for want of this rank."""
    visits = [
        visit
        for state in world.ranks
        for visit in world.occupations(state)
        if state is not culprit and culprit.rank in visit.call.members
    ]
    popularity = Counter(visit.place for visit in visits)
    return max(visits, key=lambda visit: popularity[visit.place], default=None)


def blame_deadline(world: WorldState, deadline: float, now: float, names: Names) -> Finding:
    """Those that the others have waited for, or else all that are still running."""
    prefix = f"deadline of {deadline:g} s passed"
    if waiting := world.overdue(now, min(deadline / 4, _NO_ORDINARY_WAIT_SECONDS)):
        return replace(WaitGraph(world, waiting, names).blame(prefix), kind="deadline")
    running = [state.rank for state in world.ranks if not state.ended]
    summary = f"{prefix}: {names(running)} {verb(running, 'was', 'were')} still running"
    return Finding(kind="deadline", culprits=running, summary=summary)


def _manner(state: RankState) -> object:
    return state.raised.error.partition(":")[0] if state.raised else state.exit_code


class WaitGraph:
    """Every rank that some `sufferers` wait for, directly or through others."""

    def __init__(self, world: WorldState, sufferers: Sequence[RankState], names: Names) -> None:
        self._world = world
        self._names = names
        self._visits: dict[int, Visit] = {}  # what each rank that waits is inside
        self._awaited_in: dict[int, Visit] = {}  # what each rank that is waited for is late to
        self._fewest_absent: dict[int, int] = {}  # how many ranks that call lacks
        self._edges: dict[int, set[int]] = {}
        queue = [state.rank for state in sufferers]
        for rank in queue:
            if rank not in self._edges:
                self._edges[rank] = self._blockers(world.ranks[rank])
                queue += sorted(self._edges[rank] - self._edges.keys())

    @property
    def leads_to_an_exit(self) -> bool:
        return any(self._is_out(self._world.ranks[rank]) for rank in self._edges)

    def blame(self, prefix: str) -> Finding:
        """`prefix` opens the summary of a hang."""
        states = [self._world.ranks[rank] for rank in sorted(self._edges)]
        if stopped := [state.rank for state in states if state.stopped]:
            return self._blame_stopped(stopped, prefix)
        if early_teardown := self._blame_early_teardown():
            return early_teardown
        origins = [s for s in states if s.rank not in self._visits and not self._world.is_victim(s)]
        if exited := [state.rank for state in origins if state.ended or state.has_left]:
            return self._blame_exited(exited)
        if origins:
            return self._blame_late([state.rank for state in origins], prefix)
        knot = self._knot()
        if failed := [s for s in self._world.failed() if not knot or not self._edges[knot[0]]]:
            return blame_failure(self._world, failed, self._names)  # the network, or the library
        return self._blame_knot(knot, prefix)

    def _blockers(self, state: RankState) -> set[int]:
        world = self._world
        if state.ended and not world.is_victim(state):
            return set()
        visits = world.occupations(state)
        blockers: set[int] = set()
        for visit in visits:
            self._visits.setdefault(state.rank, visit)
            parties = [world.ranks[rank] for rank in visit.call.members if rank != state.rank]
            # With everyone there, a party that has stopped or gone since holds up the rest.
            absent = world.absent_from(visit, state) or list(filter(self._is_out, parties))
            for other in absent:
                # A call that lacks more ranks comes later: the others wait for this one first.
                if len(absent) < self._fewest_absent.get(other.rank, len(world.ranks)):
                    self._fewest_absent[other.rank] = len(absent)
                    self._awaited_in[other.rank] = visit
                blockers.add(other.rank)
        if not visits and world.is_victim(state):  # it failed in C++, we know not in what
            behind = [other for other in world.ranks if _is_behind(other, state)]
            blockers = {other.rank for other in behind or filter(self._is_out, world.ranks)}
        return blockers

    def _is_out(self, state: RankState) -> bool:
        return state.stopped or (state.ended and not self._world.is_victim(state))

    def _blame_stopped(self, culprits: list[int], prefix: str) -> Finding:
        visit = self._awaited_in.get(culprits[0]) or self._visits.get(culprits[0])
        summary = f"{prefix}: {self._names(culprits)} {verb(culprits, 'is', 'are')} stopped"
        summary += f" by a signal, and {verb(culprits, 'holds', 'hold')} up "
        summary += full_name(visit) if visit else "the others"
        return Finding(kind="stopped", culprits=culprits, summary=summary, visit=visit)

    def _blame_early_teardown(self) -> Finding | None:
        """The rank that fails in this race is the slow one. The fault is the fast one's."""
        for rank, visit in self._visits.items():
            destroy = destroy_channel(visit.call.channel)
            hasty = [m for m in visit.call.members if destroy in self._world.ranks[m].reached]
            if visit.call.name == NEW_GROUP and hasty:
                summary = (
                    f"{self._names(hasty)} destroyed {visit.call.group} while "
                    f"{self._names([rank])} was still connecting to it; put a barrier first"
                )
                return Finding(kind="teardown", culprits=hasty, summary=summary, visit=visit)
        return None

    def _blame_exited(self, exited: list[int]) -> Finding:
        names, visit = self._names, self._awaited_in.get(exited[0])
        left = "exited with status 0" if self._world.ranks[exited[0]].ended else f"called {DESTROY}"
        if visit is None:
            summary = f"{names(exited)} {left} while others were still communicating"
            return Finding(kind="exit", culprits=exited, summary=summary)
        if visit.call.name == RENDEZVOUS:
            summary = f"{names(exited)} exited without joining: the others are in {RENDEZVOUS}"
            return Finding(kind="never-joined", culprits=exited, summary=summary, visit=visit)
        callers = [rank for rank, each in self._visits.items() if each.place == visit.place]
        if 0 < len(callers) < len(exited) and 2 * len(exited) > len(visit.call.members):
            summary = (
                f"mismatch: {names(callers)} called {full_name(visit)} "
                f"where {names(exited)} had finished"
            )
            return Finding(kind="mismatch", culprits=sorted(callers), summary=summary, visit=visit)
        summary = f"{names(exited)} {left} before {_awaited(visit)}"
        return Finding(kind="exit", culprits=exited, summary=summary, visit=visit)

    def _blame_late(self, culprits: list[int], prefix: str) -> Finding:
        visit = self._awaited_in.get(culprits[0])
        who = f"{prefix}: {self._names(culprits)}"
        if visit is None:
            return Finding(kind="hang", culprits=culprits, summary=f"{who} fell behind the others")
        first = self._world.ranks[culprits[0]]
        if first.is_computing and first.reached.get(visit.call.channel, 0) >= visit.position:
            gpus = verb(culprits, "its GPU has", "their GPUs have")
            summary = (
                f"{who} queued {_awaited(visit)}, but {gpus} "
                "not started it: earlier work is still running there"
            )
            return Finding(kind="hang", culprits=culprits, summary=summary, visit=visit)
        never_joined = visit.call.name == RENDEZVOUS or not first.joined
        return Finding(
            kind="never-joined" if never_joined else "hang",
            culprits=culprits,
            tie=visit.call.is_message and len(visit.call.members) > 2 and len(culprits) > 1,
            summary=f"{who} did not reach {RENDEZVOUS if never_joined else _awaited(visit)}",
            visit=visit,
        )

    def _knot(self) -> list[int]:
        """The ranks that wait only for each other, or for nobody. The rest wait for these."""
        reach = {rank: self._reachable(rank) for rank in self._edges}
        closed = [rank for rank in reach if all(rank in reach[other] for other in reach[rank])]
        return sorted(rank for rank in closed if rank in self._visits)

    def _reachable(self, start: int) -> set[int]:
        found, frontier = {start}, {start}
        while frontier:
            frontier = set().union(*(self._edges[rank] for rank in frontier)) - found
            found |= frontier
        return found

    def _blame_knot(self, knot: list[int], prefix: str) -> Finding:
        names, visits = self._names, self._visits
        places = {rank: visits[rank].place for rank in knot}
        culprits, tie = minority(places)
        usual, *others = sides(places)
        if not others:
            visit = visits[knot[0]]
            summary = (
                f"{prefix}: {names(knot)} {verb(knot, 'is', 'are')} stuck in {full_name(visit)}, "
                "which every party has reached; suspect the backend or the network"
            )
            return Finding(kind="hang", culprits=knot, tie=tie, summary=summary, visit=visit)
        odd = others[0]
        if tie and len(others) == 1:
            for stray, rest in ((usual, odd), (odd, usual)):
                if self._strays_from(visits[stray[0]], visits[rest[0]]):
                    culprits, tie, odd, usual = stray, False, stray, rest
        visit, other = visits[usual[0]], visits[odd[0]]
        odd_name = short_name(other) if other.call.group == visit.call.group else full_name(other)
        summary = (
            f"{prefix}: {names(odd)} {verb(odd, 'waits', 'wait')} in {odd_name} "
            f"while {names(usual)} {verb(usual, 'waits', 'wait')} in {full_name(visit)}"
        )
        return Finding(kind="hang", culprits=culprits, tie=tie, summary=summary, visit=visit)

    def _strays_from(self, lone: Visit, common: Visit) -> bool:
        """Break a tie by the ranks outside it: is `lone` a call that nobody else ever makes?

        Not where they are in a barrier, which is where a rank ends up that skipped its part.
        """
        world = self._world
        at_common = [
            s for s in world.ranks if any(w.visit.place == common.place for w in world.waits(s))
        ]
        lines = [
            {call.site for call in state.calls.values() if call.name == lone.call.name}
            for state in at_common
        ]
        return (
            2 * len(at_common) > len(world.ranks)
            and common.call.name not in ("barrier", SYNCHRONIZE)
            and not any(lone.call.site in sites for sites in lines)
            and (lone.position == 1 or not lone.call.is_message)
        )


def _is_behind(state: RankState, leader: RankState) -> bool:
    return any(
        position < leader.reached.get(channel, 0) for channel, position in state.reached.items()
    )


def _awaited(visit: Visit) -> str:
    """The operation, as the rank that is missing from it would have called it."""
    call = visit.call
    if not call.is_message:
        return full_name(visit)
    if call.name == "send":
        return f"the recv for rank {call.members[0]}'s {full_name(visit)}"
    return f"the send for {full_name(visit)}"
