"""Reproduce real runs after the world has moved on: the index, the Python at hand, the image."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.clones import Clone
from support.podman import IMAGE, podman_env, toolkit_index
from support.projects import write_project
from support.wheel_index import WheelIndex, days_ago

pytestmark = pytest.mark.e2e

YESTERDAY, TODAY = (f"2.17.0.dev{days_ago(days)}+cpu" for days in (1, 0))


@pytest.fixture
def clone(tmp_path):
    return Clone(tmp_path / "my work")


def lock_of(clone, job):
    return clone.root / ".cclmatrix" / job / "lock.json"


def row(output, what):
    (line,) = (line for line in output.splitlines() if line.startswith(f"{what}  "))
    return line.removeprefix(what).split()


def test_the_same_versions_while_they_exist_and_then_the_nearest(clone):
    job = "test-gloo-nightly"
    with WheelIndex() as index:
        env = os.environ | index.pip_env
        index.add_torch(YESTERDAY)
        for name in ("kept", "withdrawn"):
            index.add(name, "1.0")
        matrix = f"""
            backend: gloo
            on: push
            targets: {{runner: cpu, torch: nightly, index: "{index.url}"}}
            setup: pip install kept withdrawn
            stages:
              test:
                run: python -c "import torch, kept; print(torch.__version__, kept.__version__); 1/0"
        """
        clone.commit("Start", gloo=matrix)
        clone.cclmatrix("run", job, status=1, env=env)

        index.add_torch(TODAY)
        del index.routes["/withdrawn/"]
        for name in ("kept", "withdrawn"):
            index.add(name, "2.0")
        output = clone.cclmatrix("repro", lock_of(clone, job), "--yes", status=1, env=env)
        assert f"{YESTERDAY} 1.0" in output
        assert row(output, "package withdrawn") == ["1.0", "2.0"]
        assert "Reproduced" in output

        downloads = len(index.downloads)
        output = clone.cclmatrix("repro", lock_of(clone, job), "--here", status=1, env=env)
        assert f"{YESTERDAY} 1.0" in output
        assert len(index.downloads) == downloads

        del index.routes["/torch/"]
        index.add_torch(TODAY)
        env["CCLMATRIX_STATE"] = str(clone.root.parent / "another machine")
        output = clone.cclmatrix("repro", lock_of(clone, job), "--yes", status=1, env=env)
        assert f"{TODAY} 1.0" in output
        assert row(output, "torch") == [YESTERDAY, TODAY]


def test_a_preinstalled_torch_is_reused_and_compared_and_the_suite_gets_its_seed(clone):
    job = "test-gloo-preinstalled"
    matrix = """
        backend: gloo
        on: push
        targets: {runner: cpu, torch: preinstalled}
        stages:
          test: {smoke: {ranks: 2, cases: broadcast-float32}}
    """
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    clone.commit("Start", gloo=matrix)
    clone.cclmatrix("run", job, "--seed=4321", status=0, env=env)
    lock = json.loads(lock_of(clone, job).read_text())
    installed, lock["torch"]["version"] = lock["torch"]["version"], "2.6.0"
    lock_of(clone, job).write_text(json.dumps(lock))

    output = clone.cclmatrix("repro", lock_of(clone, job), "--yes", status=0, env=env)
    assert row(output, "torch") == ["2.6.0", installed]
    report = clone.root / f".cclmatrix/repro/jobs/{job}/reports/smoke.json"
    assert json.loads(report.read_text())["seed"] == 4321


def test_large_files_arrive_though_git_lfs_was_never_set_up_for_this_user(clone, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    job = "test-gloo-none"
    matrix = """
        backend: gloo
        on: push
        targets: {runner: cpu, torch: none}
        checkout: {lfs: true}
        stages:
          test: {run: cat weights.bin}
    """
    clone.git("remote", "add", "origin", clone.root.as_uri())
    clone.git("lfs", "install", "--local")
    clone.git("lfs", "track", "*.bin")
    clone.commit("Start", {"weights.bin": "the real weights\n"}, gloo=matrix)
    assert "oid sha256:" in clone.git("show", "HEAD:weights.bin")
    clone.cclmatrix("run", job, status=0)
    for _ in ("a fresh checkout", "the same one"):
        output = clone.cclmatrix("repro", lock_of(clone, job), "--yes", status=0)
        assert "the real weights" in output
        assert "was changed since" not in output


@pytest.fixture
def podman():
    """Runs podman. `name` is an image's, at a registry that is ours and serves none."""
    with toolkit_index() as index:

        def podman(*arguments, input=None):
            command = ["podman", *arguments]
            done = subprocess.run(
                command, env=podman.env, input=input, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            return done.stdout.split()

        podman.env = os.environ | podman_env() | index.pip_env
        podman.name = f"{index.url.removeprefix('http://')}/ci"
        yield podman
        podman("rmi", "--force", "--no-prune", *podman("images", "--quiet", podman.name))


def test_the_image_that_ran_while_it_exists_and_then_its_tag(clone, podman):
    def publish(day):
        tags = [f"--tag={podman.name}:{tag}" for tag in ("latest", day)]
        podman("build", "--pull=never", *tags, "-", input=f"FROM {IMAGE}\nENV BUILT={day}\n")

    job = "test-gloo-none"
    project = f"""
        tool: "."
        retry: {{attempts: 1}}
        runners: {{box: {{labels: box, container: "{podman.name}:latest"}}}}
    """
    matrix = """
        backend: gloo
        on: push
        targets: {runner: box, torch: none}
        stages:
          test: {run: 'echo "the image of $BUILT"; false'}
    """
    clone.commit("Start", project=project, gloo=matrix)
    publish("monday")
    clone.cclmatrix("run", job, status=1, env=podman.env)
    publish("tuesday")
    output = clone.cclmatrix("repro", lock_of(clone, job), "--yes", status=1, env=podman.env)
    assert "the image of monday" in output
    assert "nothing that a lock records differs" in output

    podman("rmi", "--no-prune", f"{podman.name}:monday")
    output = clone.cclmatrix("repro", lock_of(clone, job), "--yes", status=1, env=podman.env)
    assert "the image of tuesday" in output
    assert len(set(row(output, "image"))) == 2


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        ("{run: 'true'}", "no version fails: the job passes with 2.13.0"),
        ("{run: 'false'}", "no version passes: the job fails with 2.12.0"),
        ("{prepare: 'false', run: 'true'}", "before any torch was installed"),
    ],
)
def test_bisect_blames_no_release_without_a_pass_and_a_failure(clone, stage, words):
    shutil.rmtree(clone.root / ".git")
    with WheelIndex() as index:
        for version in ("2.12.0", "2.13.0"):
            index.add_torch(version)
        targets = "{runner: cpu, torch: 2.13.0}"
        matrix = f"{{backend: gloo, on: push, targets: {targets}, stages: {{test: {stage}}}}}"
        write_project(clone.root, gloo=matrix)
        arguments = ("test-gloo-2.13.0", "--good=2.12", "--bad=2.13", f"--index={index.url}")
        output = clone.cclmatrix("bisect", *arguments, status=1, env=os.environ | index.pip_env)
    assert words in output
