"""Choose which jobs to run and in what order, run them, and save their results."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from cclmatrix.errors import CannotRunHere, CclmatrixError, CheckFailed
from cclmatrix.jobs.container import execute_in_container
from cclmatrix.jobs.execution import execute
from cclmatrix.jobs.host.machine import LocalMachine
from cclmatrix.jobs.host.requirements import what_is_lacking
from cclmatrix.jobs.lock_writer import LockWriter
from cclmatrix.jobs.outcome import JobOutcome, commands_to_reproduce
from cclmatrix.jobs.process.shell import exported_secrets
from cclmatrix.jobs.process.supervisor import cancellable, uninterrupted
from cclmatrix.jobs.process.transcript import nonblocking_output, transcript
from cclmatrix.jobs.shard_check import fault_of_shards, whole_targets
from cclmatrix.jobs.state.artifacts import MANIFEST_NAME
from cclmatrix.jobs.state.context import EVERYDAY_EVENTS, RunContext, make_context
from cclmatrix.jobs.state.folder_caches import check_folder_caches
from cclmatrix.jobs.state.freshness import stamping, why_stale
from cclmatrix.jobs.state.leftovers import without_leftovers
from cclmatrix.jobs.state.lock import Source
from cclmatrix.jobs.state.options import RunOptions
from cclmatrix.jobs.state.paths import remove_folder, state_folder
from cclmatrix.jobs.state.results import mask_results, stage_junit, stage_results, why_not_writable
from cclmatrix.jobs.state.secrets import Secrets
from cclmatrix.jobs.state.source import describe_source
from cclmatrix.matrix.plan import Job, Plan, shards_by_target
from cclmatrix.records import as_line
from cclmatrix.report import console


class NothingRan(CannotRunHere):
    """No job could start here: the one failure that --allow-skip excuses."""


class NotDue(CclmatrixError):
    """The job has `if-needs: failed`, and nothing failed."""


def run_job(plan: Plan, job_id: str, options: RunOptions) -> JobOutcome:
    """The job's outcome, or that of the need that stopped it."""
    return JobRunner(plan, options).run(job_id)


class JobRunner:
    """Runs each job once, however many others need it."""

    def __init__(self, plan: Plan, options: RunOptions) -> None:
        if os.name != "posix":
            raise CannotRunHere("jobs run on Linux and macOS. On Windows, use WSL.")
        self.plan = plan
        self.machine = LocalMachine()
        self.options = replace(
            options,
            artifacts=options.artifacts and options.artifacts.resolve(),
            results=options.results and options.results.resolve(),
        )
        self.why_due: dict[str, str] = {}  # for each need that `schedule` found it must run
        self._earlier_faults: dict[str, str | None] = {}  # by the id without a shard
        self._stale_once: dict[str, str] = {}  # `once` needs whose files are not current, and why
        self._outcomes: dict[str, JobOutcome] = {}
        self._state = state_folder(plan.root, options.state)

    def schedule(self, job_id: str) -> list[RunContext]:
        """The needs that must run first, in order, and then the job."""
        due: dict[str, RunContext] = {}
        considered: set[str] = set()
        pins = self.options.pins
        # A lock's packages, image and tests are those of one job.
        pins = pins and replace(pins, packages={}, image=None, env={}, failed_tests=())
        for_needs = replace(self.options, shell=False, shake=False, repeat=1, pins=pins)

        def consider(need_id: str) -> None:
            if need_id in considered:
                return
            considered.add(need_id)
            need = make_context(self.plan, need_id, for_needs, self._source)
            if need.job.once:  # it may publish, so it runs only by its own id
                if need.job.artifacts and (stale := why_stale(self.plan, need)):
                    self._stale_once[need_id] = stale
                return
            for earlier in need.needs:
                consider(earlier.id)
            if need_id in self._outcomes:
                reason = None if self._outcomes[need_id].ok else "it failed"
            elif self.options.refresh:
                reason = "--refresh was given"
            elif earlier_due := [each for each in need.job.needs if each in due]:
                reason = f"{earlier_due[0]} runs"
            else:
                reason = why_stale(self.plan, need) or self._earlier_fault(need.job, for_needs)
            if reason:
                due[need_id], self.why_due[need_id] = need, reason

        last = make_context(self.plan, job_id, self.options, self._source)
        for need in () if self.options.artifacts else last.needs:
            consider(need.id)
        return [*due.values(), last]

    def _earlier_fault(self, job: Job, options: RunOptions) -> str | None:
        """Shards that each passed but failed together are not up to date."""
        if not job.shard:
            return None
        name = job.unsharded_id
        if name not in self._earlier_faults:
            shards = shards_by_target(self.plan.jobs.values())[name]
            fault = fault_of_shards(shards, self._state)
            contexts = (make_context(self.plan, s.id, options, self._source) for s in shards)
            is_current = fault and not any(why_stale(self.plan, each) for each in contexts)
            self._earlier_faults[name] = fault if is_current else None
        return self._earlier_faults[name]

    def failed_together(self, passed: Sequence[Job]) -> list[JobOutcome]:
        """An outcome for each target whose shards are all in `passed`, and yet missed its tests."""
        failed = []
        for shards in whole_targets(passed):
            ran = next(filter(None, (self._outcomes.get(shard.id) for shard in shards)), None)
            if ran and (fault := fault_of_shards(shards, self._state)):
                name, facts = ran.job.unsharded_id, {"status": "failed", "phase": "run"}
                job = replace(ran.job, id=name, shard=None)
                lock = ran.lock.model_copy(update={**facts, "job": name, "failure": fault})
                failed.append(replace(ran, job=job, lock=lock, commands=(f"nox -s {name}",)))
        return failed

    def why_cannot_run(self, schedule: list[RunContext]) -> str | None:
        """Why this machine cannot carry out `schedule`."""
        for context in reversed(schedule):
            lacks = what_is_lacking(context.job, self.machine, container=self.options.container)
            if lacks:
                whose = "" if context is schedule[-1] else f"its need {context.job.id} "
                hint = ""
                if whose and schedule[-1].job.once:
                    hint = ". To run it without its needs, give their results with --artifacts DIR"
                return whose + ". It also ".join(lacks) + hint
            for need in self._stale_once.keys() & context.job.needs:
                return (
                    f"needs the files of {need}, and {self._stale_once[need]}. A `once` stage "
                    f"runs only by its own id: run `nox -s {need}` first"
                )
        return None

    def run(self, job_id: str) -> JobOutcome:
        self._check_results_folder(job_id)
        *needs, last = schedule = self.schedule(job_id)
        if reason := self.why_cannot_run(schedule):
            return self._run_one(last, reason)
        for need in () if self.options.artifacts else last.needs:
            is_current = need.id not in self._outcomes.keys() | {each.job.id for each in needs}
            if is_current and (need.artifacts or not need.once):
                console.say(f"{need.id} is up to date")
        # For each job that did not pass: its outcome, or that of the need that stopped it.
        failed: dict[str, JobOutcome] = {}
        for context in schedule:
            job = context.job
            causes = [failed[need] for need in job.needs if need in failed]
            causes += self.failed_together([n for n in context.needs if n.id not in failed])
            if not job.needs_all:
                causes = [cause for cause in causes if not cause.job.allow_failure]
            if causes and job.if_needs == "passed":
                failed[job.id] = causes[0]
                (context.paths.results / MANIFEST_NAME).unlink(missing_ok=True)  # an earlier run's
                continue
            if job.if_needs == "failed" and not causes and not self.options.artifacts:
                raise NotDue(
                    f"{job.id} runs only if a need fails, and none did. "
                    "To run it all the same, give --artifacts DIR."
                )
            outcome = self._outcome_of(context, is_need=context is not last)
            if outcome.status == "cancelled":
                return outcome
            if causes or not outcome.ok:  # as in CI, what ran after a failure does not undo it
                failed[job.id] = causes[0] if outcome.ok else outcome
            if not outcome.ok and context is not last:
                if all(each.job.needs_all for each in schedule):  # nothing more can change that
                    return outcome
                console.warn(outcome.headline)
        return failed.get(job_id) or self._outcomes[job_id]

    def _outcome_of(self, context: RunContext, *, is_need: bool) -> JobOutcome:
        job_id = context.job.id
        if job_id not in self._outcomes:
            if is_need:
                console.say(as_line(f"{job_id} runs first: {self.why_due[job_id]}"))
            self._outcomes[job_id] = self._run_one(context)
        return self._outcomes[job_id]

    def _check_results_folder(self, job_id: str) -> None:
        """Fail early, not after a long build. A test only warns: its log is still printed."""
        if self.options.results and (cause := why_not_writable(self.options.results)):
            if self.plan.job(job_id).artifacts:
                raise CannotRunHere(f"{cause}. What {job_id} builds would be lost.")
            console.warn(f"{cause}. They will not be uploaded.")
            self.options = replace(self.options, results=None)

    @cached_property
    def _source(self) -> Source:
        return describe_source(self.plan.root)

    def _run_one(self, context: RunContext, reason: str | None = None) -> JobOutcome:
        paths, started = context.paths, time.monotonic()
        secrets = context.variables.secrets(context.job)
        with (
            nonblocking_output(),
            cancellable(),
            paths.locked(context.job.timeout),
            stamping(self.plan, context),
        ):
            paths.clear()
            lock_writer = LockWriter(context, self.machine.hardware, secrets)
            try:
                with transcript(paths.log, secrets), lock_writer.recording_failure():
                    lock_writer.begin("machine")
                    if reason:
                        raise CannotRunHere(reason)
                    check_folder_caches(context)
                    with without_leftovers(self.plan, context):
                        self._dispatch(context, lock_writer, secrets)
            finally:
                with uninterrupted():
                    outcome = _save_results(context, lock_writer, secrets, started)
        return outcome

    def _dispatch(self, context: RunContext, lock_writer: LockWriter, secrets: Secrets) -> None:
        job = context.job
        console.say(f"Running {job.id}")
        if job.disabled:
            console.warn(f"CI does not run this job: {job.disabled}")
        if job.raw_steps and not console.on_github():
            console.warn("its raw steps (`first`, `before` and `after`) run on GitHub only")
        once = (need.id for need in context.needs if need.once and not need.artifacts)
        if (others := [*once, *job.waits_for, *job.raw_needs]) and not console.on_github():
            console.say(
                f"In CI it also waits for {', '.join(others)}, which this run does not start."
            )
        for warning in context.variables.missing:
            console.warn(warning)
        if context.wants_container:
            execute_in_container(context, lock_writer, self.machine, secrets)
        else:
            execute(context, lock_writer, self.machine, secrets, job.timeout)


def why_left_out(job: Job, runner: JobRunner, name: str = "") -> str | None:
    """`name` is the group's. One that is an id without its shard names the job itself."""
    if job.disabled and name != job.unsharded_id:
        return f"disabled: {job.disabled}"
    if not EVERYDAY_EVENTS.intersection(job.events) and name != job.unsharded_id:
        return f"runs only on {', '.join(job.events)}; name the job to run it"
    return runner.why_cannot_run(runner.schedule(job.id))


def run_group(name: str, jobs: Sequence[Job], runner: JobRunner) -> None:
    """Run a stage on every target that this machine can run, and list the rest."""
    rows: list[tuple[str, str, str]] = []
    failures: dict[str, str] = {}
    passed: list[Job] = []
    for job in jobs:
        if reason := why_left_out(job, runner, name):
            rows.append((job.id, "not run", reason))
            continue
        try:
            outcome = runner.run(job.id)
        except NotDue as reason:
            rows.append((job.id, "not run", str(reason)))
            continue
        if outcome.ok:
            passed.append(job)
            rows.append((job.id, "passed", "flaky" if outcome.flaky_titles else ""))
        elif outcome.never_started:
            rows.append((job.id, "not run", outcome.failure or ""))
        elif job.allow_failure:
            console.warn(str(outcome))
            rows.append((job.id, "failed", f"allowed: {job.allow_failure}"))
        else:
            failures[outcome.job.id] = str(outcome)
            whose = outcome.phase if outcome.job.id == job.id else f"its need {outcome.job.id}"
            rows.append((job.id, "failed", f"in {whose}"))

    if all(result == "not run" for _, result, _ in rows):
        reasons = (f"  {job_id}: {reason}" for job_id, _, reason in rows)
        raise NothingRan("\n".join([f"no job of {name} can run here:", *reasons]))
    if len(rows) > 1:
        console.say()
        console.table(("Job", "Result", ""), rows)
    for outcome in runner.failed_together(passed):
        if outcome.job.allow_failure:
            console.warn(str(outcome))
        else:
            failures[outcome.job.id] = str(outcome)
    if failures:
        raise CheckFailed("\n".join(failures.values()))


def _save_results(
    context: RunContext, lock_writer: LockWriter, secrets: Secrets, started: float
) -> JobOutcome:
    """Mask the results and copy them out. A job whose results cannot be saved has not passed."""
    paths, results = context.paths, context.options.results
    secrets.add(exported_secrets(paths.scratch))
    with suppress(OSError):  # the next run tries again, and says why it cannot
        remove_folder(paths.scratch)
    mask_results(paths, secrets)
    lock_writer.mask_again()
    outcome = JobOutcome(
        job=context.job,
        lock=lock_writer.lock,
        folder=paths.results,
        seconds=time.monotonic() - started,
        commands=commands_to_reproduce(context, lock_writer.lock.seed),
    )
    if not outcome.ok:
        (paths.results / MANIFEST_NAME).unlink(missing_ok=True)
    with suppress(OSError), paths.log.open("a", encoding="utf-8") as log:  # the lock says it too
        print(outcome, file=log)
    try:
        if results:
            stage_results(paths, results, secrets)
        stage_junit(paths, secrets)
        lock_writer.save()
    except OSError as error:
        cause = f"its results could not be saved: {error}"
        if outcome.ok:
            lock_writer.begin("artifacts")
            lock_writer.fail("failed", cause)
            outcome = replace(outcome, lock=lock_writer.lock)
        else:
            console.warn(cause)
        if results:
            with suppress(OSError):
                outcome.lock.write(results / paths.job_id / paths.lock.name)
    if outcome.ok or outcome.status == "cancelled":  # the caller raises the others
        console.say(str(outcome))
    console.add_to_summary(outcome.as_markdown())
    return outcome
