"""Find the first version of torch with which a job fails."""

from __future__ import annotations

import os
import random
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, Literal, TypeVar

from packaging.version import Version

from cclmatrix.errors import BadInput, CannotRunHere, CheckFailed
from cclmatrix.jobs.outcome import JobOutcome
from cclmatrix.jobs.runner import JobRunner, run_job
from cclmatrix.jobs.state.options import MAX_SEED, Pins, RunOptions
from cclmatrix.jobs.state.paths import make_state_folder, remove_folder, state_folder
from cclmatrix.jobs.state.secrets import without_logins
from cclmatrix.matrix.plan import Job, Plan
from cclmatrix.remote.index import index_title
from cclmatrix.report import console
from cclmatrix.repro.checkout import take_snapshot
from cclmatrix.repro.versions import TorchVersions, available_versions, public

# A torch that does not import, or is the wrong build, counts as not installed.
_INSTALLING_TORCH = ("torch", "check")
_BEFORE_TORCH = ("container", "needs", "prepare", "python")


T = TypeVar("T")
Verdict = Literal["good", "bad", "skipped"]


@dataclass(frozen=True, kw_only=True)
class Boundary(Generic[T]):
    last_good: T | None
    skipped: tuple[T, ...]  # all that lie between the two
    first_bad: T | None


def find_boundary(items: Sequence[T], judge: Callable[[T], Verdict]) -> Boundary[T]:
    """Binary search that steps over skipped items. It assumes nothing about the two ends."""
    good, bad = -1, len(items)
    skipped: set[int] = set()
    while untried := [at for at in range(good + 1, bad) if at not in skipped]:
        middle = untried[len(untried) // 2]
        match judge(items[middle]):
            case "good":
                good = middle
            case "bad":
                bad = middle
            case "skipped":
                skipped.add(middle)
    return Boundary(
        last_good=items[good] if good >= 0 else None,
        skipped=tuple(items[good + 1 : bad]),
        first_bad=items[bad] if bad < len(items) else None,
    )


@dataclass(frozen=True, kw_only=True)
class BisectStep:
    version: Version
    outcome: JobOutcome
    logs: Path

    @property
    def verdict(self) -> Verdict:
        if self.outcome.status == "passed":
            return "good"
        return "skipped" if self.outcome.phase in _INSTALLING_TORCH else "bad"


def bisect(plan: Plan, job: Job, good: Version, bad: Version, options: RunOptions) -> None:
    """Raises `CheckFailed` unless one version is found at fault."""
    if not job.torch.from_index:
        raise BadInput(f"{job.id} has `torch: {job.torch.request}`, so it installs none to vary.")
    if public(good) >= public(bad):
        raise BadInput(f"--good {good} must be older than --bad {bad}.")
    if job.once:
        raise BadInput(
            f"{job.id} is a `once` stage, which may publish, so it is not run repeatedly."
        )
    runner = JobRunner(plan, options)
    if reason := runner.why_cannot_run(runner.schedule(job.id)):
        raise CannotRunHere(f"{job.id} cannot run here: {reason}")
    available = available_versions(job, plan.retry)
    versions = _between(available, good, bad)
    runs = len(versions).bit_length()
    console.say(f"{len(versions)} versions on {index_title(available.index)}: about {runs} runs")

    state = state_folder(plan.root, None)
    folder = state / "bisect"
    make_state_folder(folder)
    seed = random.randint(0, MAX_SEED) if options.seed is None else options.seed
    options = replace(options, state=folder / "jobs", seed=seed)
    steps: dict[Version, BisectStep] = {}
    with tempfile.TemporaryDirectory(prefix="source-", dir=folder) as scratch:
        snapshot, tree = Path(scratch, "snapshot"), Path(scratch, "tree")
        root = tree / take_snapshot(plan.root, job.checkout, snapshot, state)

        def judge(version: Version) -> Verdict:
            # In one tree, a build would keep the objects that it compiled against the last torch.
            remove_folder(tree)
            shutil.copytree(snapshot, tree, symlinks=True)
            pins = Pins(torch=str(version), index=without_logins(available.index))
            logs = folder / "trials" / str(version)
            console.say(f"\nTrying torch {version}")
            outcome = run_job(
                replace(plan, root=root), job.id, replace(options, pins=pins, results=logs)
            )
            if outcome.status == "cannot-run":
                raise CannotRunHere(f"with torch {version}, {outcome.headline}")
            if outcome.phase in _BEFORE_TORCH:
                raise CheckFailed(f"before any torch was installed, {outcome.headline}")
            step = BisectStep(version=version, outcome=outcome, logs=logs / outcome.job.id)
            steps[version] = step
            console.say(f"torch {version}: {step.verdict}")
            return step.verdict

        try:
            boundary = find_boundary(versions, judge)
        finally:
            _show(steps)
    _conclude(boundary, steps)


def with_index(plan: Plan, index: str) -> Plan:
    """`plan`, with every job taking its torch from `index`."""

    def moved(job: Job) -> Job:
        return replace(job, torch=replace(job.torch, indexes=(index,)))

    workflows = (replace(each, jobs=tuple(map(moved, each.jobs))) for each in plan.workflows)
    return replace(plan, workflows=tuple(workflows))


def _between(available: TorchVersions, good: Version, bad: Version) -> list[Version]:
    versions = [each for each in available.versions if public(good) <= public(each) <= public(bad)]
    index = index_title(available.index)
    if len(versions) < 2:
        listed = available.versions
        has = f"It has {listed[0]} to {listed[-1]}." if listed else "It has none at all."
        raise BadInput(
            f"{index} has {len(versions) or 'no'} torch from {good} to {bad} for this job's Python "
            f"and build, which leaves nothing to compare. {has} --index names another."
        )
    for given, end in ((good, versions[0]), (bad, versions[-1])):
        if public(given) != public(end):
            console.warn(f"{index} has no torch {given} for this job; that end is now {end}")
    return versions


def _show(steps: dict[Version, BisectStep]) -> None:
    if steps:
        console.say()
        rows = (
            (str(version), step.verdict, "" if step.verdict == "good" else step.outcome.headline)
            for version, step in sorted(steps.items())
        )
        console.table(("torch", "Result", "Why"), rows)


def _conclude(boundary: Boundary[Version], steps: dict[Version, BisectStep]) -> None:
    good, bad = boundary.last_good, boundary.first_bad
    if not good and not bad:
        raise CheckFailed("none of these versions could be installed.")
    if not bad:
        raise CheckFailed(f"no version fails: the job passes with {good}, the newest that ran.")
    logs = f"Its logs: {os.path.relpath(steps[bad].logs)}"
    if not good:
        raise CheckFailed(
            f"no version passes: the job fails with {bad}, the oldest that ran. {logs}"
        )
    console.say(f"\nlast good: torch {good}\nfirst bad: torch {bad}")
    if boundary.skipped:
        skipped = ", ".join(map(str, boundary.skipped))
        console.say(f"The fault may have come with one that could not be installed: {skipped}")
    console.say(logs)
