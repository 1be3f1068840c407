"""What ranks find, and how their findings become one result for each case."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from cclmatrix.ranks.outcome import Diagnosis
from cclmatrix.smoke.cases import Case

Status = Literal["passed", "failed", "unsupported", "known_fault", "not_run"]
STATUSES: tuple[Status, ...] = ("passed", "failed", "unsupported", "known_fault", "not_run")


@dataclass(frozen=True, kw_only=True)
class Fault:
    """What one rank found wrong in one case."""

    kind: Literal["values", "guard", "order", "error"]
    message: str
    wrong: int | None = None  # how many elements
    first: int | None = None  # the index of the first


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One rank's word on a case that did not simply pass."""

    status: Status
    reason: str | None = None  # from the tables of limits
    fault: Fault | None = None

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Finding:
        return cls(**{**fields, "fault": fields["fault"] and Fault(**fields["fault"])})


@dataclass(frozen=True, kw_only=True)
class CaseResult:
    case: Case
    status: Status
    seconds: float = 0.0
    reason: str | None = None
    faults: Mapping[int, Fault] = field(default_factory=dict)  # by rank


def count_by_status(results: Sequence[CaseResult]) -> dict[Status, int]:
    counts = Counter(result.status for result in results)
    return {status: counts[status] for status in STATUSES}


class Tally:
    """Gathers the ranks' events. A case has a result only once every rank has spoken."""

    def __init__(self, cases: Sequence[Case], ranks: int) -> None:
        self.cases = cases
        self.finished: list[CaseResult] = []
        self._ranks = ranks
        self._heard: Counter[int] = Counter()
        self._seconds: defaultdict[int, float] = defaultdict(float)
        self._findings: defaultdict[int, dict[int, Finding]] = defaultdict(dict)

    def add(self, rank: int, event: Sequence[Any]) -> CaseResult | None:
        """Take one event of `run.main`, and return the result that it completes, if any."""
        index, seconds, finding = event
        self._heard[index] += 1
        self._seconds[index] = max(self._seconds[index], seconds)
        if finding:
            self._findings[index][rank] = Finding.from_json(finding)
        if self._heard[index] < self._ranks:
            return None
        self.finished.append(self._result(index))
        return self.finished[-1]

    def results(self, diagnosis: Diagnosis | None) -> list[CaseResult]:
        """One for every case. The case in which the world ended has failed."""
        results = list(self.finished)
        if diagnosis and diagnosis.kind != "interrupted" and len(results) < len(self.cases):
            cut_short = self._result(len(results))
            if self._heard[len(results)] or diagnosis.label == cut_short.case.id:
                results.append(
                    CaseResult(
                        case=cut_short.case,
                        status="failed",
                        reason=diagnosis.summary,
                        faults=cut_short.faults,
                    )
                )
        unstarted = self.cases[len(results) :]
        return results + [CaseResult(case=case, status="not_run") for case in unstarted]

    def _result(self, index: int) -> CaseResult:
        findings = dict(sorted(self._findings[index].items()))
        worst = min(
            findings.values(),
            key=lambda finding: STATUSES.index(finding.status),
            default=Finding(status="passed"),
        )
        return CaseResult(
            case=self.cases[index],
            status=worst.status,
            seconds=self._seconds[index],
            reason=worst.reason,
            faults={rank: finding.fault for rank, finding in findings.items() if finding.fault},
        )
