"""Supervise one world that appeared below the command, on a thread of its own."""

from __future__ import annotations

import math
import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cclmatrix.backends import BACKENDS
from cclmatrix.errors import CclmatrixError
from cclmatrix.ranks import processes
from cclmatrix.ranks.attach import nodes
from cclmatrix.ranks.attach.init_call import InitCall
from cclmatrix.ranks.attach.members import AttachedRanks
from cclmatrix.ranks.attach.process import AttachedProcess
from cclmatrix.ranks.diagnosis import blame
from cclmatrix.ranks.diagnosis.mismatch import blame_versions
from cclmatrix.ranks.diagnosis.verdict import Verdict
from cclmatrix.ranks.diagnosis.wording import RankNames
from cclmatrix.ranks.link import Message
from cclmatrix.ranks.local import Report
from cclmatrix.ranks.membership import blame_absent_tasks
from cclmatrix.ranks.nodes.cluster import Cluster
from cclmatrix.ranks.nodes.placement import Placement
from cclmatrix.ranks.nodes.rendezvous import Incomplete
from cclmatrix.ranks.outcome import Diagnosis, Outcome
from cclmatrix.ranks.spec import Environment, Limits, Setup
from cclmatrix.ranks.supervisor import Supervisor

_TERMINATE_SECONDS = 0.5  # between SIGTERM and SIGKILL
_MEETING_SECONDS = 5.0  # for the other watchers to answer, once their ranks are known to be there
_ELSEWHERE_SECONDS = 2.0  # for a rank that its peers have met to show up here
_STARTUP_SECONDS = 60.0  # beyond the timeout, for a rank that is still importing
_CPU_SAMPLE_SECONDS = 1.0
_IDLE_CPU_SECONDS = 0.025  # in one sample
_LONG_WAIT_SECONDS = 10.0  # in a world that its launcher ends, a longer wait is taken for a hang
_HOW_TO_WATCH_NODES = (
    "On several machines, run `cclmatrix watch` on each: around torchrun, or under srun."
)


@dataclass(frozen=True, kw_only=True)
class WatchedWorld:
    outcome: Outcome
    rendezvous: str
    test: str | None  # the pytest test that started it

    @property
    def title(self) -> str:
        name = self.outcome.logs.name.replace("-", " ")
        return f"{name} ({self.test})" if self.test else name


class _CannotSee(Exception):
    """We cannot see some ranks, so any verdict could be wrong."""


class AttachedWorld:
    def __init__(
        self,
        join: Message,
        placement: Placement | None,
        limits: Limits,
        logs: Path,
        *,
        signals: Sequence[int],
        list_processes: Callable[[], list[AttachedProcess]],
        on_result: Callable[[WatchedWorld], None],
    ) -> None:
        self.call = InitCall(**join["call"])
        self.placement = placement
        self.ranks = AttachedRanks(logs, list_processes)
        self.taken: dict[int, AttachedProcess] = {}  # by rank; for the watcher's thread
        self.launcher_is_ending = threading.Event()
        self.is_judged = threading.Event()
        self.result: WatchedWorld | None = None
        self.thread = threading.Thread(target=self._run, daemon=True)
        self._environment = Environment.from_json(join["software"])
        self._test = join["env"].get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0] or None
        self._limits = limits
        self._logs = logs
        self._signals = signals
        self._on_result = on_result
        self._started = time.monotonic()
        self._supervisor: _AttachedSupervisor | None = None
        self._cluster: Cluster | None = None
        self._early: list[Report] = []  # read while the watchers were meeting

    def _run(self) -> None:
        try:
            try:
                outcome = self._supervise()
            except _CannotSee as reason:
                outcome = replace(self._outcome(None), blind_spots=(str(reason),))
            except Exception as error:  # a fault of ours must not stop the user's program
                reason_text = f"The watch failed with {type(error).__name__}: {error}."
                outcome = replace(self._outcome(None), blind_spots=(reason_text,))
            self.result = WatchedWorld(
                outcome=outcome, rendezvous=self.call.rendezvous, test=self._test
            )
            self._on_result(self.result)
            # A launcher that is ending its ranks gives them the time that the user chose.
            is_ending = self.launcher_is_ending.is_set() or self._signals
            self.is_judged.set()
            if outcome.diagnosis and outcome.diagnosis.kind != "interrupted" and not is_ending:
                self.ranks.end_with_descendants(_TERMINATE_SECONDS)
        finally:
            self.is_judged.set()
            self.ranks.close()
            if self._cluster:
                self._cluster.close()

    def _supervise(self) -> Outcome:
        setup = self._setup(self.call.backend or "gloo")
        if self.placement is None:
            self._cluster = Cluster.of_one(setup)
        else:
            try:
                self._cluster = self._meet(self.placement, setup)
            except Incomplete as incomplete:
                share, seconds = self.placement.local_tasks, self._limits.timeout
                diagnosis = blame_absent_tasks(incomplete.absent, share, self.placement, seconds)
                return replace(self._outcome(diagnosis), reports_here=incomplete.reports_here)
            if self._cluster is None:
                return self._outcome(None)
        self.ranks.expected = self._cluster.own.ranks
        self._supervisor = _AttachedSupervisor(
            self.ranks, self._cluster, self._limits, self._signals, self.launcher_is_ending
        )
        return self._outcome(self._supervisor.run_after(self._early))

    def _meet(self, placement: Placement, setup: Setup) -> Cluster | None:
        """None if the ranks were ended first."""
        meeting = nodes.meet(placement, setup, self._limits.timeout)
        give_up_at = math.inf
        while not meeting.done():
            self.ranks.wait(0.02)
            self._early += self.ranks.poll()
            if give_up_at == math.inf and _have_met_peers(self._early):
                give_up_at = time.monotonic() + _MEETING_SECONDS
            if time.monotonic() > give_up_at:
                raise _CannotSee(
                    f"The watch cannot reach the other machines of a world of {self.call.size} "
                    f"ranks at {placement.address}:{placement.port}. {_HOW_TO_WATCH_NODES}"
                )
            is_over = self.launcher_is_ending.is_set() or self._signals
            if (is_over and give_up_at == math.inf) or self._limits.is_past_deadline:
                return None
        try:
            return meeting.result()
        except Incomplete:
            raise
        except CclmatrixError as error:
            raise _CannotSee(f"The watch cannot meet the other machines: {error}") from None

    def _setup(self, torch_backend: str) -> Setup:
        toolkit = self._environment.toolkit or ""
        candidates = [each for each in BACKENDS.values() if each.torch_name == torch_backend]
        known = next(
            (b for b in candidates if not b.vendor or toolkit.startswith(b.vendor.toolkit_title)),
            None,
        )
        return Setup(
            backend=known.name if known else torch_backend,
            torch_backend=torch_backend,
            device=known.device if known else "unknown",
            ranks=self.call.size,
            reason="the program's own choice",
            environment=self._environment,
        )

    def _outcome(self, diagnosis: Diagnosis | None) -> Outcome:
        supervisor, cluster = self._supervisor, self._cluster
        used = [*(supervisor.world.backends if supervisor else ())]
        # With both, as in "cpu:gloo,cuda:nccl", the GPU's backend is the one to name.
        setup = self._setup(min(used, key="gloo".__eq__, default=self.call.backend or "unknown"))
        if diagnosis and diagnosis.kind == "interrupted" and not self._signals:
            diagnosis = None  # its launcher ended it, and nothing was wrong
        seconds = time.monotonic() - self._started
        if not (supervisor and cluster):
            return Outcome(
                setup=setup, nodes=(), diagnosis=diagnosis, seconds=seconds, logs=self._logs
            )
        outcome = supervisor.outcome(setup, diagnosis, self._logs)
        versions = blame_versions(cluster.nodes)
        warnings = (*outcome.warnings, *([versions.summary] if versions else []))
        return replace(outcome, seconds=seconds, warnings=warnings)


def _have_met_peers(reports: list[Report]) -> bool:
    """Gloo connects to every peer in `init_process_group`. NCCL may wait until the first call."""
    calls = Counter(rank for rank, message in reports if message["type"] == "call")
    return max(calls.values(), default=0) > 2 or any(
        message["type"] == "joined" and "gloo" in message["backend"] for _, message in reports
    )


class _AttachedSupervisor(Supervisor):
    """Supervises a world whose launcher may also end its ranks."""

    def __init__(
        self,
        ranks: AttachedRanks,
        cluster: Cluster,
        limits: Limits,
        signals: Sequence[int],
        launcher_is_ending: threading.Event,
    ) -> None:
        super().__init__(ranks, cluster, limits, signals=signals, on_event=None)
        self._attached = ranks
        self._launcher_is_ending = launcher_is_ending
        self._is_ending = False  # here or on another machine
        self._complete_since: float | None = None
        self._startup_ends = time.monotonic() + limits.timeout + _STARTUP_SECONDS

    def run_after(self, reports: list[Report]) -> Diagnosis | None:
        self._cluster.tell_coordinators({"type": "reports", "reports": reports})
        self._apply(reports)
        return self.run()

    def _step(self) -> None:
        super()._step()
        if self._launcher_is_ending.is_set() and not self._is_ending:
            self._is_ending = True
            self._cluster.tell_coordinators({"type": "launcher-ending"})
        for state in self.world.ranks:
            # After its last group is gone, a rank's exit status is left to the launcher.
            if state.has_left and not state.raised and not state.signal:
                state.failed_at = None
        self._check_all_are_here()

    def _handle(self, message: Message) -> None:
        self._is_ending |= message["type"] == "launcher-ending"
        super()._handle(message)

    def _check_all_are_here(self) -> None:
        """Ranks that communicate have all their peers, even if we have not heard of some."""
        if not (missing := self._attached.missing):
            return
        communicates = "gloo" in self.world.backends or any(
            position > 1 for state in self.world.ranks for position in state.reached.values()
        )
        if communicates:
            self._complete_since = self._complete_since or time.monotonic()
            have_ended = all(self.world.ranks[rank].ended for rank in self._attached.members)
            if have_ended or time.monotonic() > self._complete_since + _ELSEWHERE_SECONDS:
                raise _CannotSee(
                    f"The watch cannot see {RankNames(())(missing)} of a world of "
                    f"{len(self.world.ranks)}, and so did not watch it. {_HOW_TO_WATCH_NODES}"
                )

    def _others_are_starting(self) -> bool:
        """Whether a process that may become a rank is busy. Imports take long on a full machine."""
        joined = [each.process for each in self._attached.members.values() if each.has_joined]
        family = {
            pid for parent in {p.parent for p in joined} for pid in processes.descendants(parent)
        }
        others = family - {os.getpid(), *(each.pid for each in joined)}
        if not others or time.monotonic() > self._startup_ends:
            return False
        before = sum(map(processes.cpu_seconds, others))
        self._step_until(self._must_end, _CPU_SAMPLE_SECONDS)
        has_joined = all(state.joined for state in self.world.ranks)
        return (
            has_joined or abs(sum(map(processes.cpu_seconds, others)) - before) > _IDLE_CPU_SECONDS
        )

    def _is_in_trouble(self) -> bool:
        return self._is_ending or super()._is_in_trouble()

    def _judge(self) -> Verdict | None:
        verdict, world = super()._judge(), self.world
        is_late = verdict and verdict.kind == "never-joined" and not world.failed()
        if is_late and not self._is_ending and self._others_are_starting():
            return None
        if verdict and verdict.kind == "exit" and not verdict.op:
            codes = {state.exit_code for state in world.ranks}
            if len(codes) == 1:  # no rank stands out, as when a test fails on all of them
                return None
        if verdict or not self._is_ending:
            return verdict
        if waiting := world.overdue(time.monotonic(), _LONG_WAIT_SECONDS):
            graph = blame.WaitGraph(world, waiting, self._names)
            return graph.blame("hang until the launcher ended the ranks")
        return Verdict(kind="interrupted", culprits=[], summary=f"ended by {signal.SIGTERM.name}")
