"""Mask secrets in a job's results, and copy them to the folder that CI uploads."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cclmatrix.jobs.state.paths import JobPaths, remove_folder
from cclmatrix.jobs.state.secrets import Secrets
from cclmatrix.report import console

# GitHub leaves out dot-files, and refuses a whole artifact for one of these characters.
_NOT_UPLOADABLE = re.compile(r'(?:^|(?<=/))\.|[":<>|*?\\\r\n]')


def uploadable(name: str) -> str:
    return _NOT_UPLOADABLE.sub(lambda match: f"%{ord(match[0]):02X}", name)


def mask_reports(paths: JobPaths, secrets: Secrets) -> None:
    """Not the artifacts, whose hashes are taken; the lock and the log are masked as written."""
    for path in [*_files(paths.output), *_files(paths.reports)]:
        try:
            secrets.mask_file(path)
        except OSError as error:
            console.warn(f"cannot look for secrets in {path}: {error.strerror}")


def why_not_writable(folder: Path) -> str | None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return f"cannot write results to {folder}: {error.strerror}"
    return None


def stage_results(paths: JobPaths, folder: Path) -> None:
    """World-readable, since another user uploads them than the one in the container."""
    target = folder / paths.job_id
    if target == paths.results:
        return
    remove_folder(target)
    for path in _files(paths.results):
        _copy(path, target / uploadable(path.relative_to(paths.results).as_posix()))
    for path in (target, *target.rglob("*")):
        if path.is_dir():
            path.chmod(0o755)


def stage_junit(paths: JobPaths) -> None:
    """test-infra summarises the JUnit files that it finds in this folder."""
    folder = os.environ.get("RUNNER_TEST_RESULTS_DIR")
    if not folder or not os.access(folder, os.W_OK):
        return
    for path in [*_files(paths.output), *_files(paths.reports)]:
        if path.suffix == ".xml" and _is_junit(path):
            name = "-".join([paths.job_id, *path.relative_to(paths.results).parts[1:]])
            _copy(path, Path(folder, uploadable(name)))


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not _is_environment(Path(parent, name))]
        paths = (Path(parent, name) for name in names)
        yield from (path for path in paths if os.access(path, os.R_OK) and path.is_file())


def _is_environment(folder: Path) -> bool:
    return any(os.access(folder / sign, os.F_OK) for sign in ("pyvenv.cfg", "conda-meta"))


def _is_junit(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<testsuite" in file.read(1024)


def _copy(source: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, copy)
    copy.chmod(0o644)
