"""Run a job's scripts under `cclmatrix watch`, as the matrix key `watch` asks."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.install.environment import module_command
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.matrix.plan import Job
from cclmatrix.report import console
from cclmatrix.startup import HOOK_FOLDER, NO_WORLD_WARNING, WATCH_VARIABLE


def run_watched(job: Job, shell: Shell, reports: Path, via: Sequence[str]) -> None:
    """Each script has a watch of its own, and a diagnosis becomes the cause of its failure."""
    reports.mkdir(exist_ok=True)
    had_hook = HOOK_FOLDER in shell.env.get("PYTHONPATH", "").split(os.pathsep)
    watch = [*module_command("cclmatrix"), "watch", f"--job-reports={reports}"]
    watch += [f"--timeout={job.watch_timeout:g}"] if job.watch_timeout else []
    earlier = len(_reports_in(reports))  # of the runs before this one, under --repeat
    try:
        shell.run_scripts("run", job.run, via=[*via, *watch, "--"])
    except CheckFailed as error:
        for report in _reports_in(reports)[earlier:]:
            if diagnosis := report.get("diagnosis"):
                raise CheckFailed(f"{diagnosis['summary']} ({error})") from None
        raise
    finally:
        # The scripts' exports, which later steps get, hold the variables of their watch.
        shell.env.pop(WATCH_VARIABLE, None)
        if not had_hook and "PYTHONPATH" in shell.env:
            others = [p for p in shell.env.pop("PYTHONPATH").split(os.pathsep) if p != HOOK_FOLDER]
            shell.env |= {"PYTHONPATH": os.pathsep.join(others)} if others else {}
    written = _reports_in(reports)
    if written and all(NO_WORLD_WARNING in report.get("warnings", ()) for report in written):
        console.warn(NO_WORLD_WARNING)


def _reports_in(folder: Path) -> list[dict[str, Any]]:
    """In the order of the scripts."""
    paths = sorted(folder.glob("watch-*.json"), key=lambda path: (len(path.name), path.name))
    return list(map(read_report, paths))


def read_report(path: Path) -> dict[str, Any]:
    """The JSON report of one of our commands. Empty if it did not get as far as writing one."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
