"""Run a stage on every target that this machine can run, and account for the rest."""

from __future__ import annotations

from collections.abc import Sequence

from cclmatrix.errors import CannotRunHere, CheckFailed
from cclmatrix.jobs.runner import JobRunner
from cclmatrix.matrix.plan import Job
from cclmatrix.report import console

_EVERYDAY_EVENTS = {"pull_request", "push"}


class NothingRan(CannotRunHere):
    """No job could start here: the one failure that --allow-skip excuses."""


def why_left_out(job: Job, runner: JobRunner) -> str | None:
    if job.disabled:
        return f"disabled: {job.disabled}"
    if not _EVERYDAY_EVENTS.intersection(job.events):
        return f"runs only on {', '.join(job.events)}; name the job to run it"
    return runner.why_cannot_run(runner.schedule(job.id))


def run_group(name: str, jobs: Sequence[Job], runner: JobRunner) -> None:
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
