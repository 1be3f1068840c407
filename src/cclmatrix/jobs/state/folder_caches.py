"""`cache: {path, key-files}` in a run. On GitHub the workflow restores and saves the folder.

Locally the folder simply stays where it is, and is emptied when CI's would start empty. A
container loses all that is not mounted, so there such a folder is restored and saved as in CI.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from cclmatrix.atomic import write_atomically
from cclmatrix.errors import CclmatrixError, CheckFailed
from cclmatrix.jobs.state.artifacts import matches
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.paths import remove_folder
from cclmatrix.jobs.state.source import digest_of_files, list_sources
from cclmatrix.matrix.plan import FolderCache
from cclmatrix.process import capture
from cclmatrix.report import console

_MOUNTS = Path("/proc/self/mounts")
_COPY_SECONDS = 3600


def check_folder_caches(context: RunContext) -> None:
    for cache in (cache for cache in context.job.folder_caches if cache.key_files):
        files = _key_files(cache, context)
        for pattern in cache.key_files:
            if not files[pattern]:
                console.warn(f"`key-files`: '{pattern}' matches no file, so it renews nothing")
        is_outside = cache.path.startswith(("~", "/")) and not Path(cache.path).is_relative_to(
            context.root
        )
        if not (console.on_github() or (context.wants_container and is_outside)):
            _renew_if_outdated(cache, _key(files), context)


@contextmanager
def kept_between_containers(context: RunContext) -> Iterator[None]:
    """Call this in the container. Nothing is saved if the job fails."""
    kept = []
    for cache in context.job.folder_caches:
        folder = context.root / Path(cache.path).expanduser()
        if not _is_mounted(folder):
            copies = context.paths.private / "folders" / _short_hash(cache.path)
            copy = copies / _short_hash(_key(_key_files(cache, context)))
            kept.append((cache, folder, copy))
            if copy.exists():
                _copy(copy, folder)
                console.say(f"{cache.path} is restored from an earlier run")
    yield
    for cache, folder, copy in () if context.options.shell else kept:
        if folder.is_dir() and not (cache.key_files and copy.exists()):
            unfinished = copy.with_name("unfinished")
            try:
                remove_folder(copy.parent)
                _copy(folder, unfinished)
                unfinished.rename(copy)
            except (OSError, CclmatrixError) as error:
                console.warn(f"{cache.path} is not saved for the next run: {error}")


def _key_files(cache: FolderCache, context: RunContext) -> dict[str, list[Path]]:
    """By the pattern that matches them."""
    return {
        pattern: [path for _, path in matches(pattern, context.root, context.paths.state)]
        for pattern in cache.key_files
    }


def _key(files: Mapping[str, list[Path]]) -> str:
    return digest_of_files(path for paths in files.values() for path in paths)


def _short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _is_mounted(folder: Path) -> bool:
    """`Path.is_mount` would miss a bind mount from the file system that holds the image."""
    escaped = (line.split()[1] for line in _MOUNTS.read_bytes().splitlines())
    places = (re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), e) for e in escaped)
    return any(p != b"/" and folder.resolve().is_relative_to(os.fsdecode(p)) for p in places)


def _copy(source: Path, target: Path) -> None:
    """Not the owner: pip and git distrust a folder that is not root's, as a saved one is not."""
    target.mkdir(parents=True, exist_ok=True)
    command = ["cp", "--archive", "--no-preserve=ownership", f"{source}/.", str(target)]
    if (finished := capture(command, timeout=_COPY_SECONDS)).returncode:
        raise CheckFailed(finished.stderr.strip())


def _renew_if_outdated(cache: FolderCache, key: str, context: RunContext) -> None:
    folder = context.root / Path(cache.path).expanduser()
    name = _short_hash((str(context.root), cache))
    record = context.paths.state / "work" / f"cache-key.{name}"
    if record.exists() and record.read_bytes() != key.encode() and folder.exists():
        if _is_only_a_cache(folder, context):
            remove_folder(folder)
            console.say(f"{cache.path} starts empty, because its `key-files` changed")
        else:
            console.warn(
                f"the `key-files` of {cache.path} changed, so CI starts without it. It is kept "
                "here, since it may hold more than this job's files."
            )
    write_atomically(record, key)


def _is_only_a_cache(folder: Path, context: RunContext) -> bool:
    """In the project, with all that it holds ignored by git."""
    if folder.resolve() != folder or not folder.is_relative_to(context.root):
        return False
    sources = list_sources(context.root, context.paths.state)
    kept = (context.paths.state, *sources.tracked, *sources.untracked)
    return not any(path.is_relative_to(folder) for path in kept)
