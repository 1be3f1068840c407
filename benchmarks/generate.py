"""`generate --check` against `import torch`, and how its cost grows with the number of jobs."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import CCLMATRIX, median_seconds, print_ratio, seconds_to_run

PROJECT = """\
tool: "."
runners:
  cpu: {labels: ubuntu-24.04}
  mi350: {executor: test-infra-v2, labels: amd-mi350-runner, gpus: 8}
"""
# 5 Pythons by 25 variants by 2 stages: 250 jobs, half of them on each of two executors.
WORKFLOW = f"""\
backend: rccl
on: [pull_request, push]
targets:
  runner: mi350
  rocm: "7.14"
  python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
  variant: [{", ".join(f"v{number}" for number in range(25))}]
stages:
  build: {{runner: cpu, run: python -m build, artifacts: dist/*.whl}}
  test: {{needs: build, smoke: true}}
"""


def check_command(root: Path, files: int) -> list[str]:
    (root / "matrix").mkdir(parents=True)
    (root / "matrix/project.yaml").write_text(PROJECT)
    for number in range(files):
        (root / f"matrix/rccl{number}.yaml").write_text(WORKFLOW)
    seconds_to_run([*CCLMATRIX, "generate"], cwd=root)
    return ["env", f"--chdir={root}", *CCLMATRIX, "generate", "--check"]


def peak_mebibytes(command: list[str]) -> float:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    return os.wait4(process.pid, 0)[2].ru_maxrss / 1024


with tempfile.TemporaryDirectory() as folder:
    few, many = check_command(Path(folder, "few"), 1), check_command(Path(folder, "many"), 10)
    import_torch = [sys.executable, "-c", "import torch"]
    seconds = median_seconds({"few": few, "many": many, "torch": import_torch}, rounds=7)
    print_ratio("250 jobs / import torch", seconds["few"], seconds["torch"], at_most=0.5)
    print_ratio("2500 jobs / 250 jobs, time", seconds["many"], seconds["few"], at_most=10)
    memory = peak_mebibytes(many), peak_mebibytes(few)
    print_ratio("2500 jobs / 250 jobs, memory", *memory, at_most=10, unit="MiB")
