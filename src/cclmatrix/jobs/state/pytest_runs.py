"""The pytest runs of a job's scripts: their outcomes, and the durations that balance shards."""

from __future__ import annotations

import json
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pydantic import NonNegativeFloat

from cclmatrix.errors import BadInput
from cclmatrix.jobs.state.lock import FailedTest, PytestRun, SlowTest
from cclmatrix.jobs.state.paths import state_folder
from cclmatrix.records import Document, as_line, as_unicode, read_document
from cclmatrix.testing.stable_ids import stable_id

DURATIONS_FILE = "matrix/durations.json"
DURATIONS_REPORT = "durations.json"  # in a job's reports
# Of a test's outcomes on its ranks, the last in this list counts.
_OUTCOMES = ("skipped", "passed", "xfailed", "failed")
_CUT_OFF = "pytest was stopped, or crashed, during this test"
_MOST_FAILURES = 50
_MOST_SLOW_TESTS = 5


class Durations(Document):
    seconds: dict[str, NonNegativeFloat]  # by test id


@dataclass(kw_only=True)
class PytestLog:
    """One pytest run. Under torchrun each rank logs its own, and they are added up."""

    arguments: str
    root: str
    ranks: set[str | None] = field(default_factory=set)
    finished: bool = True
    outcomes: dict[str, str] = field(default_factory=dict)
    messages: dict[str, str] = field(default_factory=dict)  # of each test that failed
    reruns: dict[str, str] = field(default_factory=dict)  # why a plugin ran a test again
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def ever_failed(self) -> set[str]:
        return self.messages.keys() | self.reruns.keys()

    def add(self, test: str, outcome: str | None, message: str, seconds: float) -> None:
        self.seconds[test] = self.seconds.get(test, 0) + seconds
        if outcome == "rerun":
            self.reruns.setdefault(test, message)
            self.seconds[test] = 0
        elif outcome in _OUTCOMES:  # a plugin may add others
            self._count(test, outcome)
        if outcome == "failed":
            self.messages.setdefault(test, message)

    def add_rank(self, other: PytestLog) -> None:
        self.ranks |= other.ranks
        self.finished &= other.finished
        for test, outcome in other.outcomes.items():
            self._count(test, outcome)
            self.seconds[test] = max(self.seconds.get(test, 0), other.seconds[test])
        for test, message in other.messages.items():
            # torchrun stops the other ranks when one fails, and that one has the cause.
            if self.messages.get(test, _CUT_OFF) == _CUT_OFF:
                self.messages[test] = message
        self.reruns = other.reruns | self.reruns

    def _count(self, test: str, outcome: str) -> None:
        self.outcomes[test] = max(self.outcomes.get(test, outcome), outcome, key=_OUTCOMES.index)

    def summary(self) -> PytestRun:
        counts = Counter(self.outcomes.values())
        slowest = sorted(self.seconds.items(), key=lambda item: -item[1])[:_MOST_SLOW_TESTS]
        return PytestRun(
            arguments=as_line(self.arguments),
            finished=self.finished,
            **{outcome: counts[outcome] for outcome in _OUTCOMES},
            failures=self._first(self.messages, "failed"),
            flaky=self._first(self.reruns, "passed"),
            slowest=tuple(SlowTest(id=as_line(test), seconds=round(s, 2)) for test, s in slowest),
        )

    def _first(self, messages: dict[str, str], outcome: str) -> tuple[FailedTest, ...]:
        tests = [test for test in messages if self.outcomes.get(test) == outcome][:_MOST_FAILURES]
        return tuple(
            FailedTest(id=as_line(each), message=as_line(messages[each])) for each in tests
        )


def log_files(folder: Path) -> set[Path]:
    """`testing/outcome_log.py` writes them."""
    return set(folder.glob("*.jsonl"))


def read_logs(files: Iterable[Path]) -> list[PytestLog]:
    """Oldest first."""
    runs: list[PytestLog] = []
    newest: dict[str, PytestLog] = {}
    for log in filter(None, (_read_log(path, path.stat().st_size) for path in sorted(files))):
        command = re.sub(r"\d+", "0", log.arguments)  # ranks may differ in --junitxml=$RANK.xml
        run = newest.get(command)
        if not run or None in run.ranks | log.ranks or run.ranks & log.ranks:
            run = newest[command] = PytestLog(arguments=log.arguments, root=log.root)
            runs.append(run)
        run.add_rank(log)
    return runs


@cache
def _read_log(path: Path, size: int) -> PytestLog | None:
    """A log only grows, and a job asks for it several times. The result must not be changed."""
    log, running = None, {}
    for line in path.read_bytes()[:size].splitlines():
        with suppress(ValueError):  # pytest was killed in the middle of its last line
            entry = json.loads(line)
            if log is None:
                log = PytestLog(arguments=entry["arguments"], root=entry["root"], finished=False)
                log.ranks.add(entry["rank"])
            elif "test" in entry:
                log.add(entry["test"], entry["outcome"], entry["message"], entry["seconds"])
            elif "started" in entry:
                running[entry["started"]] = _CUT_OFF
            elif "ended" in entry:
                running.pop(entry["ended"], None)
            else:
                log.finished = entry["finished"]
    if log and not log.finished:
        for test, message in running.items():
            log.add(test, "failed", message, 0)
    return log


def durations_of(logs: Sequence[PytestLog]) -> Durations:
    """Of the tests that ran to their end, since the others say little about the next run."""
    seconds: dict[str, float] = {}
    for log in logs:
        totals: dict[str, float] = defaultdict(float)
        for test, outcome in log.outcomes.items():
            if outcome in ("passed", "xfailed"):
                totals[as_unicode(stable_id(test, log.root))] += log.seconds[test]
        seconds |= {test: round(total, 3) for test, total in totals.items()}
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
