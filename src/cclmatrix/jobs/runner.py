"""Run a job after the jobs that it needs, and leave its results."""

from __future__ import annotations

import os
import time
from dataclasses import replace
from functools import cached_property

from cclmatrix.errors import CannotRunHere
from cclmatrix.jobs.container import execute_in_container
from cclmatrix.jobs.execution import execute
from cclmatrix.jobs.fitness import what_is_lacking
from cclmatrix.jobs.host.machine import Machine
from cclmatrix.jobs.journal import Journal
from cclmatrix.jobs.outcome import Outcome, commands_to_reproduce
from cclmatrix.jobs.process.supervisor import cancellable, uninterrupted
from cclmatrix.jobs.process.transcript import transcript
from cclmatrix.jobs.state.assignment import Assignment, assign
from cclmatrix.jobs.state.lock import Source
from cclmatrix.jobs.state.options import RunOptions
from cclmatrix.jobs.state.results import stage_junit, stage_results, why_not_writable
from cclmatrix.jobs.state.secrets import Secrets
from cclmatrix.jobs.state.source import describe_source
from cclmatrix.jobs.state.stamp import is_up_to_date, stamping
from cclmatrix.jobs.state.workspace import remove_folder
from cclmatrix.matrix.plan import Plan
from cclmatrix.report import console


def run_job(plan: Plan, job_id: str, options: RunOptions) -> Outcome:
    """The job's outcome, or that of the need that stopped it."""
    return Runner(plan, options).run(job_id)


class Runner:
    """Runs each job once, however many others need it."""

    def __init__(self, plan: Plan, options: RunOptions) -> None:
        if os.name != "posix":
            raise CannotRunHere("jobs run on Linux and macOS. On Windows, use WSL.")
        self.plan = plan
        self.machine = Machine()
        self.options = replace(
            options,
            artifacts=options.artifacts and options.artifacts.resolve(),
            results=options.results and options.results.resolve(),
        )
        self._outcomes: dict[str, Outcome] = {}

    def schedule(self, job_id: str) -> list[Assignment]:
        """The needs that must run first, in order, and then the job."""
        due: dict[str, Assignment] = {}
        considered: set[str] = set()
        pins = self.options.pins
        # A lock's packages and image are those of one job.
        pins = pins and replace(pins, packages={}, image=None, env={})
        for_needs = replace(self.options, shell=False, pins=pins)

        def consider(need_id: str) -> None:
            if need_id in considered:
                return
            considered.add(need_id)
            need = assign(self.plan, need_id, for_needs, self._source)
            for earlier in need.job.needs:
                consider(earlier)
            if need_id in self._outcomes:
                current = self._outcomes[need_id].ok
            else:
                current = not self.options.refresh and is_up_to_date(self.plan, need)
            if not current or due.keys() & need.job.needs:
                due[need_id] = need

        last = assign(self.plan, job_id, self.options, self._source)
        for need_id in () if self.options.artifacts else last.job.needs:
            consider(need_id)
        return [*due.values(), last]

    def obstacle(self, schedule: list[Assignment]) -> str | None:
        """Why this machine cannot carry out `schedule`."""
        for assignment in reversed(schedule):
            lacks = what_is_lacking(assignment.job, self.machine, container=self.options.container)
            if lacks:
                whose = "" if assignment is schedule[-1] else f"its need {assignment.job.id} "
                return whose + ". It also ".join(lacks)
        return None

    def run(self, job_id: str) -> Outcome:
        self._check_results_folder(job_id)
        *needs, last = schedule = self.schedule(job_id)
        if obstacle := self.obstacle(schedule):
            return self._run_one(last, obstacle)
        if not self.options.artifacts:
            for need_id in set(last.job.needs) - {n.job.id for n in needs} - set(self._outcomes):
                console.say(f"{need_id} is up to date")
        for assignment in schedule:
            if assignment.job.id not in self._outcomes:
                self._outcomes[assignment.job.id] = self._run_one(assignment)
            outcome = self._outcomes[assignment.job.id]
            if not outcome.ok:
                break
        return outcome

    def _check_results_folder(self, job_id: str) -> None:
        """Now, and not after a build of three hours. A test is worth running for its log alone."""
        if self.options.results and (cause := why_not_writable(self.options.results)):
            if self.plan.job(job_id).artifacts:
                raise CannotRunHere(f"{cause}. What {job_id} builds would be lost.")
            console.warn(f"{cause}. They will not be uploaded.")
            self.options = replace(self.options, results=None)

    @cached_property
    def _source(self) -> Source:
        return describe_source(self.plan.root)

    def _run_one(self, assignment: Assignment, obstacle: str | None = None) -> Outcome:
        workspace, started = assignment.workspace, time.monotonic()
        secrets = assignment.variables.secrets(assignment.job)
        with (
            cancellable(),
            workspace.claimed(assignment.job.timeout),
            stamping(self.plan, assignment),
        ):
            workspace.clear()
            journal = Journal(assignment, self.machine.hardware, secrets)
            try:
                with transcript(workspace.log, secrets), journal.verdict():
                    journal.begin("machine")
                    if obstacle:
                        raise CannotRunHere(obstacle)
                    self._dispatch(assignment, journal, secrets)
            finally:
                outcome = Outcome(
                    job=assignment.job,
                    lock=journal.lock,
                    folder=workspace.results,
                    seconds=time.monotonic() - started,
                    commands=commands_to_reproduce(assignment),
                )
                with uninterrupted():
                    _leave_results(assignment, outcome)
        return outcome

    def _dispatch(self, assignment: Assignment, journal: Journal, secrets: Secrets) -> None:
        job = assignment.job
        console.say(f"Running {job.id}")
        if job.disabled:
            console.warn(f"CI does not run this job: {job.disabled}")
        if (job.before or job.after) and not console.on_github():
            console.warn("its `before` and `after` steps run on GitHub only")
        for warning in assignment.variables.missing:
            console.warn(warning)
        if assignment.wants_container:
            execute_in_container(assignment, journal, self.machine, secrets)
        else:
            execute(assignment, journal, self.machine, secrets, job.timeout)


def _leave_results(assignment: Assignment, outcome: Outcome) -> None:
    workspace, results = assignment.workspace, assignment.options.results
    with workspace.log.open("a", encoding="utf-8") as log:
        print(outcome, file=log)
    if outcome.ok or outcome.status == "cancelled":  # any other is the caller's error to raise
        console.say(str(outcome))
    console.add_to_summary(outcome.as_markdown())
    try:
        remove_folder(workspace.scratch)
        stage_junit(workspace)
        if results:
            stage_results(workspace, results)
    except OSError as error:
        raise CannotRunHere(f"{outcome}\nIts results could not be saved: {error}") from None
