"""Which files to lint, and which repository each belongs to."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from cclmatrix.errors import BadInput
from cclmatrix.gha.callees import Address, Callees
from cclmatrix.gha.model import GitHubWorkflow

WORKFLOWS = ".github/workflows"
_LINE = re.compile(r"[^\r\n\x85\u2028\u2029]*(?:\r\n|[\r\n\x85\u2028\u2029])|.+", re.DOTALL)


def workflows_by_root(paths: Iterable[Path]) -> dict[Path, list[Path]]:
    """Each path is a file, a folder of workflows or a repository. None is this repository."""
    found: dict[Path, dict[Path, None]] = {}
    for path in [*paths] or [root_of(Path.cwd())]:
        if not os.path.lexists(path):
            raise BadInput(f"{path} does not exist.")
        # Not resolved: a workflow that is a link belongs to the repository that holds the link.
        path = Path(os.path.normpath(path.absolute()))
        files = list(workflows_in(path)) if path.is_dir() else [path]
        if not files:
            raise BadInput(f"there is no workflow in {path} or in its {WORKFLOWS}.")
        for file in files:
            found.setdefault(root_of(file.parent), {})[file] = None
    return {root: list(files) for root, files in found.items()}


def workflows_in(folder: Path) -> Iterator[Path]:
    if (folder / ".github").is_dir() or (folder / ".git").exists():
        folder /= WORKFLOWS
    elif folder.name == ".github":
        folder /= "workflows"
    for path in sorted(folder.glob("*")):
        # Emacs locks a file with a link named so.
        if path.suffix.lower() in (".yml", ".yaml") and not path.name.startswith(".#"):
            yield path


def read_workflows(
    callees: Callees, root: Path, paths: Iterable[Path]
) -> dict[str, GitHubWorkflow]:
    """Those that can be read, by their names from `root`."""
    names = (name_from(root, path) for path in paths)
    return {name: found for name in names if (found := callees.workflow(Address(path=name)))}


def root_of(folder: Path) -> Path:
    """The folder that `./` means in a workflow there."""
    for candidate in (folder, *folder.parents):
        if (candidate / ".github").is_dir() or (candidate / ".git").exists():
            return candidate
    return folder


def name_from(base: Path, path: Path) -> str:
    try:
        return Path(os.path.relpath(path, base)).as_posix()
    except ValueError:  # another drive
        return path.as_posix()


def split_lines(text: str) -> list[str]:
    """Cut where YAML does, so that a node's line number is an index. Each line keeps its end."""
    return _LINE.findall(text)
