"""Many ranks' reports of one test, merged into the one that pytest shows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pytest

from cclmatrix.ranks.diagnosis.wording import RankNames
from cclmatrix.ranks.outcome import Diagnosis

# What a rank causes by leaving a test early. Only a failure also explains a mismatch.
_CAUSED_BY_LEAVING = ("exit", "hang")


def names_in_file(item: pytest.Item) -> list[str]:
    """What identifies a test in any process. Plugins rewrite node ids."""
    return [node.name for node in nodes_in_file(item)]


def nodes_in_file(item: pytest.Item) -> list[Any]:
    chain = item.listchain()
    file = max(index for index, node in enumerate(chain) if isinstance(node, pytest.File))
    return chain[file + 1 :]


@dataclass(frozen=True, kw_only=True)
class RankReport:
    rank: int
    report: pytest.TestReport
    raised: bool  # false for a pass, a strict XPASS included

    @property
    def has_failed(self) -> bool:
        return self.raised and self.report.failed

    @property
    def severity(self) -> int:
        if not self.raised:
            return 0
        return 3 if self.report.failed else 2 if hasattr(self.report, "wasxfail") else 1

    @property
    def message(self) -> str:
        crash = getattr(self.report.longrepr, "reprcrash", None)
        return str(crash.message if crash else self.report.longrepr)


class MergedReports:
    def __init__(self, size: int) -> None:
        self._size = size
        self._reports: list[RankReport] = []  # in arrival order, so causes come first
        self._world_failure: str | None = None
        self.cut_off: str | None = None  # a warning, if a skip kept other ranks from finishing

    def add(self, report: RankReport) -> None:
        # A rank's subtests report before it does. Its report replaces all but their failures.
        self._reports = [
            earlier
            for earlier in self._reports
            if earlier.report.failed
            or (earlier.rank, earlier.report.when) != (report.rank, report.report.when)
        ] + [report]

    def conclude(self, diagnosis: Diagnosis | None) -> None:
        """Keep the diagnosis, unless it only says that a rank left after reporting why."""
        left_early = {each.rank for each in self._reports if each.raised}
        failed = {each.rank for each in self._reports if each.has_failed}
        finished = {each.rank for each in self._reports if each.report.when == "teardown"}
        if not diagnosis:
            if exited := set(range(self._size)) - finished:
                self._world_failure = (
                    f"{RankNames(())(exited)} exited with status 0 during the test"
                )
        elif diagnosis.kind in (*_CAUSED_BY_LEAVING, "mismatch") and failed & {*diagnosis.culprits}:
            pass
        elif diagnosis.kind in _CAUSED_BY_LEAVING and set() < {*diagnosis.culprits} <= left_early:
            if waiting := set(range(self._size)) - finished - left_early:
                self.cut_off = (
                    f"{RankNames(())(waiting)} did not finish the test, because "
                    f"{RankNames(())(diagnosis.culprits)} left it early with a skip or an xfail"
                )
        else:
            self._world_failure = "\n".join(filter(None, [diagnosis.text, diagnosis.traceback]))
        # One rank's skip during setup would otherwise end the test before a worse call phase.
        calls = [each.severity for each in self._reports if each.report.when == "call"]
        worst_call = max(calls, default=0)
        self._reports = [each for each in self._reports if not 0 < each.severity < worst_call]

    @property
    def unexplained(self) -> str | None:
        """How the world ended, when no rank has a failure of its own to show."""
        failed = any(each.has_failed for each in self._reports)
        return None if failed else self._world_failure

    @property
    def ends_in_setup(self) -> bool:
        stopped = any(each.raised and each.report.when == "setup" for each in self._reports)
        return stopped and not self.unexplained

    def apply_to(self, report: pytest.TestReport) -> None:
        """Give the pytest process's report of a phase the outcome that the ranks had in it."""
        in_phase = [each for each in self._reports if each.report.when == report.when]
        if not in_phase or self.unexplained:
            return
        worst = max(in_phase, key=lambda each: each.severity)
        same_error = [each for each in in_phase if each.message == worst.message]
        shown = min(same_error, key=lambda each: each.rank)
        report.outcome, report.longrepr = shown.report.outcome, shown.report.longrepr
        vars(report).pop("wasxfail", None)
        if hasattr(shown.report, "wasxfail"):
            report.wasxfail = shown.report.wasxfail
        if isinstance(report.longrepr, list):
            file, line, reason = report.longrepr  # a skip's, through JSON
            report.longrepr = (file, line, f"{reason} ({self.cut_off})" if self.cut_off else reason)
        report.user_properties += shown.report.user_properties
        report.sections += shown.report.sections
        if shown.has_failed:
            self._name_the_ranks(report, same_error, in_phase)

    def _name_the_ranks(
        self,
        report: pytest.TestReport,
        same_error: list[RankReport],
        in_phase: list[RankReport],
    ) -> None:
        ranks = RankNames(())({each.rank for each in same_error})
        notes = [f"{ranks} of {self._size} failed as above"]
        notes += [
            f"rank {each.rank} also failed: " + each.message.partition("\n")[0]
            for each in sorted(in_phase, key=lambda each: each.rank)
            if each.has_failed and each not in same_error
        ]
        if self._world_failure:
            notes.append(self._world_failure)
        if crash := getattr(report.longrepr, "reprcrash", None):
            crash.message = f"{ranks}: {crash.message}"
            report.longrepr.addsection("ranks", "\n".join(notes))  # type: ignore[union-attr]
        else:
            report.longrepr = "\n".join([str(report.longrepr), *notes])
