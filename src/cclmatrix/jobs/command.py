"""`run`: from the name that a user typed to the jobs that it means."""

from __future__ import annotations

from cclmatrix.errors import BadInput, did_you_mean
from cclmatrix.jobs.dry_run import show_dry_run
from cclmatrix.jobs.runner import JobRunner, NotDue, NothingRan, run_group
from cclmatrix.jobs.state.options import RunOptions
from cclmatrix.matrix.plan import Plan
from cclmatrix.report import console


def run_by_name(
    plan: Plan, name: str, options: RunOptions, *, dry_run: bool, allow_skip: bool
) -> str | None:
    """Raises if a job fails. Returns the reason for a skip, which nox reports as one."""
    as_group = name not in plan.jobs
    if as_group and name not in plan.groups:
        if any(name == job.key for workflow in plan.workflows for job in workflow.raw_jobs):
            raise BadInput(f"{name} is a raw job, which runs on GitHub only.")
        hint = did_you_mean(name, [*plan.groups, *plan.jobs])
        raise BadInput(f"unknown job '{name}'.{hint} `cclmatrix list` shows them all.")
    jobs = plan.groups[name] if as_group else [plan.jobs[name]]
    if options.shell and len(jobs) > 1:
        raise BadInput(f"--shell needs one job, and {name} has: {', '.join(j.id for j in jobs)}")
    runner = JobRunner(plan, options)
    try:
        if dry_run:
            show_dry_run(jobs, runner, as_group=as_group and name != jobs[0].unsharded_id)
        elif as_group:
            run_group(name, jobs, runner)
        elif (outcome := runner.run(name)).never_started:
            raise NothingRan(str(outcome))
        else:
            outcome.raise_unless_passed()
    except NotDue as reason:
        console.say(f"Skipped: {reason}")
        return f"no need of {name} failed"
    except NothingRan as reason:
        if not allow_skip:
            raise
        console.say(f"Skipped: {reason}")
        return f"this machine cannot run {name}"
    return None
