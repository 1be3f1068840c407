"""Run a job as its lock says it ran, and tell what came out differently."""

from __future__ import annotations

import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from cclmatrix import git
from cclmatrix.errors import BadInput, CannotRunHere, CclmatrixError
from cclmatrix.jobs.host.machine import LocalMachine
from cclmatrix.jobs.outcome import JobOutcome
from cclmatrix.jobs.runner import JobRunner, run_job
from cclmatrix.jobs.state.lock import Lock
from cclmatrix.jobs.state.options import RunOptions
from cclmatrix.matrix.load import load_plan
from cclmatrix.matrix.plan import Plan
from cclmatrix.matrix.root import find_root
from cclmatrix.records import as_line
from cclmatrix.remote.hosts import TOKEN_VARIABLES
from cclmatrix.report import console
from cclmatrix.repro import differences
from cclmatrix.repro.causes import cause_in_log
from cclmatrix.repro.checkout import GitCommit
from cclmatrix.repro.original import Downloads, OriginalRun, gather_artifacts
from cclmatrix.repro.pinning import pins_of, with_other_torch
from cclmatrix.repro.versions import available_versions


@dataclass(frozen=True, kw_only=True)
class Reproduction:
    original: OriginalRun
    downloads: Downloads
    folder: Path  # apart from `cclmatrix run`, whose environments and results stay as they are
    here: bool  # today's working tree instead of the lock's commit
    reuse_wheels: bool
    unpinned: tuple[str, ...]
    options: RunOptions
    is_named: bool = False  # the user gave the job's id

    def introduce(self) -> None:
        """Say what ran, and whose code running it again would run."""
        lock, source = self.original.lock, self.original.lock.source
        console.say(f"{lock.job} {_ending(lock)} on {lock.started}")
        commit = None
        if source.commit or not self.here:
            commit = f"{self._commit.name[:12]} {self._commit.headline() or ''}"
        facts = {
            "failure": lock.failure,
            "commit": commit,
            "repository": source.repository,
            "ref": source.ref,
            "code from": source.head_repository,
            "started by": source.actor,
            "Python": lock.python,
            "torch": lock.torch.version if lock.torch else None,
            "image": lock.image.exact_name if lock.image else None,
        }
        for name, value in facts.items():
            if value:
                console.say(f"  {name:<12}{value}".rstrip())
        if lock.status != "passed" and (cause := cause_in_log(self.original.folder / "job.log")):
            console.say(cause)
        if self.original.mismatch:
            console.warn(self.original.mismatch)
        if source.dirty and not self.here:
            console.warn("that tree had uncommitted changes, which no lock holds: see --here")

    def preview(self) -> None:
        found = differences.machine_differences(
            self.original.lock.hardware, LocalMachine().hardware
        )
        differences.show(found, self.original.place)

    def run(self) -> None:
        """Raises as `cclmatrix run` does, when the job does not pass."""
        lock = self.original.lock
        plan = self._todays_plan() if self.here else self._plan_at_commit()
        job = plan.job(lock.job)
        if job.once and not self.is_named:
            raise BadInput(
                f"{job.id} is a `once` stage, which may publish. To run it, add --job {job.id}."
            )
        pins = pins_of(lock, job, self.unpinned)
        overridden = not self.here and lock.ranks != job.ranks  # by `run --ranks`
        ranks = self.options.ranks or (lock.ranks if overridden else None)
        state = self.folder / "jobs"
        options = replace(
            self.options, state=state, seed=lock.seed, shake=lock.shaken, ranks=ranks, pins=pins
        )
        if lock.shared_gpus:
            options = replace(options, share_gpus=True)
        if not self.here:  # the token that fetched someone's code is not for that code
            options = replace(options, hidden_variables=tuple(TOKEN_VARIABLES))
        self._check_machine(plan, options)
        for name, value in pins.env.items():
            console.say(as_line(f"from the lock: {name}={value}"))

        with tempfile.TemporaryDirectory(prefix="built-", dir=self.folder) as scratch:
            # A `once` or `if-needs` job may have started without some of its needs.
            needs = [
                plan.job(need) for need in job.needs if job.needs_all or need in lock.artifacts
            ]
            ready = self.reuse_wheels and gather_artifacts(
                self.original, needs, self.downloads, Path(scratch)
            )
            with_wheels = replace(options, artifacts=Path(scratch) if ready else None)
            outcome = run_job(plan, job.id, with_wheels)
            if pins.image and outcome.phase == "container" and not outcome.lock.image:
                console.warn(f"{pins.image} cannot be had; taking what its tag names today")
                pins = replace(pins, image=None)
                outcome = run_job(plan, job.id, replace(with_wheels, pins=pins))
        if substitute := self._substitute_torch(plan, outcome):
            console.warn(f"torch {pins.torch} is no longer available; taking {substitute}")
            # Wheels built against one torch do not load in another, so the needs run too.
            outcome = run_job(
                plan, job.id, replace(options, pins=with_other_torch(pins, substitute))
            )
        self._conclude(outcome)

    @property
    def _commit(self) -> GitCommit:
        source = self.original.lock.source
        if not source.commit:
            raise BadInput("the lock names no commit. Use --here to run this working tree.")
        clone = git.top_folder(Path.cwd())
        return GitCommit(name=source.commit, repository=source.repository, clone=clone)

    def _todays_plan(self) -> Plan:
        clone = git.top_folder(Path.cwd())
        if clone and not find_root():
            return load_plan(clone / self.original.lock.source.folder)
        return load_plan()

    def _plan_at_commit(self) -> Plan:
        lock, commit = self.original.lock, self._commit
        # One for each torch, or a build would find objects left from compiling against another.
        name = "-".join([commit.name[:12], *([lock.torch.version] if lock.torch else [])])
        folder = self.folder / "source" / lock.job / name
        commit.check_out(folder)
        console.say(f"checked out in {os.path.relpath(folder)}")
        root = find_root(folder / lock.source.folder)
        if not root or not root.is_relative_to(folder):
            raise BadInput(f"commit {commit.name[:12]} has no matrix in ./{lock.source.folder}.")
        plan = load_plan(root)
        commit.complete(folder, plan.job(lock.job).checkout)
        return plan

    def _check_machine(self, plan: Plan, options: RunOptions) -> None:
        """Before the wheels are downloaded."""
        job_id, runner = self.original.lock.job, JobRunner(plan, options)
        if reason := runner.why_cannot_run(runner.schedule(job_id)[-1:]):
            self.preview()
            raise CannotRunHere(f"{job_id} cannot run here: {reason}")

    def _substitute_torch(self, plan: Plan, outcome: JobOutcome) -> str | None:
        """Nightlies are deleted after some weeks."""
        lock = self.original.lock
        if outcome.phase == "torch" and lock.torch and outcome.job.torch.from_index:
            wanted = Version(lock.torch.version)
            with suppress(CclmatrixError):
                available = available_versions(outcome.job, plan.retry, lock.python)
                if wanted not in available.versions and (nearest := available.nearest(wanted)):
                    return str(nearest)
        return None

    def _conclude(self, outcome: JobOutcome) -> None:
        then, here, place = self.original.lock, outcome.lock, self.original.place
        if here.job == then.job:
            console.say()
            differences.show(differences.run_differences(then, here), place)
            if not self.options.shell:
                console.say(_verdict(then, here, place, fix=self.here))
        replace(outcome, commands=()).raise_unless_passed()  # the user has just run one


def _ending(lock: Lock) -> str:
    verb = {"unfinished": "was cut off", "cannot-run": "could not run", "timed-out": "timed out"}
    return verb.get(lock.status, lock.status) + (f" in {lock.phase}" if lock.phase else "")


def _verdict(then: Lock, here: Lock, place: str, *, fix: bool) -> str:
    if (here.status, here.phase) == (then.status, then.phase):
        opening = "Unchanged" if fix else "Reproduced"
        return f"{opening}: it {_ending(here)} here, as in {place}."
    opening = "Changed" if fix else "Not reproduced"
    return f"{opening}: it {_ending(here)} here, and {_ending(then)} in {place}."
