"""Is a job that another needs up to date with the sources?"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cclmatrix.errors import BadInput
from cclmatrix.jobs.state.artifacts import MANIFEST_NAME, matches
from cclmatrix.jobs.state.assignment import Assignment
from cclmatrix.jobs.state.lock import read_lock
from cclmatrix.jobs.state.source import digest_of_files, tracked_files, untracked_files
from cclmatrix.matrix.plan import Plan
from cclmatrix.records import Document, as_unicode, read_document


class Byproducts(Document):
    """Files that appeared in the tree while a job ran. One that is edited later is a source."""

    modified: dict[str, int]


def is_up_to_date(plan: Plan, assignment: Assignment) -> bool:
    stamp = assignment.workspace.stamp
    return stamp.exists() and stamp.read_text() == _stamp(assignment, _sources(plan, assignment))


@contextmanager
def stamping(plan: Plan, assignment: Assignment) -> Iterator[None]:
    """Stamp the run inside if it passes, with the sources as they were when it began."""
    needed = {need for job in plan.jobs.values() for need in job.needs}
    if not needed:
        yield
        return
    workspace = assignment.workspace
    sources = _sources(plan, assignment) if assignment.job.id in needed else None
    not_made_by_jobs = _untracked_sources(assignment)
    try:
        yield
    finally:
        made = set(untracked_files(plan.root, workspace.state)) - not_made_by_jobs
        with suppress(OSError):
            byproducts = Byproducts(modified=dict(map(_modified, made)))
            byproducts.write(workspace.byproducts)
    if sources and read_lock(workspace.lock).status == "passed":
        workspace.stamp.write_text(_stamp(assignment, sources))


def _sources(plan: Plan, assignment: Assignment) -> str:
    patterns = {pattern for job in plan.jobs.values() for pattern in job.artifacts}
    state = assignment.workspace.state
    built = {path for pattern in patterns for _, path in matches(pattern, plan.root, state)}
    return digest_of_files([*tracked_files(plan.root), *_untracked_sources(assignment) - built])


def _untracked_sources(assignment: Assignment) -> set[Path]:
    try:
        known = read_document(Byproducts, assignment.workspace.byproducts).modified
    except BadInput:
        known = {}
    untracked = untracked_files(assignment.root, assignment.workspace.state)
    return {path for path in untracked if _modified(path) not in known.items()}


def _modified(path: Path) -> tuple[str, int]:
    return as_unicode(str(path)), path.lstat().st_mtime_ns if os.path.lexists(path) else 0


def _stamp(assignment: Assignment, sources: str) -> str:
    state = assignment.workspace.state
    manifests = (state / job.id / MANIFEST_NAME for job in (assignment.job, *assignment.needs))
    inputs = (
        sources,
        digest_of_files(manifests),
        assignment.variables.public,
        assignment.options.pins,
        assignment.wants_container,
    )
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()
