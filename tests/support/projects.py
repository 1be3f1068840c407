"""Small projects to read, render and run."""

import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from cclmatrix.errors import BadFile
from cclmatrix.matrix.load import load_plan

REPOSITORY = Path(__file__).resolve().parents[2]
NOXFILE = "from cclmatrix.nox import register\n\nregister()\n"

PROJECT = """\
tool: "."
runners:
  cpu: {labels: ubuntu-24.04}
  a10g: {executor: test-infra-v2, labels: linux.g5.12xlarge.nvidia.gpu, gpus: 4}
  h100: {executor: test-infra-v3, labels: mt-l-x86iamx-88-900-h100-4, gpus: 4}
  mi350: {executor: test-infra-v2, labels: amd-mi350-runner, gpus: 8}
  box: {labels: [self-hosted, gpu], gpus: 2}
  dgx: {labels: [self-hosted, dgx], gpus: 8, container: "nvidia/cuda:{cuda}.0-devel-ubuntu24.04"}
  lab:
    labels: [self-hosted, rocm]
    gpus: 8
    container: "rocm/dev-ubuntu-24.04:{rocm}"
    aws: {role: "arn:aws:iam::123456789012:role/ci-cache", region: us-east-1}
"""


def write_project(root, project=PROJECT, **workflows):
    (root / "matrix").mkdir(parents=True, exist_ok=True)
    for stem, text in {"project": project, **workflows}.items():
        (root / "matrix" / f"{stem}.yaml").write_bytes(dedent(text).lstrip("\n").encode())
    return root


def plan_of(root, project=PROJECT, **workflows):
    return load_plan(write_project(root, project, **workflows))


def problems_of(root, project=PROJECT, **workflows):
    with pytest.raises(BadFile) as refusal:
        plan_of(root, project, **workflows)
    return [str(problem) for problem in refusal.value.problems]


def run_module(module, *arguments, cwd, **options):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600, **options)


# Every project whose generated files are committed here.
COMMITTED_PROJECTS = [
    REPOSITORY,
    REPOSITORY / "tests/workflows/snapshots",
    *sorted(path.parent for path in REPOSITORY.glob("examples/*/matrix")),
]


def committed_workflows():
    return [path for root in COMMITTED_PROJECTS for path in root.glob(".github/workflows/*.yml")]
