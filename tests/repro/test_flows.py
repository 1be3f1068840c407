"""Real jobs, run once and then reproduced."""

import json
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.clones import Clone, files_below
from support.github_runs import zipped
from support.locks import lock_text, make_lock
from support.projects import run_module

from cclmatrix.jobs.state.artifacts import Manifest, ManifestFile
from cclmatrix.jobs.state.lock import read_lock
from cclmatrix.jobs.state.source import sha256_of
from cclmatrix.matrix.load import load_plan
from cclmatrix.repro.causes import cause_in_log
from cclmatrix.repro.original import Downloads, OriginalRun, gather_artifacts

BUILD, TEST = "build-gloo-none", "test-gloo-none"
MATRIX = """
    backend: gloo
    on: push
    targets: {runner: cpu, torch: none}
    env: {SKIPPED: {var: QUARANTINE}}
    stages:
      build:
        run: echo compiling; mkdir -p dist; cp source dist/binary
        artifacts: dist/binary
      test:
        needs: build
        run: |
          echo "seed=$CCL_SEED skipped=$SKIPPED p2p=${NCCL_P2P_DISABLE-} token=${GITHUB_TOKEN-}."
          grep works "$CCL_ARTIFACTS/binary"
"""


@pytest.fixture(scope="module")
def ci(tmp_path_factory):
    """The repository after a red run, whose results are in `ci.results`."""
    folder = tmp_path_factory.mktemp("ci")
    ci = Clone(folder / "ccl")
    ci.commit("Start", {".gitignore": "dist", "source": "works"}, gloo=MATRIX)
    ci.git("switch", "--detach")
    ci.head = ci.commit("Break it", {"source": "broken"})
    ci.git("update-ref", "refs/pull/7/merge", ci.head)
    ci.results = folder / "results"
    runner = os.environ | {"SKIPPED": "flaky", "NCCL_P2P_DISABLE": "1"}
    ci.cclmatrix("run", TEST, "--seed=1234", f"--results={ci.results}", status=1, env=runner)
    ci.git("switch", "main")
    return ci


@pytest.fixture
def mine(ci, tmp_path):
    return Clone(tmp_path / "my work", of=ci.root)


@pytest.fixture
def run(ci, actions, monkeypatch):
    """That run on GitHub, whose git address leads to the repository on disk."""
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{ci.root}.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", actions.repository.url)
    run = actions.add_run(head=ci.head)
    uploaded = files_below(ci.results)
    for job, conclusion in ((BUILD, "success"), (TEST, "failure")):
        files = {name: content for name, content in uploaded.items() if name.startswith(job)}
        run.add_job(job, conclusion, files=files)
    return run


def test_from_a_pull_request_to_the_same_failure_and_on_to_a_fix(ci, github, actions, run, mine):
    url = actions.add_pull_request(7, ci.head)
    mine.write({"source": "works, and unsaved"})
    output = mine.cclmatrix("repro", url, input="y\n", folder="matrix", status=1)
    assert "seed=1234 skipped=flaky p2p=1 token=." in output
    assert "compiling" not in output
    assert "Reproduced: it failed in run here, as in CI." in output
    assert mine.git("status", "--short") == "M source"

    downloads = len(github.storage.requests)
    output = mine.cclmatrix("repro", url, "--here", status=0)
    assert "compiling" in output
    assert "seed=1234 skipped=flaky p2p=1" in output
    assert "Changed: it passed here, and failed in run in CI." in output
    assert len(github.storage.requests) == downloads


def test_todays_tests_can_run_on_the_build_that_ci_made(run, mine):
    mine.write({"source": "works, and unsaved"})
    output = mine.cclmatrix("repro", run.url, "--here", "--reuse-wheels", input="y\n", status=1)
    assert "Go on?" in output
    assert "compiling" not in output
    assert "Unchanged: it failed in run here, as in CI." in output


def test_a_shell_opens_in_the_job_as_it_was(run, mine):
    typed = 'echo "<$(cat source) $(cat "$CCL_ARTIFACTS/binary") $CCL_SEED $SKIPPED>"\n'
    output = mine.cclmatrix("repro", run.url, "--yes", "--shell", input=typed, status=0)
    assert "<broken broken 1234 flaky>" in output
    assert "Not reproduced" not in output


def test_a_shard_runs_its_failed_test_although_the_split_has_changed(clone):
    command = f"PYTEST_CURRENT_TEST= {shlex.quote(sys.executable)} -m pytest -p no:cacheprovider"
    stages = json.dumps({"test": {"shards": 2, "run": command}})
    matrix = f"backend: gloo\non: push\ntargets: {{runner: cpu, torch: none}}\nstages: {stages}"
    tests = "def test_a(): assert False\ndef test_b(): assert False\n"
    clone.commit("Start", {".gitignore": "__pycache__", "test_it.py": tests}, gloo=matrix)
    shard = f"{TEST}-shard1of2"
    clone.cclmatrix("run", shard, status=1)
    lock = clone.root / ".cclmatrix" / shard / "lock.json"
    (failed,) = (test.id for test in read_lock(lock).tests[0].failures)
    (other,) = {"test_it.py::test_a", "test_it.py::test_b"} - {failed}
    seconds = {"test_it.py::test_a": 1, "test_it.py::test_b": 2}  # which swaps the two
    clone.write({"matrix/durations.json": json.dumps({"seconds": seconds})})

    output = clone.cclmatrix("repro", lock, "--here", status=1)
    assert "2 failed" in output
    assert re.search(f"{other} +did not fail +failed", output)


def test_a_build_that_has_expired_runs_again(run, mine):
    run.expire(run.artifacts[-1])
    output = mine.cclmatrix("repro", run.url, "--yes", status=1)
    assert f"{BUILD} will be built here" in output
    assert "compiling" in output
    assert "Reproduced" in output


def test_another_build_is_not_taken_for_the_one_that_was_tested(ci, run, tmp_path):
    manifest = json.loads((ci.results / BUILD / "manifest.json").read_text())
    run.add_artifact(
        BUILD, zipped({f"{BUILD}/manifest.json": json.dumps(manifest | {"commit": "b" * 40})})
    )
    source = {"commit": ci.head, "run_url": run.url}
    lock = make_lock(source=source, started=run.artifacts[1]["created_at"].replace("Z", "+00:00"))

    def is_spared(folder):
        downloads = Downloads(folder=folder, max_bytes=10**6)
        needs = [load_plan(ci.root).job(BUILD)]
        return gather_artifacts(
            OriginalRun(lock=lock, folder=folder / TEST), needs, downloads, folder / "built"
        )

    assert is_spared(tmp_path / "with both attempts")
    del run.artifacts[-1]
    assert not is_spared(tmp_path / "with the later one")


def test_a_later_build_of_the_same_commit_is_told_by_any_files_hash(tmp_path):
    folder = tmp_path / BUILD
    (folder / "artifacts").mkdir(parents=True)
    (folder / "artifacts/lib.so").write_text("later")
    later = sha256_of(folder / "artifacts/lib.so")
    files = {"lib.so": ManifestFile(sha256=later)}
    Manifest(job=BUILD, commit="a" * 40, python="3.12.1", files=files).write(
        folder / "manifest.json"
    )
    (folder / "lock.json").write_text(lock_text(job=BUILD, started="2026-12-02T00:00:00+00:00"))

    def is_reused(**fields):
        original = OriginalRun(lock=make_lock(**fields), folder=tmp_path / TEST)
        need = SimpleNamespace(id=BUILD, artifacts=("lib.so",))
        return gather_artifacts(original, [need], None, Path(tempfile.mkdtemp(dir=tmp_path)))

    assert is_reused(artifacts={BUILD: {"lib.so": later}})
    assert not is_reused(artifacts={BUILD: {"lib.so": "0" * 64}})
    assert not is_reused(artifacts={BUILD: {"lib.so": later, "gone.h": later}})
    assert not is_reused()  # a lock with no hashes, from before that build
    assert is_reused(started="2026-12-03T00:00:00+00:00")
    (folder / "artifacts/lib.so").write_text("damaged")
    assert not is_reused(artifacts={BUILD: {"lib.so": later}})


def test_a_known_cause_is_found_in_the_log_beside_a_lock(tmp_path):
    log = tmp_path / "job.log"
    log.write_text("$ grep 'No space left on device' x\n" + "line\n" * 10**6)
    assert cause_in_log(log) is None
    log.write_text("warning: other processes hold GPU memory, so\n" + log.read_text())
    assert cause_in_log(log).startswith("Cause: other processes held the GPUs.")


def test_nox_reproduces_a_local_lock_with_the_build_beside_it(ci):
    ci.write({"noxfile.py": "from cclmatrix.nox import register\nregister()\n"})
    lock = ci.results / TEST / "lock.json"
    result = run_module("nox", "-s", "repro", "--", lock, "--yes", cwd=ci.root)
    assert result.returncode == 1
    assert "compiling" not in result.stdout
    assert "nothing that a lock records differs" in result.stdout, result.stdout + result.stderr
    assert "Reproduced: it failed in run here, as in the lock." in result.stdout
