"""What is read from a lock, what is put back, and what is compared."""

import pytest
from support.github_runs import zipped
from support.locks import JOB, lock_text, make_lock
from support.projects import plan_of

from cclmatrix.repro.differences import run_differences
from cclmatrix.repro.pinning import pins_of, with_other_torch

DIGEST = "sha256:" + "d" * 64
MATRIX = """
    backend: nccl
    on: push
    targets: {runner: dgx, cuda: 13.0, torch: nightly}
    env:
      NCCL_ALGO: Tree
      SKIPPED: {var: QUARANTINE}
      PIP_INDEX_URL: {var: MIRROR}
      KEY: {secret: KEY}
"""


@pytest.fixture
def job(tmp_path):
    (job,) = plan_of(tmp_path, nccl=MATRIX).jobs.values()
    return job


def test_packages_from_an_index_are_pinned(job):
    packages = {"torch": "2.13.0", "six": "1.0", "own": "0.1", "py-x": "2", "nvidia-nccl": "2.29"}
    pins = pins_of(make_lock(packages=packages, unindexed=["own"]), job, unpinned=["Py_X"])
    assert pins.packages == {"six": "1.0", "nvidia-nccl": "2.29"}
    assert with_other_torch(pins, "2.14.0").packages == {"six": "1.0"}


def test_a_lock_chooses_the_digest_but_not_the_image(job):
    def image(name):
        return pins_of(make_lock(image={"name": name, "digest": DIGEST}), job).image

    assert image(job.container.image) == f"{job.container.image}@{DIGEST}"
    assert image("stranger/image:1") is None


def test_only_portable_settings_and_the_jobs_own_variables_come_back(job, monkeypatch):
    monkeypatch.setenv("NCCL_DEBUG", "INFO")
    lock = make_lock(
        env={"SKIPPED": "test_a or test_b", "PIP_INDEX_URL": "x", "KEY": "x", "LD_PRELOAD": "x"},
        settings={
            "NCCL_P2P_DISABLE": "1",
            "NCCL_ALGO": "Ring",
            "NCCL_DEBUG": "WARN",
            "NCCL_DEBUG_FILE": "setup.py",
            "NCCL_NET_PLUGIN": "other",
            "NCCL_SOCKET_IFNAME": "eth7",
            "NCCL_UNKNOWN": "/some/path",
            "CUDA_VISIBLE_DEVICES": "6,7",
            "BASH_ENV": "x",
        },
    )
    assert pins_of(lock, job).env == {"NCCL_P2P_DISABLE": "1", "SKIPPED": "test_a or test_b"}


def test_differences_name_gpus_driver_and_packages():
    def machine(model, count, driver):
        gpus = [{"vendor": "NVIDIA", "model": model, "driver": driver}] * count
        return {"system": "Linux", "architecture": "x86_64", "cpus": 8, "gpus": gpus}

    common = {"python": "3.12.4", "torch": {"version": "2.13.0"}}
    then = make_lock(hardware=machine("A10G", 4, "570"), packages={"a": "1", "b": "1"}, **common)
    here = make_lock(hardware=machine("H100", 2, "580"), packages={"a": "2"}, **common)
    assert [(each.what, each.then, each.here) for each in run_differences(then, here)] == [
        ("GPUs", "4 x A10G", "2 x H100"),
        ("driver", "570", "580"),
        ("package a", "1", "2"),
        ("package b", "1", "none"),
    ]
    assert run_differences(then, then) == []


@pytest.mark.parametrize("source", ["results/test/lock.json", "results/test", "results", "a.zip"])
def test_a_lock_may_be_a_file_a_folder_or_an_artifact(clone, invoke, source):
    files = {"test/lock.json": lock_text(), "build/lock.json": lock_text(job="b", status="passed")}
    clone.write({f"results/{name}": text for name, text in files.items()})
    (clone.root / "a.zip").write_bytes(zipped(files))
    assert f"{JOB} failed in run" in invoke("repro", "--dry-run", source, status=0)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not a valid lock"),
        (lock_text(source={"commit": "--upload-pack=x"}), "commit"),
        (lock_text(source={"commit": "a" * 40, "repository": "--upload-pack=x"}), "repository"),
        (lock_text(source={"commit": "a" * 40, "folder": "../.."}), "folder"),
        (lock_text(packages={"--index-url": "1"}), "packages"),
        (lock_text(packages={"six": "1 --pre"}), "packages"),
        (lock_text(job="../../job"), "job"),
        (lock_text(source={}), "names no commit"),
    ],
    ids=lambda value: value[:16],
)
def test_a_bad_lock_is_refused(clone, invoke, text, words):
    clone.write({"lock.json": text})
    assert words in invoke("repro", "--yes", "lock.json", status=2)


@pytest.mark.parametrize(("answer", "words"), [("n\n", "nothing was run."), ("", "Pass --yes.")])
def test_says_whose_code_and_touches_nothing_without_consent(clone, invoke, answer, words):
    commit = clone.commit("Try a faster ring")
    clone.write({"lock.json": lock_text(source={"commit": commit, "dirty": True})})
    output = invoke("repro", "lock.json", input=answer, status=2)
    assert f"{commit[:12]} Author: Try a faster ring" in output
    assert "uncommitted changes" in output
    assert words in output
    assert not (clone.root / ".cclmatrix/repro/source").exists()


def test_a_machine_without_the_gpus_stops_before_any_download(clone, invoke, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    matrix = "{backend: nccl, on: push, targets: {runner: box, cuda: 13.0, torch: nightly}}"
    gpus = [{"vendor": "NVIDIA", "model": "A10G"}] * 2
    lock = lock_text(
        job="test-nccl-cuda13.0-nightly",
        source={"commit": clone.commit("Add CI", nccl=matrix)},
        hardware={"system": "Linux", "architecture": "x86_64", "cpus": 8, "gpus": gpus},
        ranks=2,
    )
    clone.write({"lock.json": lock})
    output = invoke("repro", "--yes", "lock.json", status=3)
    assert "2 x A10G" in output
    assert "cannot run here: needs 2 NVIDIA GPUs" in output


def test_a_commit_without_a_matrix_does_not_borrow_todays(clone, invoke):
    before = clone.commit("Start")
    clone.commit("Add CI", nccl=MATRIX)
    clone.write({"lock.json": lock_text(source={"commit": before})})
    assert "has no matrix" in invoke("repro", "--yes", "lock.json", status=2)
