import base64
import shutil

import pytest
from support.clones import Clone, files_below, git
from support.github import TOKEN
from support.loopback import Answer

from cclmatrix.errors import CannotRunHere
from cclmatrix.matrix.plan import Checkout
from cclmatrix.repro.checkout import GitCommit, take_snapshot


@pytest.fixture
def upstream(tmp_path):
    upstream = Clone(tmp_path / "upstream")
    upstream.commit("Start", {"code": "one"})
    return upstream


def test_a_commit_that_is_here_is_not_fetched_and_the_clone_is_only_read(clone, github, tmp_path):
    old = clone.commit("Start", {"code": "old"})
    clone.commit("Go on", {"code": "new"})
    clone.write({"code": "unsaved"})
    before = files_below(clone.root)
    GitCommit(name=old, repository=f"{github.url}/acme/ccl", clone=clone.root).check_out(
        tmp_path / "c"
    )
    assert (tmp_path / "c/code").read_text() == "old"
    assert files_below(clone.root) == before
    assert not github.requests


def test_a_merge_commit_that_no_branch_holds_is_fetched(upstream, tmp_path):
    mine = Clone(tmp_path / "mine", of=upstream.root)
    upstream.git("switch", "--detach")
    merge = upstream.commit("Merge", {"code": "merged"})
    upstream.git("update-ref", "refs/pull/7/merge", merge)
    GitCommit(name=merge, repository=str(upstream.root), clone=mine.root).check_out(tmp_path / "c")
    assert (tmp_path / "c/code").read_text() == "merged"


def test_the_users_own_address_for_the_repository_comes_first(upstream, clone, tmp_path):
    clone.git("remote", "add", "mine", f"file://{upstream.root}/")
    head, closed_to_us = upstream.git("rev-parse", "HEAD"), f"{upstream.root}.git"
    GitCommit(name=head, repository=closed_to_us, clone=clone.root).check_out(tmp_path / "c")
    assert (tmp_path / "c/code").read_text() == "one"


def test_a_private_repository_is_offered_the_token_last(github, tmp_path):
    github.answer = lambda request: Answer(404)
    commit = GitCommit(name="a" * 40, repository=f"{github.url}/acme/ccl", clone=None)
    with pytest.raises(CannotRunHere, match="use --here") as caught:
        commit.check_out(tmp_path / "c")
    basic = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
    assert [each.headers["Authorization"] for each in github.requests] == [None, f"Basic {basic}"]
    assert basic not in str(caught.value)
    assert not (tmp_path / "c").exists()


@pytest.mark.parametrize("address", ["ext::true", "helper://x", "ssh://-V/x", "-V:x"])
def test_git_is_given_only_ordinary_addresses(tmp_path, address):
    with pytest.raises(CannotRunHere, match="no address that git may be given"):
        GitCommit(name="a" * 40, repository=address, clone=None).check_out(tmp_path / "c")


def test_edits_in_an_earlier_checkout_are_kept_and_mentioned(upstream, tmp_path, capsys):
    commit = GitCommit(name=upstream.git("rev-parse", "HEAD"), repository=None, clone=upstream.root)
    commit.check_out(tmp_path / "c")
    (tmp_path / "c/code").write_text("print(rank)")
    commit.check_out(tmp_path / "c")
    assert (tmp_path / "c/code").read_text() == "print(rank)"
    assert "was changed since" in capsys.readouterr().err


def test_history_tags_and_submodules_follow_the_jobs_checkout(
    upstream, clone, tmp_path, monkeypatch
):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    clone.commit("Start")
    clone.git("tag", "v1")
    clone.git("submodule", "add", "../upstream", "vendored")
    commit = GitCommit(name=clone.commit("Vendor"), repository=str(clone.root), clone=clone.root)
    folder = tmp_path / "c"
    commit.check_out(folder)
    commit.complete(folder, Checkout())
    assert git(folder, "rev-list", "--count", "HEAD") == "1\n"
    commit.complete(folder, Checkout(fetch_depth=0, submodules="true"))
    assert git(folder, "describe", "--tags").startswith("v1-1-")
    assert (folder / "vendored/code").read_text() == "one"


def test_a_submodule_comes_from_the_clone_and_one_that_is_nowhere_cannot_run(
    upstream, clone, tmp_path, monkeypatch
):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    clone.git("submodule", "add", str(upstream.root), "a lib")
    head = clone.commit("Vendor")
    shutil.rmtree(upstream.root)
    commit = GitCommit(name=head, repository=None, clone=clone.root)
    commit.check_out(tmp_path / "c")
    for _ in range(2):
        commit.complete(tmp_path / "c", Checkout(submodules="recursive"))
    assert (tmp_path / "c/a lib/code").read_text() == "one"
    assert git(tmp_path / "c", "status", "--porcelain") == ""

    shutil.rmtree(clone.root / "a lib")
    commit.check_out(tmp_path / "d")
    with pytest.raises(CannotRunHere, match="clone that has its submodules"):
        commit.complete(tmp_path / "d", Checkout(submodules="true"))


def test_a_snapshot_has_todays_sources_and_no_leftovers(clone, tmp_path):
    head = clone.commit("Start", {".gitignore": "build/", "a/edited": "old", "deleted": "old"})
    clone.write({"a/edited": "new", "a/added": "new", "a/build/stale.o": ""})
    (clone.root / "deleted").unlink()
    copy = tmp_path / "copy"
    root = take_snapshot(clone.root / "a", Checkout(), copy, clone.root / "a/.cclmatrix")
    assert files_below(copy / root) == {"edited": b"new", "added": b"new"}
    assert git(copy, "rev-parse", "HEAD").strip() == head
    assert git(copy, "status", "--short").strip() == clone.git("status", "--short")


def test_large_files_without_git_lfs_are_refused_with_the_cause(upstream, tmp_path, monkeypatch):
    commit = GitCommit(name=upstream.git("rev-parse", "HEAD"), repository=None, clone=upstream.root)
    commit.check_out(tmp_path / "c")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(CannotRunHere, match="git-lfs is not installed"):
        commit.complete(tmp_path / "c", Checkout(lfs=True))
