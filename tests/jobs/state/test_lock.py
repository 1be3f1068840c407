import json
import os
import subprocess

import pytest

from cclmatrix.errors import BadInput
from cclmatrix.jobs.state.lock import Source, read_lock
from cclmatrix.jobs.state.source import describe_source
from cclmatrix.records import MAX_RECORD_BYTES

LOCK = {
    "format": 1,
    "job": "test-gloo-2.13.0",
    "status": "failed",
    "cclmatrix": "0.1.0",
    "started": "2026-12-25T04:36:53+00:00",
    "source": {},
    "hardware": {"system": "Linux", "architecture": "x86_64", "cpus": 2},
    "ranks": 4,
    "seed": 7,
}


def read(tmp_path, content):
    (tmp_path / "lock.json").write_text(content)
    return read_lock(tmp_path / "lock.json")


def test_fields_of_a_later_version_are_passed_over(tmp_path):
    assert read(tmp_path, json.dumps(LOCK | {"new": 1})).seed == 7


@pytest.mark.parametrize(
    "fields",
    [
        {"format": 2},
        {"job": "../elsewhere"},
        {"source": {"repository": "--upload-pack=x"}},
        {"source": {"commit": "main"}},
        {"source": {"commit": "a" * 40 + "\n"}},
        {"source": {"folder": "../up"}},
        {"source": {"folder": "/etc"}},
        {"source": {"actor": "\x1b[2J"}},
        {"packages": {"--index-url": "1.0"}},
        {"packages": {"six": "1.0\n--pre"}},
        {"torch": {"version": "2.13 @ http://example.com"}},
        {"image": {"name": "--privileged"}},
        {"python": "3.12 --x"},
        {"seed": "7"},
    ],
)
def test_a_lock_that_could_mislead_pip_git_or_a_terminal_is_refused(tmp_path, fields):
    with pytest.raises(BadInput, match=f"not a valid lock: {next(iter(fields))}"):
        read(tmp_path, json.dumps(LOCK | fields))


@pytest.mark.parametrize(
    "content", ["", "[]", "[" * 100_000, " " * (MAX_RECORD_BYTES + 1)], ids=len
)
def test_what_is_no_lock_is_refused(tmp_path, content):
    with pytest.raises(BadInput, match=r"lock\.json: "):
        read(tmp_path, content)


def test_the_source_is_the_commit_and_the_remote_without_its_login(project):
    (project.root / "sub").mkdir(parents=True)
    (project.root / "sub/file").write_text("1")
    commit = project.commit()
    remote = ["git", "remote", "add", "origin", "https://me:token@example.com/a/b.git"]
    subprocess.run(remote, cwd=project.root, check=True)
    source = describe_source(project.root / "sub")
    assert (source.repository, source.folder) == ("https://example.com/a/b.git", "sub")
    assert (source.commit, source.dirty) == (commit, False)
    (project.root / "sub/file").write_text("2")
    assert describe_source(project.root).dirty is True


def test_with_no_git_the_source_is_what_github_says(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    assert describe_source(tmp_path) == Source()
    event = {"pull_request": {"head": {"repo": {"full_name": "fork/ccl"}}}}
    (tmp_path / "event.json").write_text(json.dumps(event))
    for name, value in {
        "ACTIONS": "true",
        "WORKSPACE": str(tmp_path),
        "EVENT_PATH": str(tmp_path / "event.json"),
        "REPOSITORY": "acme/ccl",
        "RUN_ID": "12",
        "SHA": "a" * 40,
    }.items():
        monkeypatch.setenv(f"GITHUB_{name}", value)
    assert describe_source(tmp_path) == Source(
        repository="https://github.com/acme/ccl",
        commit="a" * 40,
        head_repository="fork/ccl",
        run_url="https://github.com/acme/ccl/actions/runs/12",
    )
