"""Run a job's scripts under `cclmatrix watch`, as the matrix key `watch` asks."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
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
    earlier = _reports_in(reports)  # of the runs before this one, under --repeat
    try:
        explained = partial(_with_own_diagnosis, reports)
        shell.run_scripts("run", job.run, via=[*via, *watch, "--"], around_each=explained)
    finally:
        # The scripts' exports, which later steps get, hold the variables of their watch.
        shell.env.pop(WATCH_VARIABLE, None)
        if not had_hook and "PYTHONPATH" in shell.env:
            others = [p for p in shell.env.pop("PYTHONPATH").split(os.pathsep) if p != HOOK_FOLDER]
            shell.env |= {"PYTHONPATH": os.pathsep.join(others)} if others else {}
    written = list(map(read_report, _reports_in(reports) - earlier))
    if written and all(NO_WORLD_WARNING in report.get("warnings", ()) for report in written):
        console.warn(NO_WORLD_WARNING)


@contextmanager
def _with_own_diagnosis(reports: Path) -> Iterator[None]:
    """Around one script. Its last attempt is the one that failed it."""
    earlier = _reports_in(reports)
    try:
        yield
    except CheckFailed as error:
        own = sorted(_reports_in(reports) - earlier, key=lambda path: (len(path.name), path.name))
        if own and (diagnosis := read_report(own[-1]).get("diagnosis")):
            raise CheckFailed(f"{diagnosis['summary']} ({error})") from None
        raise


def _reports_in(folder: Path) -> set[Path]:
    return set(folder.glob("watch-*.json"))


def read_report(path: Path) -> dict[str, Any]:
    """The JSON report of one of our commands. Empty if it did not get as far as writing one."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
