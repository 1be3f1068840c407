import io
import stat
import sys
import zipfile

import pytest
from support.github_runs import FakeActions, zipped
from support.loopback import Answer

from cclmatrix.errors import BadInput, CheckFailed
from cclmatrix.remote.archive import fetch_artifact, unpack
from cclmatrix.remote.github import GitHub, Gone
from cclmatrix.remote.runs import Runs

ARCHIVE = zipped({"job/lock.json": "{}", "job/logs/run.log": "text"})


@pytest.fixture
def run(github):
    return FakeActions(github.add_repository("acme/ccl")).add_run()


@pytest.fixture
def fetch(run, tmp_path):
    def fetch(max_bytes=10_000):
        runs = Runs(GitHub(), "acme/ccl")
        (artifact,) = runs.artifacts(run.id, "job")
        fetch_artifact(runs, artifact, tmp_path / "out", max_bytes=max_bytes)
        return (tmp_path / "out/job/logs/run.log").read_text()

    return fetch


def test_downloads_once(github, run, fetch):
    run.add_artifact("job", ARCHIVE)
    assert fetch() == fetch() == "text"
    assert len(github.storage.requests) == 1


def test_a_terminal_gets_a_progress_bar(run, fetch, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    run.add_artifact("job", ARCHIVE)
    fetch()
    assert f"{len(ARCHIVE)}/{len(ARCHIVE)} bytes" in terminal.getvalue()


@pytest.mark.parametrize(
    "fault", [Answer(200, ARCHIVE, cut_short=True), Answer(200, zipped({"other": ""}))]
)
def test_a_damaged_download_starts_again_at_the_api(github, run, fetch, pauses, fault):
    path = run.path_of(run.add_artifact("job", ARCHIVE))
    github.storage.faults[path] = [fault]
    assert fetch() == "text"
    assert sum(request.path.endswith(path) for request in github.requests) == 2


def test_an_expired_artifact_is_named(run, fetch):
    run.expire(run.add_artifact("job", ARCHIVE))
    with pytest.raises(Gone, match="the artifact job has expired"):
        fetch()


def test_a_large_artifact_is_not_downloaded(github, run, fetch):
    run.add_artifact("job", ARCHIVE)
    with pytest.raises(BadInput, match="--max-size"):
        fetch(max_bytes=100)
    assert not github.storage.requests


def test_a_download_larger_than_listed_is_cut_off(run, fetch, tmp_path):
    run.add_artifact("job", ARCHIVE)["size_in_bytes"] = 1
    with pytest.raises(CheckFailed, match="more than 100 bytes"):
        fetch(max_bytes=100)
    assert not list(tmp_path.iterdir())


def member(name, *, kind=stat.S_IFREG, packing=zipfile.ZIP_STORED):
    info = zipfile.ZipInfo(name)
    info.external_attr, info.compress_type = (kind | 0o644) << 16, packing
    return info


@pytest.mark.parametrize(
    ("archive", "words"),
    [
        (zipped({"fine": "", "../escaped": ""}), "leads out"),
        (zipped({"a/../../escaped": ""}), "leads out"),
        (zipped({"/absolute": ""}), "leads out"),
        (zipped({"..\\escaped": ""}), "leads out"),
        (zipped({"a\x1b[2J": ""}), "not a usable file name"),
        (zipped({member("link", kind=stat.S_IFLNK): ".."}), "is a link"),
        (zipped({member("a", packing=zipfile.ZIP_BZIP2): ""}), "not packed as GitHub packs"),
        (zipped({"zeros": bytes(1_000_000)}), "over the limit"),
        (zipped({"a": "file", "a/b": "below a file"}), "cannot be unpacked"),
        (ARCHIVE[:50], "cannot be unpacked"),
    ],
    ids=lambda value: value if isinstance(value, str) else "zip",
)
def test_a_bad_archive_leaves_nothing(tmp_path, archive, words):
    (tmp_path / "a.zip").write_bytes(archive)
    with pytest.raises(BadInput, match=words):
        unpack(tmp_path / "a.zip", tmp_path / "out", title="it", max_bytes=10_000)
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]
