"""Which code a job runs on: its commit, and its files."""

from __future__ import annotations

import ast
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cclmatrix import git
from cclmatrix.gha.event_file import event_value
from cclmatrix.jobs.state.lock import Source
from cclmatrix.records import as_line
from cclmatrix.remote.settings import without_credentials
from cclmatrix.report import console

_LARGEST_FILE_READ = 64 * 1024 * 1024
_TOOL_FOLDERS = {".cclmatrix", ".git", ".nox", ".tox", ".venv", "__pycache__", "node_modules"}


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


@dataclass(frozen=True, kw_only=True)
class SourceFiles:
    """The files of a repository and its submodules, without those that git ignores."""

    top: Path
    tracked: set[Path] = field(default_factory=set)
    untracked: set[Path] = field(default_factory=set)  # with no git, all of them


def list_sources(root: Path, state: Path, *, follow_links: bool = False) -> SourceFiles:
    """Of the whole repository that holds `root`: a build may read any part of it.

    `follow_links` adds what lies in linked folders outside it.
    """
    top = git.top_folder(root)
    # Neither a repository that ignores the project, nor one of dotfiles, is the project's own.
    if not top or top == Path.home() or git.ask(root, "check-ignore", "."):
        top = root
    sources = SourceFiles(top=top)
    folders = [top]
    for folder in folders:
        for path, is_tracked in _listed_by_git(folder, state) or _walk(folder, state):
            if path.is_symlink() or not path.is_dir():
                (sources.tracked if is_tracked else sources.untracked).add(path)
            elif path not in folders:  # a submodule, or another repository
                folders.append(path)
            if follow_links and path.is_symlink() and os.path.isdir(path):  # noqa: PTH112
                target = path.resolve()
                if not any(map(target.is_relative_to, (state, *folders))):
                    folders.append(target)
    return sources


def is_tool_folder(name: str) -> bool:
    return name in _TOOL_FOLDERS or (name.startswith(".") and name.endswith("_cache"))


def digest_of_files(paths: Iterable[Path]) -> str:
    contents = [(str(path), content_of(path)) for path in sorted(set(paths))]
    return hashlib.sha256(ascii(contents).encode()).hexdigest()


def content_of(path: Path) -> str | None:
    """By content, so that a switch of branches and back costs no build. None if it is absent."""
    if not os.path.lexists(path):
        return None
    link = f" -> {path.readlink()}" if path.is_symlink() else ""
    with suppress(OSError):
        if not path.is_file():
            return f"not a file{link}"
        if (facts := path.stat()).st_size <= _LARGEST_FILE_READ:
            return f"{sha256_of(path)}{' executable' if facts.st_mode & 0o100 else ''}{link}"
    return f"{version_of(path)}{link}"


def version_of(path: Path) -> tuple[int, int, int] | None:
    """Changes with every write. Not the ctime, which the hard links of an sdist change too."""
    try:
        facts = path.stat()
    except OSError:
        return None
    return (facts.st_ino, facts.st_size, facts.st_mtime_ns) if path.is_file() else None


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
    return as_line(without_credentials(url or ""))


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


def _listed_by_git(folder: Path, state: Path) -> list[tuple[Path, bool]]:
    """Each path, and whether it is tracked. Empty where git has no answer."""
    if git.ask(folder, "check-ignore", "."):
        return []
    # Quoted and not -z, so that a name that is not UTF-8 arrives whole.
    command = ["-c", "core.quotePath=true", "ls-files", "-t", "-c", "-o", "--exclude-standard"]
    found = []
    for line in (git.ask(folder, *command) or "").splitlines():
        is_tracked, name = line[0] != "?", line[2:]
        if name.startswith('"'):
            name = os.fsdecode(ast.literal_eval(f"b{name}"))
        path = folder / name
        if is_tracked or not (
            path.is_relative_to(state) or any(map(is_tool_folder, name.split("/")))
        ):
            found.append((path, is_tracked))
    return [entry for entry in found if entry[0] != folder]


def _walk(folder: Path, state: Path) -> Iterator[tuple[Path, bool]]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [
            name for name in folders if not is_tool_folder(name) and Path(parent, name) != state
        ]
        links = (name for name in folders if Path(parent, name).is_symlink())
        yield from ((Path(parent, name), False) for name in [*files, *links])
