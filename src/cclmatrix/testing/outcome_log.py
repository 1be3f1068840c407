"""Log each outcome for the job, a line at a time, so that a killed pytest leaves them too."""

from __future__ import annotations

import json
import os
import re
import shlex
import time
from pathlib import Path

import pytest

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_MARKED = re.compile(r"^E +(.+)", re.MULTILINE)
_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception)\b.*", re.MULTILINE)


class OutcomeLogger:
    """`jobs/state/pytest_runs.py` reads what this writes."""

    def __init__(self, config: pytest.Config, folder: Path) -> None:
        path = folder / f"{time.time_ns()}-{os.getpid()}.jsonl"
        self._file = path.open("w", encoding="utf-8", buffering=1)
        config.add_cleanup(self._file.close)
        arguments = shlex.join(map(str, config.invocation_params.args))
        rank = next(filter(None, map(os.environ.get, _RANK_VARIABLES)), None)
        self._write(arguments=arguments, rank=rank, root=str(config.rootpath))
        self._was_interrupted = False

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._log(report, 0.0)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._write(started=nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not hasattr(report, "context"):
            self._log(report, report.duration)
        elif report.failed:  # a subtest, whose time is part of its test's
            self._log(report, 0.0)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._write(ended=nodeid)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # A job's timeout sends SIGINT. pytest raises subclasses for stops of its own.
        self._was_interrupted = excinfo.type is KeyboardInterrupt

    def pytest_sessionfinish(self) -> None:
        self._write(finished=not self._was_interrupted)

    def _log(self, report: pytest.CollectReport | pytest.TestReport, seconds: float) -> None:
        outcome: str | None = report.outcome
        if report.skipped and hasattr(report, "wasxfail"):
            outcome = "xfailed"
        elif report.passed and report.when != "call":
            outcome = None
        message = _cause(report) if outcome in ("failed", "rerun") else ""
        self._write(test=report.nodeid, outcome=outcome, seconds=seconds, message=message)

    def _write(self, **fields: object) -> None:
        print(json.dumps(fields), file=self._file)


def _cause(report: pytest.CollectReport | pytest.TestReport) -> str:
    """The one line that says most."""
    crash = getattr(report.longrepr, "reprcrash", None)
    text = str(crash.message if crash else report.longrepr).strip()
    # An import's traceback, or the report of a missing fixture.
    if not crash and (marked := _MARKED.findall(text)):
        text = (_EXCEPTION.findall("\n".join(marked)) or marked)[-1]
    first, _, rest = text.partition("\n")
    # torch's launchers and test harnesses quote a rank's traceback after a line of their own.
    if first.rstrip().endswith(":") and (inner := _EXCEPTION.findall(rest)):
        return f"{first.rstrip()} {inner[-1]}"
    return first
