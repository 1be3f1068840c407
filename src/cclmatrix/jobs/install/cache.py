"""Unpacked packages that jobs share: torch is downloaded and unpacked once, and then hard-linked.

A hard link is the same file, so a script that edits torch in place edits the cache too. Two rules
keep that from reaching another job:

1. A package is linked into one running job at a time, which holds its lock until it ends. A job
   that runs beside it gets a copy.
2. The size and time of each file are compared with the package's manifest before every use. A
   package that has changed is dropped, and an environment that links to it is made again.

Each package is a folder `packages/<key>/` with `manifest.json` and `files/`, beside `<key>.lock`.
"""

from __future__ import annotations

import csv
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import platformdirs
from filelock import BaseFileLock, FileLock, Timeout

from cclmatrix.atomic import write_atomically
from cclmatrix.errors import BadInput
from cclmatrix.jobs.state.paths import remove_folder
from cclmatrix.report import console

FOLDER_VARIABLE = "CCLMATRIX_CACHE"
SIZE_VARIABLE = "CCLMATRIX_CACHE_SIZE"
_DEFAULT_SIZE = "20G"
# Events that may run code that nobody has reviewed. templates/bootstrap.sh has the same list.
UNTRUSTED_EVENT = re.compile(r"pull_request.*|issue_comment|workflow_run")

Manifest = dict[str, list[int]]  # by path below the environment: size, time and mode


def cache_folder(env: Mapping[str, str]) -> Path:
    """A folder that outlasts a checkout. Each user has one, and a second for pull requests."""
    root = Path(env.get(FOLDER_VARIABLE) or platformdirs.user_cache_path("cclmatrix"))
    untrusted = UNTRUSTED_EVENT.fullmatch(env.get("GITHUB_EVENT_NAME", ""))
    return root.absolute() / f"{'pull-requests' if untrusted else 'trusted'}-{os.getuid()}"


def open_cache(env: Mapping[str, str], state: Path) -> PackageCache | None:
    """The shared cache or, where a job's files cannot link to it, one in the state folder."""
    size = env.get(SIZE_VARIABLE) or _DEFAULT_SIZE
    if not (found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?(?:([MG])B?)?", size.upper())):
        raise BadInput(f"{SIZE_VARIABLE} is '{size}', not a size such as 20G or 500M.")
    limit = float(found[1]) * (1e6 if found[2] == "M" else 1e9)
    if not limit or env.get("RUNNER_ENVIRONMENT") == "github-hosted":  # no job follows there
        return None
    shared = cache_folder(env)
    for folder in (shared / "packages", state / "cache" / shared.name / "packages"):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=folder) as file:
                link = state / f".{Path(file.name).name}"
                os.link(file.name, link)
                link.unlink()
            return PackageCache(folder, limit)
        except OSError as error:
            if FOLDER_VARIABLE in env:
                console.say(f"not sharing packages through {folder}: {error.strerror}")
    return None


class PackageCache:
    """One job's use of the cache. It must be closed, after the job's last process has ended."""

    def __init__(self, folder: Path, limit: float) -> None:
        self._folder = folder
        self._limit = limit  # bytes
        self._locks: dict[str, BaseFileLock] = {}
        self._linked: dict[str, Path] = {}  # the environment that links to each package

    @property
    def linked(self) -> list[str]:
        return list(self._linked)

    def install(self, key: str, prefix: Path) -> bool:
        """Put the package into the environment at `prefix`. False if the cache lacks it."""
        is_ours = self._lock(key)
        if not (manifest := self._intact_manifest(key)):
            return False
        source, made = f"{self._folder}/{key}/files", []
        put = os.link if is_ours else _copy
        try:
            for name in _with_folders(manifest, prefix):
                # Several of NVIDIA's packages hold the same `nvidia/__init__.py`.
                with suppress(FileExistsError):
                    put(f"{source}/{name}", target := f"{prefix}/{name}")
                    made.append(target)
            # The job that holds the lock may have changed a file while we copied it.
            if is_ours or self._intact_manifest(key):
                self._note_use(key, prefix)
                return True
        except FileNotFoundError:  # it was pruned meanwhile
            pass
        for target in made:
            Path(target).unlink(missing_ok=True)
        return False

    def add(self, key: str, prefix: Path, dist_info: Path) -> None:
        """Keep a package that was just installed, before any script could change it."""
        if not self._lock(key):
            return
        site = os.path.relpath(dist_info.parent, prefix)
        try:
            with (dist_info / "RECORD").open(encoding="utf-8", newline="") as record:
                names = [os.path.normpath(f"{site}/{row[0]}") for row in csv.reader(record) if row]
            remove_folder(self._folder / key)
            self._store(key, prefix, names, {})
            self._note_use(key, prefix)
        except OSError as error:
            remove_folder(self._folder / key)
            console.warn(f"{dist_info.stem} could not be kept for other jobs: {error}")

    def claim(self, keys: Iterable[str], prefix: Path) -> bool:
        """Whether an environment that links to these packages may be used again."""
        for key in keys:
            manifest = self._lock(key) and self._intact_manifest(key)
            if not manifest or not self._links_to(key, prefix, manifest):
                self._linked.clear()
                return False
            self._note_use(key, prefix)
        return True

    def close(self) -> None:
        try:
            for key, prefix in self._linked.items():
                with suppress(OSError):  # the next job compiles it again
                    self._keep_bytecode(key, prefix)
        finally:
            for lock in self._locks.values():
                lock.release()
            self._locks.clear()
        self._prune()

    def _lock(self, key: str) -> bool:
        if key not in self._locks:
            try:
                lock = FileLock(self._folder / f"{key}.lock")
                lock.acquire(timeout=0)
            except Timeout:
                return False
            self._locks[key] = lock
        return True

    def _note_use(self, key: str, prefix: Path) -> None:
        os.utime(self._folder / key / "manifest.json")
        if key in self._locks:
            self._linked[key] = prefix

    def _manifest(self, key: str) -> Manifest:
        with suppress(OSError, ValueError):
            return dict(json.loads((self._folder / key / "manifest.json").read_bytes()))
        return {}

    def _intact_manifest(self, key: str) -> Manifest | None:
        manifest, source = self._manifest(key), f"{self._folder}/{key}/files"
        for name, signature in manifest.items():
            if _signature(f"{source}/{name}") != signature:
                console.say(f"not reusing {key.rpartition('-')[0]}: a job changed {name}")
                if key in self._locks:
                    remove_folder(self._folder / key)
                return None
        return manifest

    def _links_to(self, key: str, prefix: Path, manifest: Manifest) -> bool:
        """False if the package was dropped and kept again: the environment has the old one."""
        name = next(name for name in manifest if name.endswith(".dist-info/METADATA"))
        with suppress(FileNotFoundError):
            return (prefix / name).samefile(self._folder / key / "files" / name)
        return True  # `setup` has replaced the package

    def _store(self, key: str, prefix: Path, names: list[str], manifest: Manifest) -> None:
        """The manifest is written last, so a package that was cut off does not count."""
        files = self._folder / key / "files"
        for name in _with_folders(dict.fromkeys(names), files):
            with suppress(FileExistsError):
                os.link(f"{prefix}/{name}", f"{files}/{name}")
            manifest[name] = _signature(f"{files}/{name}")
        write_atomically(self._folder / key / "manifest.json", json.dumps(manifest))

    def _keep_bytecode(self, key: str, prefix: Path) -> None:
        """Python compiled what the job imported. It ignores bytecode whose source has changed."""
        manifest = self._manifest(key)
        compiled = [
            name
            for folder in {name.rpartition("/")[0] for name in manifest if name.endswith(".py")}
            for name, source in _bytecode_in(prefix, folder)
            if name not in manifest and manifest.get(source) == _signature(f"{prefix}/{source}")
        ]
        if compiled:
            self._store(key, prefix, compiled, manifest)

    def _prune(self) -> None:
        """Drop the packages that were used longest ago, but none that a running job links to."""
        folders = [path for path in self._folder.glob("*") if path.is_dir()]
        folders.sort(key=lambda path: _signature(f"{path}/manifest.json")[1], reverse=True)
        total = 0
        for folder in folders:
            manifest = self._manifest(folder.name)
            total += sum(size for size, *_ in manifest.values())
            if total > self._limit or not manifest:
                with suppress(Timeout), FileLock(f"{folder}.lock", timeout=0):
                    remove_folder(folder)


def _signature(path: str) -> list[int]:
    """Paths are plain strings in this file, because torch has 12,000 and pathlib is slow."""
    try:
        status = os.lstat(path)
    except OSError:
        return [0, 0, 0]
    return [status.st_size, status.st_mtime_ns, status.st_mode]


def _copy(source: str, target: str) -> None:
    """Like `os.link`, it never replaces a file, which might be another package's link."""
    if os.path.lexists(target):
        raise FileExistsError(target)
    try:
        shutil.copy2(source, target)
    except FileNotFoundError:  # `source` went between the copy of its bytes and of its times
        Path(target).unlink(missing_ok=True)
        raise


def _with_folders(names: Iterable[str], parent: Path) -> Iterable[str]:
    for folder in {name.rpartition("/")[0] for name in names}:
        os.makedirs(f"{parent}/{folder}", exist_ok=True)  # noqa: PTH103
    return names


def _bytecode_in(prefix: Path, folder: str) -> Iterator[tuple[str, str]]:
    """Each with its source. Those that pytest or another import hook rewrote have longer names."""
    with suppress(FileNotFoundError):
        for name in os.listdir(f"{prefix}/{folder}/__pycache__"):  # noqa: PTH208
            if found := re.fullmatch(r"(\w+)\.cpython-\d+\.pyc", name):
                yield f"{folder}/__pycache__/{name}", f"{folder}/{found[1]}.py"
