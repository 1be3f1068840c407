"""The folders and files of a job, below the state folder."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from cclmatrix.atomic import write_atomically
from cclmatrix.errors import CannotRunHere
from cclmatrix.jobs.state.lock import LOCK_NAME
from cclmatrix.report import console

STATE_VARIABLE = "CCLMATRIX_STATE"
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_RESERVE_BYTES = 256 * 1024


def state_folder(root: Path, chosen: Path | None) -> Path:
    return Path(chosen or os.environ.get(STATE_VARIABLE) or root / ".cclmatrix").resolve()


def make_state_folder(state: Path) -> None:
    try:
        (state / "work").mkdir(parents=True, exist_ok=True)
        ignore = state / ".gitignore"
        if not (ignore.exists() and ignore.stat().st_size):
            write_atomically(ignore, "*\n")
    except OSError as error:
        raise _cannot_write(state, error) from None


@dataclass(frozen=True, kw_only=True)
class JobPaths:
    state: Path
    job_id: str
    in_container: bool = False

    @property
    def results(self) -> Path:
        """All that is uploaded, and nothing else."""
        return self.state / self.job_id

    @property
    def lock(self) -> Path:
        return self.results / LOCK_NAME

    @property
    def log(self) -> Path:
        return self.results / "job.log"

    @property
    def output(self) -> Path:
        return self.results / "output"

    @property
    def reports(self) -> Path:
        return self.results / "reports"

    @property
    def private(self) -> Path:
        return self.state / "work" / self.job_id

    @property
    def environment(self) -> Path:
        """Two of them, so that runs with and without the container do not undo each other."""
        return self.private / ("container" if self.in_container else "host")

    @property
    def received(self) -> Path:
        return self.private / "received"

    @property
    def scratch(self) -> Path:
        """Not the system's temporary folder, which containers and other nodes do not see."""
        return self.private / "scratch"

    @property
    def stamp(self) -> Path:
        return self.private / "up-to-date"

    @property
    def outputs(self) -> Path:
        """Which files in the tree the job's builds wrote."""
        return self.private / "outputs.json"

    @property
    def set_aside(self) -> Path:
        """Where earlier builds' files wait while the job runs."""
        return self.private / "set-aside"

    @property
    def reserve(self) -> Path:
        """Space that is given back when the disk is full, so that the lock can say so."""
        return self.scratch / "reserve"

    @contextmanager
    def locked(self, timeout: float) -> Iterator[None]:
        """Keep other runs of the job out."""
        make_state_folder(self.state)
        try:
            self.private.mkdir(exist_ok=True)
            lock = FileLock(self.private / "claim")
            with suppress(Timeout):
                lock.acquire(timeout=0)
            if not lock.is_locked:
                console.say(f"waiting for another run of {self.job_id} to end")
                lock.acquire(timeout=timeout)
        except Timeout:
            raise CannotRunHere(f"another run of {self.job_id} outlasted its timeout.") from None
        except OSError as error:
            raise _cannot_write(self.state, error) from None
        try:
            yield
        finally:
            lock.release()

    def clear(self) -> None:
        """Forget the last run, but not its environment."""
        try:
            self.stamp.unlink(missing_ok=True)
            for folder in (self.results, self.received, self.scratch):
                remove_folder(folder)
            self.output.mkdir(parents=True)
            self.received.mkdir()
            self.scratch.mkdir(mode=0o700)
            self.reserve.write_bytes(os.urandom(_RESERVE_BYTES))  # zeros would be compressed
        except OSError as error:
            raise _cannot_write(self.state, error) from None


def remove_folder(folder: Path) -> None:
    """Read-only folders too, which a copy from Bazel's or Go's cache is full of."""
    if folder.is_symlink() or folder.is_file():
        folder.unlink()
        return
    try:
        shutil.rmtree(folder)
    except FileNotFoundError:
        pass
    except PermissionError:
        _make_writable(folder)
        shutil.rmtree(folder)


def _make_writable(folder: Path) -> None:
    folder.chmod(0o700)
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            _make_writable(path)


def _cannot_write(state: Path, error: OSError) -> CannotRunHere:
    advice = (
        "Free some space, or name another folder"
        if error.errno in DISK_FULL
        else "Name a folder that you may write"
    )
    place = f" ({error.filename})" if error.errno == errno.EPERM else ""
    return CannotRunHere(
        f"cannot write to {state}: {error.strerror}{place}. {advice} in {STATE_VARIABLE}."
    )
