"""Keep a file that an earlier build left in the tree out of this build's artifacts.

CI builds in a clean checkout, and a developer's tree is not clean. So what earlier builds made is
moved out of the way first. An incremental build then links or copies it again, and a build that
no longer makes it fails, as it would in CI. What is not made again is put back afterwards.
"""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import Field

from cclmatrix.errors import BadInput, CheckFailed
from cclmatrix.jobs.state.artifacts import matches, patterns_in_tree
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.paths import JobPaths, remove_folder
from cclmatrix.jobs.state.source import SourceFiles, is_tool_folder, list_sources
from cclmatrix.matrix.plan import Job, Plan
from cclmatrix.records import Document, as_unicode, read_document
from cclmatrix.report import console

_CLOCK_SLACK_NS = 20_000_000  # a file's time comes from a clock that ticks every few milliseconds


class BuildOutputs(Document):
    """The files in the tree that match a job's `artifacts` and were written while it ran."""

    modified: dict[str, int] = Field(default_factory=dict)  # each path's mtime, in ns
    unfinished_since: int | None = None  # set while it runs, and so after it was killed

    def includes(self, path: Path) -> bool:
        return self.modified.get(as_unicode(str(path))) == path.lstat().st_mtime_ns


def named_outputs(plan: Plan, state: Path) -> set[Path]:
    """Built files that cannot be sources: wheels, and those that `artifacts` names exactly."""
    found = set()
    for job in (job for job in plan.jobs.values() if job.artifacts):
        outputs = _read(JobPaths(state=state, job_id=job.id))
        named = {plan.root / pattern for pattern in job.artifacts}
        for path in map(Path, outputs.modified):
            with suppress(OSError):
                if (path.suffix == ".whl" or path in named) and outputs.includes(path):
                    found.add(path)
    return found


@contextmanager
def without_leftovers(plan: Plan, context: RunContext) -> Iterator[None]:
    job, root, paths = context.job, context.root, context.paths
    if not job.artifacts or context.options.shell:
        yield
        return
    _put_back(paths.set_aside, root)  # after a run that was killed
    sources = list_sources(root, paths.state)
    outputs = _read(paths)
    earlier = [outputs, *(_read(JobPaths(state=paths.state, job_id=each)) for each in plan.jobs)]
    found = _untracked_matches(job, root, paths.state, sources)
    leftovers = [
        path
        for path, pattern in found.items()
        if _is_leftover(path, pattern, context, sources, earlier)
    ]
    known = {as_unicode(str(path)): path.lstat().st_mtime_ns for path in leftovers}
    BuildOutputs(modified=known, unfinished_since=time.time_ns()).write(paths.outputs)
    for path in leftovers:
        with suppress(PermissionError):  # it stays, and is warned of below if it is not rewritten
            _move(path, paths.set_aside / path.relative_to(root))
    before = {path: path.lstat().st_ctime_ns for path in found if os.path.lexists(path)}
    try:
        yield
    finally:
        untouched = []
        for path in _untracked_matches(job, root, paths.state, sources):
            if before.get(path) == path.lstat().st_ctime_ns:
                untouched.append(path)
            else:
                known[as_unicode(str(path))] = path.lstat().st_mtime_ns
        not_made = _put_back(paths.set_aside, root)
        with suppress(OSError):  # it then stays unfinished, which is the safe state
            BuildOutputs(modified=known).write(paths.outputs)

    # Someone may have saved a new source while the earlier build ran, and this one lacked it.
    if unsure := [path for path in not_made if path in sources.untracked and path.suffix != ".whl"]:
        raise CheckFailed(
            f"`artifacts`: {_some(unsure, root)} appeared during an earlier build, and this one "
            "did not make it. Delete it, or `git add` it if it is a source."
        )
    if not_made:
        console.say(f"left out, because an earlier build made it: {_some(not_made, root)}")
    untouched = [path for path in untouched if path.suffix != ".whl"]  # those never count
    if untouched and not console.on_github():
        console.warn(
            f"`artifacts`: {_some(untouched, root)} is handed over, though this build did not "
            "write it and git does not track it. CI's checkout will not have it."
        )


def _is_leftover(
    path: Path, pattern: str, context: RunContext, sources: SourceFiles, earlier: list[BuildOutputs]
) -> bool:
    if not path.parent.resolve().is_relative_to(sources.top):
        return False  # as in Bazel's cache, where nothing is ours to move
    if any(map(is_tool_folder, path.relative_to(context.root).parts)):
        return False
    killed_at = earlier[0].unfinished_since
    if killed_at and path.lstat().st_ctime_ns >= killed_at - _CLOCK_SLACK_NS:
        return True
    if path.suffix == ".whl" or any(outputs.includes(path) for outputs in earlier):
        return True
    if any(path.is_relative_to(context.root / each.path) for each in context.job.folder_caches):
        return True  # even in CI's clean checkout
    # An ignored file, from a build by hand. But steps that run before ours may have put it there,
    # and a pattern such as **/*.json matches ignored files that have nothing to do with a build.
    if console.on_github() or context.job.before or pattern.startswith("**"):
        return False
    return _real(path) not in sources.untracked


def _untracked_matches(job: Job, root: Path, state: Path, sources: SourceFiles) -> dict[Path, str]:
    """Each with its pattern. Ignored files are among them."""
    return {
        path: pattern
        for pattern in patterns_in_tree(job)
        for _, path in matches(pattern, root, state)
        if _real(path) not in sources.tracked
    }


def _real(path: Path) -> Path:
    """As git lists it: links to folders are followed, and a link to a file is not."""
    return path.parent.resolve() / path.name


def _put_back(folder: Path, root: Path) -> list[Path]:
    """Returns those that were still missing from the tree."""
    restored = []
    for parent, _, names in os.walk(folder):
        for kept in (Path(parent, name) for name in names):
            if not os.path.lexists(path := root / kept.relative_to(folder)):
                with suppress(FileExistsError, NotADirectoryError):  # its folder is now a file
                    _move(kept, path)
                    restored.append(path)
    remove_folder(folder)
    return sorted(restored)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)


def _read(paths: JobPaths) -> BuildOutputs:
    try:
        return read_document(BuildOutputs, paths.outputs)
    except BadInput:
        return BuildOutputs()


def _some(paths: list[Path], root: Path) -> str:
    more = f" (and {len(paths) - 1} more)" if len(paths) > 1 else ""
    return f"{paths[0].relative_to(root)}{more}"
