"""Where a project's matrix lives."""

from __future__ import annotations

from pathlib import Path

MATRIX_FOLDER = "matrix"
PROJECT_STEM = "project"


def find_root(start: Path | None = None) -> Path | None:
    """The nearest folder, from `start` up to the top of its repository, that has a matrix."""
    start = (start or Path.cwd()).resolve()
    for folder in (start, *start.parents):
        if any(path.stem.lower() == PROJECT_STEM for path in matrix_files(folder)):
            return folder
        if (folder / ".git").exists():
            break
    return None


def matrix_files(root: Path) -> list[Path]:
    return sorted(
        path
        for path in (root / MATRIX_FOLDER).glob("*")
        # A leading dot marks an editor's lock or backup.
        if path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith(".")
    )
