"""Run `cclmatrix watch` as a user would, and read its report."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

WATCH = [sys.executable, "-m", "cclmatrix", "watch"]
FAULT = "# the fault"  # marks the line that a diagnosis must name


@dataclass(frozen=True, kw_only=True)
class WatchRun:
    status: int
    stdout: str
    stderr: str
    report: dict
    folder: Path

    @property
    def verdicts(self):
        """For each world: None, or its kind of diagnosis and its culprits."""
        diagnoses = (world["diagnosis"] for world in self.report["worlds"])
        return [each and (each["kind"], each["culprits"]) for each in diagnoses]

    def blamed_line(self, diagnosis=None):
        diagnosis = diagnosis or self.report["diagnosis"]
        return (self.folder / diagnosis["file"]).read_text().splitlines()[diagnosis["line"] - 1]


def start_watch(folder, files, *arguments, env=None, **options):
    for name, source in files.items():
        (folder / name).write_text(textwrap.dedent(source))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    settings = {"GLOO_SOCKET_IFNAME": "lo", "PATH": path, "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(
        [*WATCH, "--json=report.json", "--logs=logs", *map(str, arguments)],
        cwd=folder,
        env={**os.environ, **settings, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish_watch(folder, process):
    stdout, stderr = process.communicate(timeout=500)
    assert (folder / "report.json").exists(), stderr
    report = json.loads((folder / "report.json").read_text())
    print(stdout, stderr)  # for pytest to show when the test fails
    return WatchRun(
        status=process.returncode, stdout=stdout, stderr=stderr, report=report, folder=folder
    )


def run_watch(folder, files, *arguments, env=None):
    process = start_watch(folder, files, "--deadline=400", *arguments, env=env)
    return finish_watch(folder, process)
