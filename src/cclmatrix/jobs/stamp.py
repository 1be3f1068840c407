"""Is a job that another needs up to date with the sources?"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cclmatrix.errors import BadInput
from cclmatrix.jobs.artifacts import MANIFEST_NAME, matches
from cclmatrix.jobs.assignment import Assignment
from cclmatrix.jobs.lock import read_lock
from cclmatrix.jobs.source import digest_of_files, source_files, tracked_files
from cclmatrix.matrix.plan import Plan


def is_up_to_date(plan: Plan, assignment: Assignment) -> bool:
    stamp = assignment.workspace.stamp
    return stamp.exists() and stamp.read_text() == _digest(plan, assignment)


@contextmanager
def stamping(plan: Plan, assignment: Assignment) -> Iterator[None]:
    """Stamp the run inside, if it passes and no source is edited meanwhile.

    The stamp is taken afterwards, so that what a build leaves in the tree counts as known.
    """
    needed = any(assignment.job.id in job.needs for job in plan.jobs.values())
    if not needed or assignment.options.shell:
        yield
        return
    before = digest_of_files(tracked_files(plan.root))
    yield
    try:
        passed = read_lock(assignment.workspace.lock).status == "passed"
    except BadInput:
        return
    if passed and before == digest_of_files(tracked_files(plan.root)):
        assignment.workspace.stamp.write_text(_digest(plan, assignment))


def _digest(plan: Plan, assignment: Assignment) -> str:
    root, state = plan.root, assignment.workspace.state
    patterns = {pattern for job in plan.jobs.values() for pattern in job.artifacts}
    built = {path for pattern in patterns for _, path in matches(pattern, root, state)}
    staged = assignment.options.results
    sources = (
        path
        for path in source_files(root, state)
        if path not in built and not (staged and _is_result(path, staged, plan))
    )
    manifests = (state / job.id / MANIFEST_NAME for job in (assignment.job, *assignment.needs))
    inputs = (
        digest_of_files([*sources, *tracked_files(root), *manifests]),
        assignment.variables.public,
        assignment.options.pins,
        assignment.wants_container,
    )
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()


def _is_result(path: Path, results: Path, plan: Plan) -> bool:
    return path.is_relative_to(results) and path.relative_to(results).parts[0] in plan.jobs
