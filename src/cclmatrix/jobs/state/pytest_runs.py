"""The pytest runs of a job's scripts: their outcomes, and the durations that balance shards."""

from __future__ import annotations

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import NonNegativeFloat

from cclmatrix.errors import BadInput
from cclmatrix.jobs.state.lock import FailedTest, PytestRun, SlowTest
from cclmatrix.jobs.state.paths import state_folder
from cclmatrix.records import Document, as_line, as_unicode, read_document

DURATIONS_FILE = "matrix/durations.json"
DURATIONS_REPORT = "durations.json"  # in a job's reports
_BEST_FIRST = ("passed", "skipped", "xfailed", "failed")
_MOST_FAILURES = 50
_MOST_SLOW_TESTS = 5


class Durations(Document):
    seconds: dict[str, NonNegativeFloat]  # by test id


@dataclass(kw_only=True)
class PytestLog:
    """One pytest run. Under torchrun each rank logs its own, and the worst outcome counts."""

    arguments: str
    ranks: set[str | None]
    finished: bool = False
    outcomes: dict[str, str] = field(default_factory=dict)
    messages: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def failed_tests(self) -> list[str]:
        return [test for test, outcome in self.outcomes.items() if outcome == "failed"]

    def add(self, test: str, outcome: str | None, message: str) -> None:
        if outcome in _BEST_FIRST:  # a plugin may add others, such as "rerun"
            old = self.outcomes.get(test, outcome)
            self.outcomes[test] = max(old, outcome, key=_BEST_FIRST.index)
        if outcome == "failed":
            self.messages.setdefault(test, message)

    def add_rank(self, other: PytestLog) -> None:
        self.ranks |= other.ranks
        self.finished &= other.finished
        for test, outcome in other.outcomes.items():
            self.add(test, outcome, other.messages.get(test, ""))
            self.seconds[test] = max(self.seconds.get(test, 0), other.seconds[test])

    def summary(self) -> PytestRun:
        counts = Counter(self.outcomes.values())
        slowest = sorted(self.seconds.items(), key=lambda item: -item[1])[:_MOST_SLOW_TESTS]
        return PytestRun(
            arguments=as_line(self.arguments),
            finished=self.finished,
            **{outcome: counts[outcome] for outcome in _BEST_FIRST},
            failures=tuple(
                FailedTest(id=as_line(test), message=as_line(self.messages[test]))
                for test in self.failed_tests[:_MOST_FAILURES]
            ),
            slowest=tuple(SlowTest(id=as_line(test), seconds=round(s, 2)) for test, s in slowest),
        )


def read_logs(folder: Path) -> list[PytestLog]:
    """Oldest first. `testing/outcome_log.py` writes them."""
    logs: list[PytestLog] = []
    for log in filter(None, map(_read_log, sorted(folder.glob("*.jsonl")))):
        last = logs[-1] if logs else None
        is_ranked = last and None not in last.ranks | log.ranks
        if last and is_ranked and last.arguments == log.arguments and not last.ranks & log.ranks:
            last.add_rank(log)
        else:
            logs.append(log)
    return logs


def _read_log(path: Path) -> PytestLog | None:
    log = None
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):  # pytest was killed in the middle of its last line
            entry = json.loads(line)
            if log is None:
                log = PytestLog(arguments=entry["arguments"], ranks={entry["rank"]})
            elif test := entry.get("test"):
                log.add(test, entry["outcome"], entry["message"])
                log.seconds[test] = log.seconds.get(test, 0) + entry["seconds"]
            else:
                log.finished |= "finished" in entry
    return log


def durations_of(logs: Sequence[PytestLog]) -> Durations:
    """Of the tests that ran to their end, since the others say little about the next run."""
    seconds = {
        as_unicode(test): round(log.seconds[test], 3)
        for log in logs
        for test, outcome in log.outcomes.items()
        if outcome in ("passed", "xfailed")
    }
    return Durations(seconds=seconds)


def update_durations(root: Path, results: Sequence[Path]) -> str:
    """Write the project's file from jobs' results, and return a line that says what was done."""
    folders = results or [state_folder(root, None)]
    reports = sorted({report for folder in folders for report in _reports_in(folder)})
    if not reports:
        raise BadInput(
            f"no job's results with pytest runs are in {', '.join(map(str, folders))}. "
            "Run the jobs here first, or fetch CI's with `gh run download --dir FOLDER`."
        )
    samples = defaultdict(list)
    for report in reports:
        for test, seconds in read_document(Durations, report).seconds.items():
            samples[test].append(seconds)
    path = root / DURATIONS_FILE
    # The results may be those of only some shards.
    kept = read_document(Durations, path).seconds if path.exists() else {}
    measured = {test: round(statistics.mean(each), 3) for test, each in samples.items()}
    Durations(seconds=dict(sorted((kept | measured).items()))).write(path)
    return f"wrote {DURATIONS_FILE}: {len(measured)} tests from {len(reports)} jobs"


def _reports_in(folder: Path) -> Iterator[Path]:
    """`folder` is one job's results, the state folder, or a folder of downloaded artifacts."""
    for depth in range(3):
        yield from folder.glob(f"{'*/' * depth}reports/{DURATIONS_REPORT}")
