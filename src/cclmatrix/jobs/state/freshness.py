"""Is the last build of a job still a build of the present sources?

A build that passes leaves a stamp: the hash of every source, as it was when the build began. Any
difference means a new build. Nothing guesses who wrote a file, so a file that a job leaves in the
tree is a source like any other until git ignores it.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from cclmatrix.atomic import write_atomically
from cclmatrix.errors import BadInput
from cclmatrix.jobs.state.artifacts import MANIFEST_NAME
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.leftovers import named_outputs
from cclmatrix.jobs.state.lock import read_lock
from cclmatrix.jobs.state.source import SourceFiles, content_of, list_sources, version_of
from cclmatrix.matrix.plan import Plan
from cclmatrix.report import console

# What people set in their shell to change a build.
_BUILD_VARIABLES = (
    *("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "DEBUG", "CMAKE_ARGS"),
    *("CMAKE_BUILD_TYPE", "CUDA_HOME", "ROCM_PATH", "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH"),
)


def why_stale(plan: Plan, context: RunContext) -> str | None:
    """Why the job must run again before a job that needs it. None if it is up to date."""
    try:
        stamp = json.loads(context.paths.stamp.read_bytes())
        inputs, files = dict(stamp["inputs"]), dict(stamp["files"])
    except (OSError, ValueError, LookupError, TypeError):
        return "it has no finished build"
    if differing := _differing(inputs, _inputs(context)):
        return f"{differing[0]} changed"
    sources = list_sources(plan.root, context.paths.state, follow_links=True)
    now = _hashes(_without_outputs(plan, context, sources), sources.top)
    if not (differing := _differing(files, now)):
        return None
    name, more = differing[0], len(differing) - 1
    verb = "is new" if name not in files else "changed" if name in now else "is gone"
    reason = f"{name} {verb}" + (f", and {more} more file{'s' * (more > 1)}" if more else "")
    if name in now and sources.top / name in sources.untracked:
        reason += " (if a job writes it, add it to .gitignore)"
    return reason


@contextmanager
def stamping(plan: Plan, context: RunContext) -> Iterator[None]:
    """Stamp the run inside if it passes and another job needs it."""
    is_needed = any(context.job.id in job.needs for job in plan.jobs.values())
    if not is_needed or context.options.artifacts:  # those may be built from other sources
        yield
        return
    sources = list_sources(plan.root, context.paths.state, follow_links=True)
    before = {path: version_of(path) for path in _without_outputs(plan, context, sources)}
    files = _hashes(before, sources.top)
    yield
    try:
        if read_lock(context.paths.lock).status != "passed":
            return
    except BadInput:
        return
    # The build may have read any content in between, so not even the old one counts as built.
    written = sorted(path for path, version in before.items() if version_of(path) != version)
    files |= {os.path.relpath(path, sources.top): "written during the build" for path in written}
    if edited := [path for path in written if path in sources.tracked]:
        name = os.path.relpath(edited[0], sources.top)
        console.warn(f"{name} was written while {context.job.id} ran, so it will run again")
    with suppress(OSError):  # with no stamp, it only runs again
        stamp = {"inputs": _inputs(context), "files": files}
        write_atomically(context.paths.stamp, json.dumps(stamp))


def _without_outputs(plan: Plan, context: RunContext, sources: SourceFiles) -> set[Path]:
    outputs = named_outputs(plan, context.paths.state)
    return sources.tracked | (sources.untracked - outputs)


def _inputs(context: RunContext) -> dict[str, str]:
    """What decides a build's result, apart from its sources. The keys appear in messages."""
    variables, state = context.variables, context.paths.state
    inherited = {name: variables.inherited.get(name) for name in _BUILD_VARIABLES}
    inputs = {
        **{f"${name}": value for name, value in {**inherited, **variables.public}.items()},
        **{
            f"what {job.id} built": content_of(state / job.id / MANIFEST_NAME)
            for job in (context.job, *context.needs)
        },
        "the pinned versions": context.options.pins,
        "the use of a container": context.wants_container,
    }
    # Hashed, because a variable may hold a secret.
    return {name: hashlib.sha256(ascii(each).encode()).hexdigest() for name, each in inputs.items()}


def _hashes(paths: Iterable[Path], top: Path) -> dict[str, str]:
    return {os.path.relpath(path, top): found for path in paths if (found := content_of(path))}


def _differing(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
