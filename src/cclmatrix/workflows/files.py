"""Bring generated files up to date on disk, all or nothing, or say how they differ."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from cclmatrix.errors import BadFile, BadInput, Place, Problem
from cclmatrix.generated import is_generated
from cclmatrix.yamlfile import read_text

ACTIONLINT_CONFIG = ".github/actionlint.yaml"
_OUR_PLACES = (".github/workflows/*.y*ml", ".github/cclmatrix/*", ACTIONLINT_CONFIG)


@dataclass(frozen=True, kw_only=True)
class Change:
    path: str  # from the project's root
    old: str | None  # None: the file is new
    new: str | None  # None: the file is an orphan

    @property
    def diff(self) -> str:
        old, new = (self.old or "").splitlines(), (self.new or "").splitlines()
        before, after = ("/dev/null" if t is None else self.path for t in (self.old, self.new))
        return "\n".join(difflib.unified_diff(old, new, before, after, lineterm=""))


def pending_changes(root: Path, files: Mapping[str, str]) -> list[Change]:
    """What must change for `root` to hold `files` and no other file that we generated."""
    ours = dict(_generated_files(root))
    wanted = dict(files)
    # Either name configures actionlint, and the user's own configuration is not ours to extend.
    config_names = {ACTIONLINT_CONFIG, ".github/actionlint.yml"} - ours.keys()
    if any(os.path.lexists(root / name) for name in config_names):
        wanted.pop(ACTIONLINT_CONFIG, None)
    cause = (
        "cclmatrix did not generate this file, and will not replace it. Remove it, or set `output`."
    )
    foreign = [path for path in wanted if path not in ours and os.path.lexists(root / path)]
    if foreign:
        raise BadFile(Problem(Place(path), cause) for path in foreign)
    return [
        Change(path=path, old=ours.get(path), new=wanted.get(path))
        for path in sorted(ours.keys() | wanted.keys())
        if ours.get(path) != wanted.get(path)
    ]


def apply_changes(root: Path, changes: list[Change]) -> None:
    """Write every new text beside its file first, then swap; on any failure, swap back."""
    moves: list[tuple[Path, Path]] = []
    done: list[tuple[Path, Path]] = []
    spare: list[Path] = []
    try:
        for change in changes:
            path = root / change.path
            backup, staged = (
                path.with_name(f".{path.name}.{os.getpid()}.{end}") for end in ("old", "new")
            )
            if change.old is not None:
                spare.append(backup)
                moves.append((path, backup))
            if change.new is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
                spare.append(staged)
                staged.write_bytes(change.new.encode())
                moves.append((staged, path))
        for source, destination in moves:
            source.replace(destination)
            done.append((source, destination))
    except BaseException as error:
        for source, destination in reversed(done):
            destination.replace(source)
        _remove(spare)
        if isinstance(error, OSError):
            cause = f"cannot write {error.filename or root}: {error.strerror}. No file was changed."
            raise BadInput(cause) from None
        raise
    _remove(spare)


def _remove(paths: list[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)


def _generated_files(root: Path) -> Iterator[tuple[str, str]]:
    for pattern in _OUR_PLACES:
        for path in filter(is_generated, root.glob(pattern)):
            name = path.relative_to(root).as_posix()
            yield name, read_text(path, name).replace("\r\n", "\n")  # as Windows checks it out
