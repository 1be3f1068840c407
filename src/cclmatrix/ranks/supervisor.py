"""Follow one world until its ranks end, or until there is a diagnosis."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from cclmatrix.ranks.diagnosis import blame, mismatch
from cclmatrix.ranks.diagnosis.causes import warnings_about
from cclmatrix.ranks.diagnosis.explain import describe_idle_world, explain
from cclmatrix.ranks.diagnosis.rank_state import RankState
from cclmatrix.ranks.diagnosis.state import WorldState
from cclmatrix.ranks.diagnosis.verdict import Verdict
from cclmatrix.ranks.diagnosis.wording import RankNames, verb
from cclmatrix.ranks.link import Message
from cclmatrix.ranks.local import LocalRanks, Report
from cclmatrix.ranks.nodes.cluster import Cluster
from cclmatrix.ranks.outcome import Diagnosis, Outcome
from cclmatrix.ranks.processes import signal_name
from cclmatrix.ranks.spec import Limits, Setup

OnEvent = Callable[[int, Any], None]

_TICK_SECONDS = 0.025
_SETTLE_SECONDS = 0.25  # for the reports of one event to come in
_ORIGIN_SECONDS = 1.0  # for the culprit to fail, if its peers' errors arrived first
_STATUS_SECONDS = 1.2
_QUIET_SECONDS = 1.0  # once something is wrong, a node that has been silent for this long is lost
_LATE_RANK_SECONDS = 5.0
_STACK_SECONDS = 0.7
_OWN_EXIT_SECONDS = 2.0  # for the atexit handlers of a rank that raised


class Supervisor:
    def __init__(
        self,
        local: LocalRanks,
        cluster: Cluster,
        limits: Limits,
        *,
        signals: Sequence[int],
        on_event: OnEvent | None,
    ) -> None:
        self.world = WorldState(cluster.size, own_timeouts_win=not limits.timeout_given)
        self._local = local
        self._cluster = cluster
        self._limits = limits
        self._deadline = limits.started + limits.deadline if limits.deadline else float("inf")
        self._signals = signals
        self._on_event = on_event
        self._names = RankNames(cluster.nodes)
        self._interrupted_by: int | None = None
        self._awaited_stacks: set[int] | None = None  # once there is a verdict
        self._has_described_idleness = False
        self._ending: Message | None = None  # from the leader

    def run(self) -> Diagnosis | None:
        while True:
            self._step()
            if self._ending:
                fields = self._ending["diagnosis"]
                return Diagnosis.from_json(fields) if fields else None
            if not self._cluster.leads:
                continue
            verdict = self._investigate() if self._is_in_trouble() else None
            if verdict or all(state.ended for state in self.world.ranks):
                diagnosis = self._explain(verdict) if verdict else None
                self._cluster.tell_all(
                    {"type": "end", "diagnosis": diagnosis and asdict(diagnosis)}
                )
                return diagnosis
            self._describe_if_idle()

    def outcome(self, setup: Setup, diagnosis: Diagnosis | None, logs: Path) -> Outcome:
        world, cluster, limits = self.world, self._cluster, self._limits
        return Outcome(
            setup=setup,
            nodes=cluster.nodes,
            diagnosis=diagnosis,
            seconds=time.monotonic() - limits.started,
            logs=logs,
            results=dict(sorted(world.results.items())),
            backends_used=tuple(world.backends),
            operations=world.operations,
            blind_spots=tuple(world.blind_spots.values()),
            warnings=warnings_about(world, self._names),
            reports_here=cluster.leads,
        )

    def _step(self) -> None:
        self._local.wait(_TICK_SECONDS)
        if self._signals and self._interrupted_by is None:
            self._interrupted_by = self._signals[0]
            self._cluster.tell_coordinators({"type": "interrupted", "signal": self._signals[0]})
        if reports := self._local.poll():
            self._cluster.tell_coordinators({"type": "reports", "reports": reports})
            self._apply(reports)
        for message in self._cluster.exchange(max(self._limits.timeout, _QUIET_SECONDS)):
            self._handle(message)

    def _step_until(self, is_done: Callable[[], object], seconds: float) -> None:
        until = time.monotonic() + seconds
        while not is_done() and time.monotonic() < until:
            self._step()

    def _apply(self, reports: list[Report]) -> None:
        now = time.monotonic()
        for rank, message in reports:
            if message["type"] == "event":
                if self._on_event:
                    self._on_event(rank, message["value"])
            elif self._awaited_stacks is None:
                self.world.apply(rank, message, now)
            elif message["type"] == "stack":  # any other change after the verdict is our own doing
                self.world.apply(rank, message, now)
                self._awaited_stacks.discard(rank)

    def _handle(self, message: Message) -> None:
        match message["type"]:
            case "reports":
                self._apply(message["reports"])
            case "status-request":
                self._local.request_status()
            case "stacks":
                self._local.collect_stacks()
            case "interrupted":
                self._interrupted_by = self._interrupted_by or message["signal"]
            case "end":
                self._ending = message

    def _command(self, kind: str) -> None:
        self._cluster.tell_all({"type": kind})
        self._handle({"type": kind})

    def _describe_if_idle(self) -> None:
        """A wait that we cannot see, on a store or a lock say, may be a hang and may be healthy."""
        world, timeout, now = self.world, self._limits.timeout, time.monotonic()
        if self._has_described_idleness or world.idle_seconds(now) < timeout:
            return
        if not world.overdue(now + timeout, timeout):  # or a diagnosis is on its way
            self._has_described_idleness = True
            self._collect_status()
            print(describe_idle_world(world, self._cluster.nodes, timeout), file=sys.stderr)

    def _is_in_trouble(self) -> bool:
        now = time.monotonic()
        return bool(
            self._must_end()
            or mismatch.first_mismatch(self.world)
            or self.world.failed()
            or self.world.overdue(now, self._limits.timeout)
        )

    def _must_end(self) -> bool:
        return bool(self._interrupted_by or self._cluster.lost or time.monotonic() > self._deadline)

    def _investigate(self) -> Verdict | None:
        """Collect the ranks' status, then decide. None if the problem has gone away meanwhile."""
        world, began = self.world, time.monotonic()
        self._step_until(lambda: all(state.ended for state in world.ranks), _SETTLE_SECONDS)
        self._collect_status()
        if world.failed():
            self._step_until(self._has_an_origin, began + _ORIGIN_SECONDS - time.monotonic())
        seconds = min(self._limits.timeout, _LATE_RANK_SECONDS)
        self._step_until(self._majority_is_known, began + seconds - time.monotonic())
        self._step_until(self._origins_have_exited, _OWN_EXIT_SECONDS)
        return self._judge()

    def _collect_status(self) -> None:
        """Have each rank say how far its backends have come, and what it is stuck in."""
        for state in self.world.ranks:
            state.status_sent = False
        self._command("status-request")
        self._step_until(
            lambda: all(
                state.status_sent or state.ended or state.stopped or state.frozen_since
                for state in self._reachable_ranks()
            ),
            _STATUS_SECONDS,
        )

    def _reachable_ranks(self) -> list[RankState]:
        unreachable = self._cluster.unreachable_ranks
        return [state for state in self.world.ranks if state.rank not in unreachable]

    def _has_an_origin(self) -> bool:
        world = self.world
        return bool(
            self._must_end()
            or blame.own_failures(world)
            or mismatch.first_mismatch(world)
            or all(state.ended for state in world.ranks)
            or blame.WaitGraph(world, world.failed(), self._names).leads_to_an_exit
        )

    def _origins_have_exited(self) -> bool:
        return self._must_end() or all(state.ended for state in blame.own_failures(self.world))

    def _majority_is_known(self) -> bool:
        matching = mismatch.first_mismatch(self.world)
        if matching is None or self._must_end():
            return True
        return mismatch.is_decided(matching, mismatch.late_ranks(self.world, matching))

    def _judge(self) -> Verdict | None:
        world, names, cluster, limits = self.world, self._names, self._cluster, self._limits
        if self._interrupted_by:
            summary = f"interrupted by {signal_name(self._interrupted_by)}"
            return Verdict(kind="interrupted", culprits=[], summary=summary)
        if matching := mismatch.first_mismatch(world):
            return mismatch.blame_mismatch(matching, names)
        if not self._is_in_trouble():
            return None
        cluster.lost |= cluster.silent_for(_QUIET_SECONDS)
        if lost := cluster.ranks_of(cluster.lost):
            summary = (
                f"lost contact with {names(lost)}: "
                f"{verb(list(cluster.lost), 'that node', 'those nodes')} or the link is down"
            )
            return Verdict(kind="lost-node", culprits=lost, summary=summary)
        now = time.monotonic()
        overdue = world.overdue(now, limits.timeout)
        if shared := blame.blame_shared_gpu(world, names):
            return shared
        if restart := blame.blame_restart(world, names, is_overdue=bool(overdue)):
            return restart
        if failed := blame.own_failures(world):
            return blame.blame_failure(world, failed, names)
        if overdue:
            return self._blame_hang(overdue)
        if victims := world.failed():
            return blame.WaitGraph(world, victims, names).blame("hang until torch gave up")
        if now > self._deadline and not all(state.ended for state in world.ranks):
            return blame.blame_deadline(world, limits.deadline or 0, now, names)
        return None

    def _blame_hang(self, overdue: list[RankState]) -> Verdict:
        world, timeout = self.world, self._limits.timeout
        ops = [wait.op for state in overdue for wait in world.waits(state)]
        seconds = min((world.timeout_for(op, timeout) for op in ops), default=timeout)
        verdict = blame.WaitGraph(world, overdue, self._names).blame(f"hang after {seconds:g} s")
        own = max((op.call.timeout or 0 for op in ops), default=0)
        if own <= timeout or not self._limits.timeout_given:
            return verdict
        note = f"--timeout {timeout:g} overruled the script's own timeout of {own:g} s"
        return replace(verdict, notes=(note,))

    def _explain(self, verdict: Verdict) -> Diagnosis:
        self._awaited_stacks = awaited = {state.rank for state in self._reachable_ranks()}
        until = time.monotonic() + _STACK_SECONDS
        self._command("stacks")
        self._step()
        self._step_until(lambda: not awaited, until - time.monotonic())
        return explain(verdict, self.world, self._cluster.nodes, self._cluster.unreachable_ranks)
