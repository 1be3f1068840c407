"""Mask secrets in a job's results, and copy them to the folder that CI uploads."""

from __future__ import annotations

import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from cclmatrix.jobs.state.paths import JobPaths, remove_folder
from cclmatrix.jobs.state.secrets import Secrets
from cclmatrix.report import console

# GitHub leaves out dot-files, and refuses a whole artifact for one of these characters.
_NOT_UPLOADABLE = re.compile(r'(?:^|(?<=/))\.|[":<>|*?\\\r\n]')


def uploadable(name: str) -> str:
    return _NOT_UPLOADABLE.sub(lambda match: f"%{ord(match[0]):02X}", name)


def mask_results(paths: JobPaths, secrets: Secrets) -> None:
    """The log too: a secret may have been printed before we knew it. Not the artifacts.

    Files in a linked folder are not ours to change, so their copies are masked instead.
    """
    for path in [paths.log, *_report_files(paths, follow_links=False)]:
        try:
            if not os.access(path.parent, os.W_OK):
                path.parent.chmod(path.parent.stat().st_mode | stat.S_IWUSR)
            secrets.mask_file(path)
        except OSError as error:
            if os.path.lexists(path):
                console.warn(f"cannot look for secrets in {path}: {error.strerror}")
            elif path != paths.log or not isinstance(error, FileNotFoundError):
                console.warn(f"{path} held a secret and could not be rewritten: {error.strerror}")


def why_not_writable(folder: Path) -> str | None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return f"cannot write results to {folder}: {error.strerror}"
    return None


def stage_results(paths: JobPaths, folder: Path, secrets: Secrets) -> None:
    """World-readable, since another user uploads them than the one in the container.

    Copies all that it can, the lock and the log first, and then raises the first `OSError`.
    """
    target = folder / paths.job_id
    if target == paths.results:
        return
    remove_folder(target)

    def left_out(path: Path, why: str) -> None:
        console.warn(f"{path.relative_to(paths.results)} is left out of the results: {why}")

    errors = []
    for path in list(_files(paths.results, left_out, avoid=(paths.results, target))):
        name = path.relative_to(paths.results)
        try:
            _copy(path, target / uploadable(name.as_posix()), secrets)
        except OSError as error:
            left_out(path, error.strerror or str(error))
            errors.append(error)
    for path in (target, *target.rglob("*")):
        if path.is_dir():
            path.chmod(0o755)
    if errors:
        raise errors[0]


def stage_junit(paths: JobPaths, secrets: Secrets) -> None:
    """test-infra summarises the JUnit files that it finds in this folder."""
    folder = os.environ.get("RUNNER_TEST_RESULTS_DIR")
    if not folder or not os.access(folder, os.W_OK):
        return
    for path in _report_files(paths, follow_links=True):
        if path.suffix == ".xml" and _is_junit(path):
            name = "-".join([paths.job_id, *path.relative_to(paths.results).parts[1:]])
            _copy(path, Path(folder, uploadable(name)), secrets)


def _report_files(paths: JobPaths, *, follow_links: bool) -> Iterator[Path]:
    for folder in (paths.output, paths.reports):
        if follow_links or not folder.is_symlink():
            yield from _files(folder, lambda *_: None, (paths.results,), follow_links)


def _files(
    folder: Path,
    left_out: Callable[[Path, str], None],
    avoid: tuple[Path, ...],
    follow_links: bool = True,
) -> Iterator[Path]:
    """The readable files, each folder's own first. A link that leads above `avoid` is a loop."""
    try:
        entries = sorted(folder.iterdir(), key=lambda path: (os.path.isdir(path), path))  # noqa: PTH112
    except OSError as error:
        left_out(folder, error.strerror or "")
        return
    for path in entries:
        try:
            mode = path.stat().st_mode
        except OSError as error:
            left_out(path, "it is a broken link" if os.path.islink(path) else error.strerror or "")  # noqa: PTH114
            continue
        if stat.S_ISREG(mode) and os.access(path, os.R_OK):
            yield path
        elif not stat.S_ISDIR(mode):
            left_out(path, "it cannot be read" if stat.S_ISREG(mode) else "it is not a file")
        elif any(os.access(path / sign, os.F_OK) for sign in ("pyvenv.cfg", "conda-meta")):
            left_out(path, "it is a Python environment")
        elif not path.is_symlink():
            yield from _files(path, left_out, avoid, follow_links)
        elif any(each.is_relative_to(path.resolve()) for each in (*avoid, folder.resolve())):
            left_out(path, "it is a link to a folder that holds it")
        elif follow_links:
            yield from _files(path, left_out, (*avoid, folder.resolve()), follow_links)


def _is_junit(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<testsuite" in file.read(1024)


def _copy(source: Path, copy: Path, secrets: Secrets) -> None:
    try:
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
        if source.parent.resolve() != source.parent:
            secrets.mask_file(copy)
        copy.chmod(0o644)
    except OSError:
        with suppress(OSError):
            copy.unlink()
        raise
