"""A container job, a job on the host and re-runs, one after another in one work folder."""

import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import pytest
from support.actions_service import event
from support.lasting_runner import RUNNER_USER, LastingRunner
from support.podman import IMAGE, toolkit_index
from support.projects import NOXFILE, run_module, write_project

pytestmark = pytest.mark.e2e

PROJECT = """
    tool: ./{wheel}
    retry: {{attempts: 1}}
    runners:
      container: {{labels: [self-hosted, lab], container: "{image}"}}
      host: {{labels: [self-hosted, lab]}}
"""
MATRIX = """
    backend: gloo
    on: push
    targets: {runner: host, torch: none}
    stages:
      build:
        runner: container
        run: |
          mkdir out && echo "attempt $GITHUB_RUN_ATTEMPT" | tee out/library >"$CCL_OUTPUT/note"
          ((GITHUB_RUN_ATTEMPT != 1))
        artifacts: out/library
      test:
        needs: build
        run: cp "$CCL_ARTIFACTS/library" "$CCL_OUTPUT"
"""
BUILD, TEST = "build-x-none", "test-x-none"


@pytest.fixture
def runner(tmp_path, distributions):
    wheel = distributions["wheel"]
    root = write_project(tmp_path, PROJECT.format(wheel=wheel.name, image=IMAGE), x=MATRIX)
    shutil.copy(wheel, root)
    (root / "noxfile.py").write_text(NOXFILE)
    assert run_module("cclmatrix", "generate", cwd=root).returncode == 0
    text = (root / ".github/workflows/x.yml").read_text()
    # Not in tmp_path, which only root may enter.
    with toolkit_index() as index, tempfile.TemporaryDirectory() as folder:
        yield LastingRunner(text, root, Path(folder), env=index.pip_env)


def artifact(runner, name):
    with tarfile.open(runner.store / f"{name}.tar") as archive:
        files = (member for member in archive if member.isfile())
        return {file.name.removeprefix("./"): archive.extractfile(file).read() for file in files}


def left_behind(runner):
    """The download cache is meant to stay."""
    paths = (path for path in runner.work.rglob("*") if "cclmatrix-cache" not in path.parts)
    return [
        path
        for path in paths
        if path.lstat().st_uid != RUNNER_USER or {".cclmatrix", "_temp"} & {path.parent.name}
    ]


def test_no_job_sees_or_leaves_anything_of_another(runner):
    run = runner.fire(event("push"))
    runner.finish()
    assert (run.ran, run.checks["gate-x"], left_behind(runner)) == ([BUILD], "failure", [])
    assert json.loads(artifact(runner, BUILD)[f"{BUILD}/lock.json"])["status"] == "failed"

    runner.rerun(run)
    runner.finish()
    assert (run.ran, run.checks["gate-x"], left_behind(runner)) == ([BUILD, TEST], "success", [])
    for job, name in ((BUILD, BUILD), (TEST, f"{TEST}-attempt2")):
        assert {path.partition("/")[0] for path in artifact(runner, name)} == {job}
    assert artifact(runner, f"{TEST}-attempt2")[f"{TEST}/output/library"] == b"attempt 2\n"

    # The runner dies in a container job, which leaves root's files and a lock that says "passed".
    runner.dies_after = f"nox -s {BUILD}"
    runner.rerun(run, everything=True)
    runner.finish()
    assert runner.work / "_temp/results" in left_behind(runner)
    run.needs[BUILD]["result"], run.needs[TEST]["result"] = "success", "failure"
    runner.rerun(run)
    runner.finish()
    assert (run.ran, run.checks["gate-x"]) == ([TEST], "failure")
    assert "A container left another user's files here" in run.log
    assert not (runner.store / f"{TEST}-attempt4.tar").exists()

    # The next container job puts that right.
    runner.dies_after = None
    runner.rerun(run, everything=True)
    runner.finish()
    assert (run.checks["gate-x"], left_behind(runner)) == ("success", [])
