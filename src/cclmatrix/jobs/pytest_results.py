"""What a job does with the pytest runs of its scripts, which the plugin logs for it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.lock import PytestRun
from cclmatrix.jobs.state.pytest_runs import (
    DURATIONS_FILE,
    DURATIONS_REPORT,
    Durations,
    durations_of,
    log_files,
    read_logs,
)
from cclmatrix.matrix.plan import COLLECTED_FILE, EMPTY_SHARD_FILE
from cclmatrix.ranks.job import (
    DURATIONS_VARIABLE,
    IN_PYTEST_VARIABLE,
    KEPT_TESTS_FILE,
    TEST_LOGS_VARIABLE,
)
from cclmatrix.records import read_document
from cclmatrix.report import console
from cclmatrix.report.escape import markdown_table

_MOST_ROWS = 50  # GitHub limits a summary's size
_MOST_SLOW_ROWS = 10


def logs_folder(context: RunContext) -> Path:
    return context.paths.scratch / "pytest"


def plugin_variables(context: RunContext) -> dict[str, str]:
    logs_folder(context).mkdir(exist_ok=True)
    if pins := context.options.pins:
        (logs_folder(context) / KEPT_TESTS_FILE).write_text(json.dumps(pins.failed_tests))
    durations = context.root / DURATIONS_FILE
    is_balanced = context.job.shard and durations.exists()
    if is_balanced:
        read_document(Durations, durations)  # the plugin cannot validate it
    return {
        TEST_LOGS_VARIABLE: str(logs_folder(context)),
        DURATIONS_VARIABLE: str(durations) if is_balanced else "",
        IN_PYTEST_VARIABLE: "",  # this job may itself have been started by a test
    }


def collect_runs(context: RunContext) -> tuple[PytestRun, ...]:
    """Also saves the tests' durations among the job's reports."""
    logs = read_logs(log_files(logs_folder(context)))
    if (durations := durations_of(logs)).seconds:
        try:
            context.paths.reports.mkdir(exist_ok=True)
            durations.write(context.paths.reports / DURATIONS_REPORT)
        except OSError as error:  # the job's own verdict must still be recorded
            console.warn(f"the tests' durations were not saved: {error}")
    return tuple(log.summary() for log in logs)


def report_empty_runs(context: RunContext) -> None:
    """pytest exits 0 when it skips every test, as it does where it finds no GPU."""
    runs = [log.summary() for log in read_logs(log_files(logs_folder(context)))]
    empty = [run for run in runs if not run.ran]
    if not context.job.shard:
        for run in empty:
            console.warn(f"`{run.command}` ran no test: {run.skipped} were skipped.")
    elif runs and len(empty) == len(runs):  # whether that is a failure depends on the other shards
        console.say("This shard ran no test.")
        (context.paths.output / EMPTY_SHARD_FILE).touch()


def save_collected(context: RunContext) -> None:
    """For `shard_check.py`: the same file in every shard, unless they split different tests."""
    if lists := sorted(logs_folder(context).glob("*.collected")):
        context.paths.reports.mkdir(exist_ok=True)
        (context.paths.reports / COLLECTED_FILE).write_bytes(
            b"\n".join(map(Path.read_bytes, lists))
        )


def markdown_tables(runs: Sequence[PytestRun]) -> Iterator[str]:
    counts = [
        (run.command + " (did not finish)" * (not run.finished), *map(str, _counts(run)))
        for run in runs
    ]
    failures = [(test.id, test.message[:300]) for run in runs for test in run.failures]
    flaky = [(test.id, test.message[:300]) for run in runs for test in run.flaky]
    slow: dict[str, str] = {}  # a test that ran several times has one row
    for test in sorted((test for run in runs for test in run.slowest), key=lambda t: -t.seconds):
        slow.setdefault(test.id, f"{test.seconds:.2f} s")
    tables: dict[tuple[str, ...], Sequence[Sequence[str]]] = {
        ("Tests", "Passed", "Failed", "Skipped", "Expected failures"): counts,
        ("Failed test", "Error"): list(dict.fromkeys(failures)),
        ("Flaky test", "Passed only after"): list(dict.fromkeys(flaky)),
        ("Slowest test", "Time"): list(slow.items())[:_MOST_SLOW_ROWS],
    }
    for header, rows in tables.items():
        if rows:
            yield markdown_table(header, rows[:_MOST_ROWS])
        if len(rows) > _MOST_ROWS:
            yield f"The lock has {len(rows) - _MOST_ROWS} more."


def _counts(run: PytestRun) -> tuple[int, ...]:
    return run.passed, run.failed, run.skipped, run.xfailed
