"""The committed workflows are the snapshots: ours, the examples', and one of each executor."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.projects import COMMITTED_PROJECTS, REPOSITORY, committed_workflows, run_module

from cclmatrix.matrix.load import load_plan
from cclmatrix.remote.wheels import ruled_out
from cclmatrix.workflows.generate import pending_changes
from cclmatrix.workflows.render import render


@pytest.mark.parametrize("root", COMMITTED_PROJECTS, ids=lambda root: root.name)
def test_the_committed_files_are_what_is_rendered(root):
    plan = load_plan(root)
    rendering = render(plan)
    diff = "\n".join(change.diff for change in pending_changes(root, rendering.files))
    assert not diff, f"{diff}\nTo accept this, run scripts/regenerate."
    assert [*plan.warnings, *rendering.warnings, *ruled_out(plan)] == []


def test_the_snapshots_cover_each_executor_with_each_backend():
    jobs = load_plan(REPOSITORY / "tests/workflows/snapshots").jobs.values()
    # RCCL on v3 is refused.
    assert len({(job.runner.executor, job.backend.name) for job in jobs}) == 3 * 3 - 1


def test_zizmor_finds_nothing():
    zizmor = Path(sys.executable).with_name("zizmor")
    command = [zizmor, "--offline", "--strict-collection", *committed_workflows()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr


def test_check_jsonschema_finds_nothing():
    schema = "--builtin-schema=vendor.github-workflows"
    result = run_module("check_jsonschema", schema, *committed_workflows(), cwd=REPOSITORY)
    assert result.returncode == 0, result.stdout + result.stderr
