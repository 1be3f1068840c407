"""Expressions over the results of earlier jobs, for where GitHub's plain `needs` is not enough.

GitHub skips a job if any job before it was skipped, however far back. But a `once` stage must run
although some targets were not due, and `if-needs` must run after a failure. Such a job, and every
job after it, turns GitHub's rule off with `!cancelled()` and names the results that it wants.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from cclmatrix.matrix.conditions import implies
from cclmatrix.matrix.plan import Condition, Job, RawJob, Workflow, github_key, shards_by_target
from cclmatrix.workflows.conditions import Formula, all_of, any_of, condition_expression
from cclmatrix.workflows.shard_checks import shard_checks

NOT_CANCELLED = "!cancelled()"
_WORST_FIRST = ("failure", "cancelled", "success")

AnyJob = Job | RawJob


class Results:
    def __init__(self, workflow: Workflow, real_result: Callable[[str], str]) -> None:
        """`real_result` gives, for a job's id, the expression for how that job ended."""
        self.shard_checks = shard_checks(workflow)
        self._jobs = {job.id: job for job in workflow.jobs}
        self._raw_jobs = {job.key: job for job in workflow.raw_jobs}
        self._real_result = real_result

    def needs_of(self, job: AnyJob) -> list[AnyJob]:
        ids = (*job.needs, *job.waits_for) if isinstance(job, Job) else job.needs
        needs: list[AnyJob] = [need for need in self._enabled(ids) if need is not job]
        needs += (self._raw_jobs[key] for key in job.raw_needs)
        return [need for need in needs if not need.disabled]

    def checks_of(self, jobs: Iterable[Job]) -> list[Job]:
        """The checks of the shards among `jobs`. Each counts as one more job of its stage."""
        names = shards_by_target(job for job in jobs if not job.disabled)
        return [self.shard_checks[name] for name in names]

    def shards_passed(self, check: Job) -> Formula:
        return all_of(self.passed(self._jobs[shard]) for shard in check.needs)

    def ancestors_of(self, job: AnyJob) -> list[AnyJob]:
        return self._reached(self.needs_of(job), through=lambda _: True)

    def plain_needs_suffice(self, job: AnyJob) -> bool:
        """Whether every job before this one must have passed for it to run."""
        before = self.ancestors_of(job)
        if isinstance(job, RawJob):
            return all(isinstance(each, RawJob) for each in before)
        return all(
            each.needs_all and not each.waits_for
            if isinstance(each, Job)
            else not self.needs_of(each)
            for each in (job, *before)
        )

    def allow_start(self, job: AnyJob) -> Formula:
        """Holds when the results of its needs let `job` start."""
        if isinstance(job, RawJob):
            stages = [self._enabled(ids) for ids in job.stages.values()]
            ran = (
                any_of(f"needs.{key_of(each)}.result != 'skipped'" for each in jobs)
                for jobs in stages
                if all(j.condition.rules or j.allow_failure or not j.needs_all for j in jobs)
            )
            raw = (self.passed(self._raw_jobs[key]) for key in job.raw_needs)
            due = self._due_ones_passed([each for jobs in stages for each in jobs], Condition())
            return all_of([NOT_CANCELLED, due, *ran, *raw])
        if job.if_needs != "passed":
            return all_of([NOT_CANCELLED, self.is_triggered(job)])
        optional = self._enabled((*job.waits_for, *(job.needs if job.once else ())))
        keys = set(map(key_of, optional))
        required = (need for need in self.needs_of(job) if key_of(need) not in keys)
        due = self._due_ones_passed(optional, job.condition)
        return all_of([NOT_CANCELLED, *map(self.passed, required), due])

    def is_triggered(self, job: Job) -> Formula:
        """With `if-needs: failed`, whether a job before it failed or timed out. Else empty."""
        if job.if_needs != "failed":
            return Formula()
        counted = (each for each in self.ancestors_of(job) if not _may_fail(each))
        # GitHub says 'cancelled' of a job that ran out of time or lost its runner.
        failures = (f"contains('failure cancelled', needs.{key_of(j)}.result)" for j in counted)
        return any_of(failures) or all_of(["false"])

    def passed(self, job: AnyJob) -> str:
        return self._is(job, "success")

    def worst_of(self, job_ids: Iterable[str]) -> str:
        """One result for a stage, as GitHub gives one for the rows of a `strategy.matrix`."""
        jobs = self._enabled(job_ids)
        if len(jobs) == 1:
            return f"needs.{key_of(jobs[0])}.result"
        cases = (
            all_of([any_of(f"needs.{key_of(j)}.result == '{result}'" for j in jobs), f"'{result}'"])
            for result in _WORST_FIRST
        )
        worst = any_of([*cases, "'skipped'"])
        return f"({worst})"

    def _due_ones_passed(self, needs: Sequence[AnyJob], known: Condition) -> Formula:
        """A need that may fail does not count, but the jobs that it needs still do."""
        parts = []
        for need in (need for need in self._reached(needs, _may_fail) if not _may_fail(need)):
            if isinstance(need, RawJob) or need.if_needs == "failed":
                not_due = self._is(need, "skipped")
            elif implies(known, need.condition):
                not_due = ""
            else:
                not_due = f"!({condition_expression(need.condition)})"
            parts.append(any_of([self.passed(need), not_due]))
        return all_of(parts)

    def _reached(self, start: Iterable[AnyJob], through: Callable[[AnyJob], bool]) -> list[AnyJob]:
        found = {key_of(job): job for job in start}
        queue = list(found.values())
        for job in queue:
            for need in self.needs_of(job) if through(job) else ():
                if key_of(need) not in found:
                    found[key_of(need)] = need
                    queue.append(need)
        return queue

    def _enabled(self, job_ids: Iterable[str]) -> list[Job]:
        jobs = [self._jobs[job_id] for job_id in job_ids if not self._jobs[job_id].disabled]
        return [*jobs, *self.checks_of(jobs)]

    def _is(self, job: AnyJob, result: str) -> str:
        value = self._real_result(job.id) if isinstance(job, Job) else f"needs.{job.key}.result"
        return f"({value}) == '{result}'" if " " in value else f"{value} == '{result}'"


def key_of(job: AnyJob) -> str:
    return github_key(job.id) if isinstance(job, Job) else job.key


def _may_fail(job: AnyJob) -> bool:
    return isinstance(job, Job) and bool(job.allow_failure)
