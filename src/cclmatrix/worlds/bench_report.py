"""The benchmark's results in nccl-tests' columns, and against a saved run."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from statistics import fmean
from typing import Any

from cclmatrix.errors import BadInput
from cclmatrix.report import console
from cclmatrix.report.escape import markdown_table, markdown_text
from cclmatrix.report.junit import JunitCase, junit_text
from cclmatrix.smoke.sweep import Measurement, Point
from cclmatrix.worlds.report import Report, report_properties, summary_markdown, title_of

_COLUMNS = (
    ("size", "(B)", 12),
    ("count", "(elements)", 12),
    ("type", "", 13),
    ("redop", "", 10),
    ("root", "", 5),
    ("time", "(us)", 11),
    ("algbw", "(GB/s)", 8),
    ("busbw", "(GB/s)", 8),
    ("#wrong", "", 7),
    ("change", "(time)", 8),  # against a saved run, when there is one
)


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """A saved run, and how many percent slower than it a measurement may be."""

    measurements: Mapping[Point, Measurement]
    threshold: float

    @classmethod
    def load(cls, path: Path, *, threshold: float, ranks: int, points: Sequence[Point]) -> Baseline:
        try:
            saved = json.loads(path.read_bytes())
            measurements = [_from_row(row, saved["ranks"]) for row in saved["measurements"]]
            by_point = {each.point: each for each in measurements if each.time_us > 0}
        except OSError as cause:
            raise BadInput(f"--compare: cannot read {path}: {cause.strerror}") from None
        except (ValueError, KeyError, TypeError):
            raise BadInput(f"--compare: {path} was not written by `bench --json`") from None
        if saved["ranks"] != ranks:
            raise BadInput(f"--compare: {path} is for {saved['ranks']} ranks, not {ranks}")
        if not any(point in by_point for point in points):
            raise BadInput(
                f"--compare: {path} has no row with the collective, size, type, op and root"
                " of one in this run"
            )
        return cls(measurements=by_point, threshold=threshold)

    def change(self, measurement: Measurement) -> float | None:
        """Percent more time than before."""
        before = self.measurements.get(measurement.point)
        return (measurement.time_us / before.time_us - 1) * 100 if before else None


class BenchTable:
    """Prints each row as soon as it is measured."""

    def __init__(self, baseline: Baseline | None) -> None:
        self._baseline = baseline
        self._collective: str | None = None

    def add(self, measurement: Measurement) -> None:
        cells = _cells(measurement, self._baseline)
        if measurement.point.collective != self._collective:
            self._collective = measurement.point.collective
            console.say(f"#\n# {self._collective}")
            console.say("#" + _line([title for title, _, _ in _COLUMNS[: len(cells)]]))
            console.say("#" + _line([unit for _, unit, _ in _COLUMNS[: len(cells)]]))
        console.say(" " + _line(cells))


@dataclass(frozen=True, kw_only=True)
class BenchReport(Report):
    measurements: Sequence[Measurement]
    baseline: Baseline | None

    @property
    def passed(self) -> bool:
        return not (self.outcome.diagnosis or self._problems())

    @property
    def summary(self) -> str:
        return super().summary or next(iter(self._problems()), "")

    def print(self) -> None:
        if self.measurements:
            wrong = sum(each.wrong for each in self.measurements)
            console.say(f"# Out of bounds values : {wrong} {'FAILED' if wrong else 'OK'}")
            average = fmean(each.busbw for each in self.measurements)
            console.say(f"# Avg bus bandwidth    : {average:.6g}")
        if problems := self._problems():
            console.error("\n".join(problems))

    def json_fields(self) -> dict[str, Any]:
        rows = [
            {
                **asdict(each.point),
                "time_us": each.time_us,
                "algbw": each.algbw,
                "busbw": each.busbw,
                "wrong": each.wrong,
                "change_percent": self.baseline.change(each) if self.baseline else None,
            }
            for each in self.measurements
        ]
        return {
            **self.outcome.json_fields(),
            "status": "passed" if self.passed else "failed",
            "measurements": rows,
            "failures": self._problems(),
        }

    def junit(self) -> str:
        cases = [
            JunitCase(
                group=f"bench.{each.point.collective}",
                name=f"{each.point.size} bytes",
                seconds=each.time_us / 1e6,
                failure=self._problem(each),
            )
            for each in self.measurements
        ]
        diagnosis = self.outcome.diagnosis
        if ending := diagnosis.text if diagnosis else self._why_incomplete:
            cases.append(JunitCase(group="bench", name="world", failure=ending))
        return junit_text(title_of("bench"), cases, report_properties(self.outcome))

    def markdown(self) -> str:
        sections = [markdown_text("\n".join(self._problems()))] if self._problems() else []
        if rows := [[m.point.collective, *_cells(m, self.baseline)] for m in self.measurements]:
            header = ["collective", *(f"{title} {unit}".strip() for title, unit, _ in _COLUMNS)]
            sections.append(markdown_table(header[: len(rows[0])], rows))
        return summary_markdown("bench", self.outcome, passed=self.passed, sections=sections)

    def _problems(self) -> list[str]:
        return list(filter(None, [*map(self._problem, self.measurements), self._why_incomplete]))

    @property
    def _why_incomplete(self) -> str | None:
        if self.outcome.diagnosis or len(self.outcome.results) == self.outcome.setup.ranks:
            return None
        return "the ranks exited before the last size"

    def _problem(self, measurement: Measurement) -> str | None:
        what = f"{measurement.point.collective} of {measurement.point.size} bytes"
        if measurement.wrong:
            return f"{what}: {measurement.wrong} wrong element(s)"
        if self.baseline and (change := self.baseline.change(measurement) or 0) > (
            threshold := self.baseline.threshold
        ):
            return f"{what}: {change:.1f}% slower than the saved run (threshold {threshold:g}%)"
        return None


def _from_row(row: Mapping[str, Any], ranks: int) -> Measurement:
    point = Point(**{field.name: row[field.name] for field in fields(Point)})
    point = point.aligned()  # an older saved run may have unaligned chunks
    return Measurement(point=point, ranks=ranks, time_us=row["time_us"], wrong=row["wrong"])


def _cells(measurement: Measurement, baseline: Baseline | None) -> list[str]:
    point = measurement.point
    cells = [
        str(point.size),
        str(point.count),
        point.type,
        point.redop or "none",
        str(-1 if point.root is None else point.root),
        f"{measurement.time_us:.2f}",
        f"{measurement.algbw:.2f}",
        f"{measurement.busbw:.2f}",
        str(measurement.wrong),
    ]
    if baseline:
        change = baseline.change(measurement)
        cells.append("new" if change is None else f"{change:+.1f}%")
    return cells


def _line(cells: Sequence[str]) -> str:
    aligned = (cell.rjust(width) for cell, (_, _, width) in zip(cells, _COLUMNS, strict=False))
    return " ".join(aligned).rstrip()
