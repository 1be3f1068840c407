"""Run the suite on real ranks: through the shared fork server, or as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.ranks import shared_launcher

from cclmatrix.ranks.spec import Entry, Limits, Request
from cclmatrix.smoke.cases import select
from cclmatrix.smoke.results import ResultCollector
from cclmatrix.worlds.smoke_report import SuiteReport

TESTS = Path(__file__).parents[1]
BROKEN = "support.broken_backends"


def run_entry(entry, on_event=None, *, backend="gloo", timeout=120, **request):
    if backend not in ("gloo", "auto"):
        request["imports"] = (BROKEN,)
    launcher = shared_launcher()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(TESTS)  # ranks import from the current folder
        setup = launcher.probe(Request(backend=backend, **request))
        return launcher.run(entry, setup, Limits(timeout=timeout), on_event=on_event)


def run_suite(*wanted, skipped=(), level="quick", ranks=3, **world):
    collector = ResultCollector(select(level, wanted, skipped), ranks)
    arguments = {"level": level, "wanted": wanted, "skipped": skipped, "seed": 1}
    outcome = run_entry(
        Entry("cclmatrix.smoke.suite:main", arguments), collector.add, ranks=ranks, **world
    )
    results = collector.results(outcome.diagnosis)
    return SuiteReport(outcome=outcome, results=results, level=level, seed=1, python=None)


def run_command(folder, *arguments, **env):
    """The finished process, and the report that it wrote."""
    report = folder / "report.json"
    command = [sys.executable, "-m", "cclmatrix", *map(str, arguments), "--json", str(report)]
    result = subprocess.run(
        command, cwd=TESTS, env={**os.environ, **env}, capture_output=True, encoding="utf-8"
    )
    assert report.exists(), result.stderr
    return result, json.loads(report.read_text())
