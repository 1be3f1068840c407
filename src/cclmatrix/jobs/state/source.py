"""Which code a job runs on: its commit, and a digest of its files."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from cclmatrix import git
from cclmatrix.gha.event_file import event_value
from cclmatrix.jobs.state.lock import Source
from cclmatrix.records import as_line
from cclmatrix.report import console

_NEVER_SOURCES = {".cclmatrix", ".git", ".nox", ".tox", ".venv", "__pycache__", "node_modules"}
_LARGEST_FILE_READ = 64 * 1024 * 1024


def describe_source(root: Path) -> Source:
    # With no git, GitHub unpacks an archive in its workspace.
    top = git.top_folder(root) or Path(os.environ.get("GITHUB_WORKSPACE") or root).resolve()
    changes = git.ask(root, "status", "--porcelain")
    remote = _remote_url(root)
    here = Source(
        repository=remote if re.match(r"[\w/]", remote) else None,
        commit=git.head_commit(root),
        dirty=None if changes is None else bool(changes),
        folder="/".join(root.relative_to(top).parts) if root.is_relative_to(top) else "",
        ref=as_line(git.ask(root, "symbolic-ref", "--quiet", "HEAD") or "") or None,
    )
    return _with_github_facts(here) if console.on_github() else here


def tracked_files(root: Path) -> list[Path]:
    return list(_listed(root, "--cached", "--recurse-submodules") or ())


def untracked_files(root: Path, state: Path) -> list[Path]:
    """Less the usual caches, and what git ignores. With no git, every file is untracked."""
    listed = _listed(root, "--others", "--exclude-standard")
    return [
        path
        for path in (_walk(root, state) if listed is None else listed)
        if not path.is_relative_to(state) and not any(map(_is_cache, path.relative_to(root).parts))
    ]


def digest_of_files(paths: Iterable[Path]) -> str:
    """By content, so that a switch of branches and back costs no build."""
    digest = hashlib.sha256()
    for path in sorted(set(paths)):
        try:
            facts = path.lstat()
            if not path.is_file():
                content = str(path.readlink())  # of a folder there is nothing to take
            elif path.stat().st_size <= _LARGEST_FILE_READ:
                content = sha256_of(path)
            else:
                content = f"{facts.st_size} {facts.st_mtime_ns}"
        except OSError:
            continue
        digest.update(os.fsencode(f"{path}\0{facts.st_mode & 0o100}\0{content}\0"))
    return digest.hexdigest()


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1024 * 1024):
            digest.update(block)
    return digest.hexdigest()


def _remote_url(root: Path) -> str:
    remotes = (git.ask(root, "remote") or "").split()
    if not remotes:
        return ""
    url = git.ask(root, "remote", "get-url", "--", "origin" if "origin" in remotes else remotes[0])
    return as_line(re.sub(r"^(https?://)[^/]*@", r"\1", url or ""))


def _with_github_facts(here: Source) -> Source:
    def variable(name: str) -> str | None:
        return as_line(os.environ.get(f"GITHUB_{name}", "")) or None

    repository, run_url = here.repository, None
    if variable("REPOSITORY"):
        repository = f"{variable('SERVER_URL') or 'https://github.com'}/{variable('REPOSITORY')}"
        if variable("RUN_ID"):
            run_url = f"{repository}/actions/runs/{variable('RUN_ID')}"
    commit = variable("SHA") or ""
    head = event_value("pull_request", "head", "repo", "full_name")
    return Source(
        repository=repository,
        commit=here.commit or (commit if git.OBJECT_NAME.fullmatch(commit) else None),
        dirty=here.dirty,
        folder=here.folder,
        ref=variable("REF"),
        actor=variable("ACTOR"),
        head_repository=as_line(str(head)) if head else None,
        run_url=run_url,
    )


def _listed(root: Path, *selection: str) -> Iterator[Path] | None:
    # A project that lies in an ignored folder of some checkout has no files by git's account.
    if git.ask(root, "check-ignore", "."):
        return None
    names = git.ask(root, "ls-files", "-z", *selection)
    return None if names is None else (root / name for name in names.split("\0") if name)


def _walk(root: Path, state: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(root):
        folders[:] = [
            name for name in folders if not _is_cache(name) and Path(parent, name) != state
        ]
        yield from (Path(parent, name) for name in files)


def _is_cache(name: str) -> bool:
    return name in _NEVER_SOURCES or (name.startswith(".") and name.endswith("_cache"))
