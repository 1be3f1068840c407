"""Is a job that another needs up to date with the sources?"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cclmatrix.errors import BadInput
from cclmatrix.jobs.state.artifacts import MANIFEST_NAME, matches
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.lock import read_lock
from cclmatrix.jobs.state.source import digest_of_files, tracked_files, untracked_files
from cclmatrix.matrix.plan import Plan
from cclmatrix.records import Document, as_unicode, read_document


class GeneratedFiles(Document):
    """Files that appeared in the tree while a job ran. One that is edited later is a source."""

    modified: dict[str, int]


def is_up_to_date(plan: Plan, context: RunContext) -> bool:
    stamp = context.paths.stamp
    return stamp.exists() and stamp.read_text() == _stamp(context, _sources(plan, context))


@contextmanager
def stamping(plan: Plan, context: RunContext) -> Iterator[None]:
    """Stamp the run inside if it passes, with the sources as they were when it began."""
    needed = {need for job in plan.jobs.values() for need in job.needs}
    if not needed:
        yield
        return
    paths = context.paths
    sources = _sources(plan, context) if context.job.id in needed else None
    not_made_by_jobs = _untracked_sources(context)
    try:
        yield
    finally:
        made = set(untracked_files(plan.root, paths.state)) - not_made_by_jobs
        with suppress(OSError):
            generated_files = GeneratedFiles(modified=dict(map(_modified, made)))
            generated_files.write(paths.generated_files)
    if sources and read_lock(paths.lock).status == "passed":
        paths.stamp.write_text(_stamp(context, sources))


def _sources(plan: Plan, context: RunContext) -> str:
    patterns = {pattern for job in plan.jobs.values() for pattern in job.artifacts}
    state = context.paths.state
    built = {path for pattern in patterns for _, path in matches(pattern, plan.root, state)}
    return digest_of_files([*tracked_files(plan.root), *_untracked_sources(context) - built])


def _untracked_sources(context: RunContext) -> set[Path]:
    try:
        known = read_document(GeneratedFiles, context.paths.generated_files).modified
    except BadInput:
        known = {}
    untracked = untracked_files(context.root, context.paths.state)
    return {path for path in untracked if _modified(path) not in known.items()}


def _modified(path: Path) -> tuple[str, int]:
    return as_unicode(str(path)), path.lstat().st_mtime_ns if os.path.lexists(path) else 0


def _stamp(context: RunContext, sources: str) -> str:
    state = context.paths.state
    manifests = (state / job.id / MANIFEST_NAME for job in (context.job, *context.needs))
    inputs = (
        sources,
        digest_of_files(manifests),
        context.variables.public,
        context.options.pins,
        context.wants_container,
    )
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()
