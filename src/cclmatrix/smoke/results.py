"""What each rank reports for a case, and how those reports become one result."""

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
class RankResult:
    """One rank's result for a case that did not pass."""

    status: Status
    reason: str | None = None  # from the tables of limits
    fault: Fault | None = None

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> RankResult:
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


class ResultCollector:
    """A case has a result only once every rank has reported it."""

    def __init__(self, cases: Sequence[Case], ranks: int) -> None:
        self.cases = cases
        self.finished: list[CaseResult] = []
        self._ranks = ranks
        self._reported: Counter[int] = Counter()
        self._seconds: defaultdict[int, float] = defaultdict(float)
        self._rank_results: defaultdict[int, dict[int, RankResult]] = defaultdict(dict)

    def add(self, rank: int, event: Sequence[Any]) -> CaseResult | None:
        """Take one event of `suite.main`, and return the result that it completes, if any."""
        index, seconds, result = event
        self._reported[index] += 1
        self._seconds[index] = max(self._seconds[index], seconds)
        if result:
            self._rank_results[index][rank] = RankResult.from_json(result)
        if self._reported[index] < self._ranks:
            return None
        self.finished.append(self._result(index))
        return self.finished[-1]

    def results(self, diagnosis: Diagnosis | None) -> list[CaseResult]:
        """A result for every case. The case that was running when the world ended has failed."""
        results = list(self.finished)
        if diagnosis and diagnosis.kind != "interrupted" and len(results) < len(self.cases):
            interrupted = self._result(len(results))
            if self._reported[len(results)] or diagnosis.label == interrupted.case.id:
                results.append(
                    CaseResult(
                        case=interrupted.case,
                        status="failed",
                        reason=diagnosis.summary,
                        faults=interrupted.faults,
                    )
                )
        unstarted = self.cases[len(results) :]
        return results + [CaseResult(case=case, status="not_run") for case in unstarted]

    def _result(self, index: int) -> CaseResult:
        rank_results = dict(sorted(self._rank_results[index].items()))
        worst = min(
            rank_results.values(),
            key=lambda result: STATUSES.index(result.status),
            default=RankResult(status="passed"),
        )
        return CaseResult(
            case=self.cases[index],
            status=worst.status,
            seconds=self._seconds[index],
            reason=worst.reason,
            faults={rank: result.fault for rank, result in rank_results.items() if result.fault},
        )
