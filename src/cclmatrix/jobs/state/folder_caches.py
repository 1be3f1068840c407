"""`cache: {path, key-files}` in a run. On GitHub the workflow restores and saves the folder.

Locally the folder simply stays where it is, and is emptied when CI's would start empty.
"""

from __future__ import annotations

import hashlib
from pathlib import Path

from cclmatrix.atomic import write_atomically
from cclmatrix.jobs.state.artifacts import matches
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.paths import remove_folder
from cclmatrix.jobs.state.source import digest_of_files, list_sources
from cclmatrix.matrix.plan import FolderCache
from cclmatrix.report import console


def check_folder_caches(context: RunContext) -> None:
    for cache in (cache for cache in context.job.folder_caches if cache.key_files):
        files = []
        for pattern in cache.key_files:
            found = [path for _, path in matches(pattern, context.root, context.paths.state)]
            if not found:
                console.warn(f"`key-files`: '{pattern}' matches no file, so it renews nothing")
            files += found
        if not console.on_github():
            _renew_if_outdated(cache, digest_of_files(files), context)


def _renew_if_outdated(cache: FolderCache, key: str, context: RunContext) -> None:
    folder = context.root / Path(cache.path).expanduser()
    name = hashlib.sha256(ascii((str(context.root), cache)).encode()).hexdigest()[:16]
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
