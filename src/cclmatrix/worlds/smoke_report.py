"""The suite's results, in each form that we write."""

from __future__ import annotations

import shlex
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from cclmatrix.ranks.diagnosis.wording import RankNames
from cclmatrix.report import console
from cclmatrix.report.escape import (
    markdown_code_block,
    markdown_table,
    markdown_text,
    workflow_command,
)
from cclmatrix.report.junit import JunitCase, junit_text
from cclmatrix.smoke.cases import DTYPES
from cclmatrix.smoke.results import CaseResult, Status, count_by_status
from cclmatrix.worlds.report import Report, report_properties, summary_markdown, title_of

_FAILURES_SHOWN = 9  # GitHub shows ten annotations for a step, and a diagnosis may need one
_RANKS_SHOWN = 4
_LABELS: dict[Status, str] = {
    "passed": "passed",
    "failed": "failed",
    "unsupported": "unsupported",
    "known_fault": "known upstream fault(s)",
    "not_run": "not run",
}


def counts_text(results: Sequence[CaseResult]) -> str:
    counts = count_by_status(results)
    return ", ".join(f"{count} {_LABELS[status]}" for status, count in counts.items() if count)


@dataclass(frozen=True, kw_only=True)
class SuiteReport(Report):
    results: Sequence[CaseResult]
    level: str
    seed: int
    python: str | None  # when it is not our own

    @property
    def passed(self) -> bool:
        return not (self.outcome.diagnosis or self._with("failed") or self._why_incomplete)

    @property
    def summary(self) -> str:
        """One line."""
        if self.outcome.diagnosis:
            return self.outcome.diagnosis.summary
        for result in self._with("failed"):
            return f"{result.case.id}: {self._failure_text(result).splitlines()[0]}"
        return self._why_incomplete or counts_text(self.results)

    def print(self) -> None:
        for reason, results in self._by_reason("known_fault").items():
            operations = dict.fromkeys(result.case.operation for result in results)
            console.say(f"known upstream fault: {reason} ({', '.join(operations)})")
        failures = self._distinct_failures()
        for title, text in failures[:_FAILURES_SHOWN]:
            console.say(f"FAILED {title}\n{textwrap.indent(text, '  ')}")
            if console.on_github():
                console.say(workflow_command("error", text, title=title))
        if len(failures) > _FAILURES_SHOWN:
            console.say(f"... and {len(failures) - _FAILURES_SHOWN} more; --json lists them all")
        for result in self._with("failed")[:1]:
            console.say(f"reproduce: {self._command_for(result)}")
        if self._why_incomplete:
            console.error(
                "\n  ".join([self._why_incomplete, *map(str, self._by_reason("unsupported"))])
            )
        verdict = "passed" if self.passed else "FAILED"
        console.say(f"{verdict}: {counts_text(self.results)} in {self.outcome.seconds:.1f} s")

    def json_fields(self) -> dict[str, Any]:
        return {
            **self.outcome.json_fields(),
            "status": "passed" if self.passed else "failed",
            "summary": self.summary,
            "level": self.level,
            "seed": self.seed,
            "cases": count_by_status(self.results),
            "failures": self._fault_fields("failed"),
            "known_faults": self._fault_fields("known_fault"),
            "unsupported": Counter(result.reason for result in self._with("unsupported")),
            "results": {result.case.id: result.status for result in self.results},
        }

    def junit(self) -> str:
        cases = [self._junit_case(result) for result in self.results]
        if diagnosis := self.outcome.diagnosis:
            cases.append(JunitCase(group="smoke", name="world", failure=diagnosis.text))
        elif self._why_incomplete:
            cases.append(JunitCase(group="smoke", name="world", failure=self._why_incomplete))
        properties = {**report_properties(self.outcome), "level": self.level, "seed": self.seed}
        return junit_text(title_of("smoke"), cases, properties)

    def markdown(self) -> str:
        sections = [markdown_text(counts_text(self.results))]
        if self._why_incomplete:
            sections.append(self._why_incomplete)
        for title, text in self._distinct_failures()[:_FAILURES_SHOWN]:
            sections.append(markdown_code_block(f"{title}\n{text}"))
        sections += [
            _operation_by_dtype(self.results),
            "Cases: ✓ passed, ✗ failed, ⚠ known upstream fault, n/a unsupported, … not run.",
        ]
        return summary_markdown("smoke", self.outcome, passed=self.passed, sections=sections)

    @property
    def _why_incomplete(self) -> str | None:
        """Why a run in which nothing went wrong is still not a pass."""
        if self.outcome.diagnosis:
            return None
        if self._with("not_run"):
            return "The ranks exited before the last case."
        if not (self._with("passed") or self._with("failed")):
            return "Nothing was checked: no selected case can pass on this backend."
        return None

    def _with(self, status: Status) -> list[CaseResult]:
        return [result for result in self.results if result.status == status]

    def _by_reason(self, status: Status) -> dict[str | None, list[CaseResult]]:
        grouped = defaultdict(list)
        for result in self._with(status):
            grouped[result.reason].append(result)
        return grouped

    def _fault_fields(self, status: Status) -> list[dict[str, Any]]:
        return [
            {"case": result.case.id, "rank": rank, **asdict(fault), "reason": result.reason}
            for result in self._with(status)
            for rank, fault in result.faults.items()
        ]

    def _distinct_failures(self) -> list[tuple[str, str]]:
        """A title and a text for each. One missing feature fails many cases in the same words."""
        ids_by_text = defaultdict(list)
        for result in self._with("failed"):
            if result.faults:
                ids_by_text[self._failure_text(result, _RANKS_SHOWN)].append(result.case.id)
        return [
            (f"{first} and {len(others)} more alike" if others else first, text)
            for text, (first, *others) in ids_by_text.items()
        ]

    def _failure_text(self, result: CaseResult, most_ranks: int | None = None) -> str:
        """A line for each distinct fault, with the ranks that found it."""
        names = RankNames(self.outcome.nodes)
        ranks_by_message = defaultdict(list)
        for rank, fault in result.faults.items():
            ranks_by_message[fault.message].append(rank)
        lines = [f"{names(ranks)}: {message}" for message, ranks in ranks_by_message.items()]
        if most_ranks and len(lines) > most_ranks:
            others = [
                rank for ranks in list(ranks_by_message.values())[most_ranks:] for rank in ranks
            ]
            lines[most_ranks:] = [f"and {names(others)}"]
        return "\n".join(filter(None, [*lines, result.reason]))

    def _junit_case(self, result: CaseResult) -> JunitCase:
        skipped = None
        if result.status not in ("passed", "failed"):
            skipped = ": ".join(filter(None, [result.status.replace("_", " "), result.reason]))
        return JunitCase(
            group=f"smoke.{result.case.operation}",
            name=result.case.id,
            seconds=result.seconds,
            failure=self._failure_text(result) if result.status == "failed" else None,
            skipped=skipped,
        )

    def _command_for(self, result: CaseResult) -> str:
        setup = self.outcome.setup
        words = ["cclmatrix", "smoke", *(["--python", self.python] if self.python else [])]
        for module in setup.imports:
            words += ["--import", module]
        words += ["--backend", setup.backend, "--device", setup.device]
        words += ["--ranks", str(setup.ranks), "--level", self.level, "--seed", str(self.seed)]
        words += ["--share-gpus"] if setup.shared_gpus else []
        return shlex.join([*words, "--case", result.case.id])


def _operation_by_dtype(results: Sequence[CaseResult]) -> str:
    cells = defaultdict(list)
    for result in results:
        cells[result.case.operation, result.case.dtype].append(result)
    operations = dict.fromkeys(operation for operation, _ in cells)
    used = {dtype for _, dtype in cells}
    dtypes = [dtype for dtype in (*DTYPES, None) if dtype in used]
    return markdown_table(
        ["operation", *(dtype or "no dtype" for dtype in dtypes)],
        ([name, *(_cell(cells[name, dtype]) for dtype in dtypes)] for name in operations),
    )


def _cell(results: Sequence[CaseResult]) -> str:
    counts = count_by_status(results)
    marks: dict[Status, str] = {"failed": "✗", "passed": "✓", "known_fault": "⚠", "not_run": "…"}
    text = " ".join(f"{mark} {counts[status]}" for status, mark in marks.items() if counts[status])
    return text or ("n/a" if results else "")
