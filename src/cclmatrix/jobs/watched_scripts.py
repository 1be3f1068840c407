"""Run a job's scripts under `cclmatrix watch`, as the matrix key `watch` asks."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.install.environment import module_command
from cclmatrix.jobs.process.shell import Shell, numbered
from cclmatrix.matrix.plan import Job
from cclmatrix.report import console
from cclmatrix.startup import HOOK_FOLDER, NO_WORLD_WARNING, WATCH_VARIABLE


def run_watched(job: Job, shell: Shell, reports: Path, via: Sequence[str]) -> None:
    """Each script has a watch of its own, and a diagnosis becomes the cause of its failure."""
    reports.mkdir(exist_ok=True)
    had_hook = HOOK_FOLDER in shell.env.get("PYTHONPATH", "").split(os.pathsep)
    saw_a_world = False
    for title, script in zip(numbered("run", len(job.run)), job.run, strict=True):
        report = reports / f"watch-{title.replace(' ', '-')}.json"
        watch = [*module_command("cclmatrix"), "watch", "--world-is-optional", f"--json={report}"]
        watch += [f"--timeout={job.watch_timeout:g}"] if job.watch_timeout else []
        try:
            shell.run_scripts(title, [script], via=[*via, *watch, "--"])
        except CheckFailed:
            if diagnosis := read_report(report).get("diagnosis"):
                raise CheckFailed(diagnosis["summary"]) from None
            raise
        # The script's exports, which later steps get, hold the variables of its watch.
        shell.env.pop(WATCH_VARIABLE, None)
        if not had_hook and "PYTHONPATH" in shell.env:
            others = [p for p in shell.env.pop("PYTHONPATH").split(os.pathsep) if p != HOOK_FOLDER]
            shell.env |= {"PYTHONPATH": os.pathsep.join(others)} if others else {}
        saw_a_world |= NO_WORLD_WARNING not in read_report(report).get("warnings", ())
    if job.run and not saw_a_world:
        console.warn(NO_WORLD_WARNING)


def read_report(path: Path) -> dict[str, Any]:
    """The JSON report of one of our commands. Empty if it did not get as far as writing one."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
