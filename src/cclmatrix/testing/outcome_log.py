"""Log each outcome for the job, a line at a time, so that a killed pytest leaves them too."""

from __future__ import annotations

import json
import os
import shlex
import time
from pathlib import Path

import pytest


class OutcomeLogger:
    """`jobs/state/pytest_runs.py` reads what this writes."""

    def __init__(self, config: pytest.Config, folder: Path) -> None:
        path = folder / f"{time.time_ns()}-{os.getpid()}.jsonl"
        self._file = path.open("w", encoding="utf-8", buffering=1)
        config.add_cleanup(self._file.close)
        arguments = shlex.join(map(str, config.invocation_params.args))
        self._write(arguments=arguments, rank=os.environ.get("RANK"))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._log(report, 0.0)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._log(report, report.duration)

    def pytest_sessionfinish(self) -> None:
        self._write(finished=True)

    def _log(self, report: pytest.CollectReport | pytest.TestReport, seconds: float) -> None:
        outcome: str | None = report.outcome
        if report.skipped and hasattr(report, "wasxfail"):
            outcome = "xfailed"
        elif report.passed and report.when != "call":
            outcome = None
        crash = getattr(report.longrepr, "reprcrash", None)
        message = str(crash.message if crash else report.longrepr) if report.failed else ""
        if report.when == "collect":  # the error is at the end of an import's traceback
            message = message.strip().rpartition("\n")[2].removeprefix("E").strip()
        first_line = message.strip().partition("\n")[0]
        self._write(test=report.nodeid, outcome=outcome, seconds=seconds, message=first_line)

    def _write(self, **fields: object) -> None:
        print(json.dumps(fields), file=self._file)
