"""Choose which jobs to run and in what order, run them, and save their results."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from cclmatrix.errors import CannotRunHere, CheckFailed
from cclmatrix.jobs.container import execute_in_container
from cclmatrix.jobs.execution import execute
from cclmatrix.jobs.host.machine import LocalMachine
from cclmatrix.jobs.host.requirements import what_is_lacking
from cclmatrix.jobs.lock_writer import LockWriter
from cclmatrix.jobs.outcome import JobOutcome, commands_to_reproduce
from cclmatrix.jobs.process.shell import exported_secrets
from cclmatrix.jobs.process.supervisor import cancellable, uninterrupted
from cclmatrix.jobs.process.transcript import nonblocking_output, transcript
from cclmatrix.jobs.state.artifacts import MANIFEST_NAME
from cclmatrix.jobs.state.context import RunContext, make_context
from cclmatrix.jobs.state.freshness import stamping, why_stale
from cclmatrix.jobs.state.leftovers import without_leftovers
from cclmatrix.jobs.state.lock import Source
from cclmatrix.jobs.state.options import RunOptions
from cclmatrix.jobs.state.paths import remove_folder
from cclmatrix.jobs.state.results import mask_results, stage_junit, stage_results, why_not_writable
from cclmatrix.jobs.state.secrets import Secrets
from cclmatrix.jobs.state.source import describe_source
from cclmatrix.matrix.plan import Job, Plan
from cclmatrix.records import as_line
from cclmatrix.report import console

_EVERYDAY_EVENTS = {"pull_request", "push"}


class NothingRan(CannotRunHere):
    """No job could start here: the one failure that --allow-skip excuses."""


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
        self._outcomes: dict[str, JobOutcome] = {}

    def schedule(self, job_id: str) -> list[RunContext]:
        """The needs that must run first, in order, and then the job."""
        due: dict[str, RunContext] = {}
        considered: set[str] = set()
        pins = self.options.pins
        # A lock's packages and image are those of one job.
        pins = pins and replace(pins, packages={}, image=None, env={})
        for_needs = replace(self.options, shell=False, pins=pins)

        def consider(need_id: str) -> None:
            if need_id in considered:
                return
            considered.add(need_id)
            need = make_context(self.plan, need_id, for_needs, self._source)
            for earlier in need.job.needs:
                consider(earlier)
            if need_id in self._outcomes:
                reason = None if self._outcomes[need_id].ok else "it failed"
            elif self.options.refresh:
                reason = "--refresh was given"
            elif earlier_due := [each for each in need.job.needs if each in due]:
                reason = f"{earlier_due[0]} runs"
            else:
                reason = why_stale(self.plan, need)
            if reason:
                due[need_id], self.why_due[need_id] = need, reason

        last = make_context(self.plan, job_id, self.options, self._source)
        for need_id in () if self.options.artifacts else last.job.needs:
            consider(need_id)
        return [*due.values(), last]

    def why_cannot_run(self, schedule: list[RunContext]) -> str | None:
        """Why this machine cannot carry out `schedule`."""
        for context in reversed(schedule):
            lacks = what_is_lacking(context.job, self.machine, container=self.options.container)
            if lacks:
                whose = "" if context is schedule[-1] else f"its need {context.job.id} "
                return whose + ". It also ".join(lacks)
        return None

    def run(self, job_id: str) -> JobOutcome:
        self._check_results_folder(job_id)
        *needs, last = schedule = self.schedule(job_id)
        if reason := self.why_cannot_run(schedule):
            return self._run_one(last, reason)
        if not self.options.artifacts:
            for need_id in set(last.job.needs) - {n.job.id for n in needs} - set(self._outcomes):
                console.say(f"{need_id} is up to date")
        for context in schedule:
            if context.job.id not in self._outcomes:
                if context is not last:
                    console.say(
                        as_line(f"{context.job.id} runs first: {self.why_due[context.job.id]}")
                    )
                self._outcomes[context.job.id] = self._run_one(context)
            outcome = self._outcomes[context.job.id]
            if not outcome.ok:
                break
        return outcome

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
        if (job.before or job.after) and not console.on_github():
            console.warn("its `before` and `after` steps run on GitHub only")
        for warning in context.variables.missing:
            console.warn(warning)
        if context.wants_container:
            execute_in_container(context, lock_writer, self.machine, secrets)
        else:
            execute(context, lock_writer, self.machine, secrets, job.timeout)


def why_left_out(job: Job, runner: JobRunner) -> str | None:
    if job.disabled:
        return f"disabled: {job.disabled}"
    if not _EVERYDAY_EVENTS.intersection(job.events):
        return f"runs only on {', '.join(job.events)}; name the job to run it"
    return runner.why_cannot_run(runner.schedule(job.id))


def run_group(name: str, jobs: Sequence[Job], runner: JobRunner) -> None:
    """Run a stage on every target that this machine can run, and list the rest."""
    rows: list[tuple[str, str, str]] = []
    failures: dict[str, str] = {}
    for job in jobs:
        if reason := why_left_out(job, runner):
            rows.append((job.id, "not run", reason))
            continue
        outcome = runner.run(job.id)
        if outcome.ok:
            rows.append((job.id, "passed", ""))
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
        commands=commands_to_reproduce(context),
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
