"""From the URL of a pull request, a run or a job, to the jobs that could be meant."""

from __future__ import annotations

from dataclasses import dataclass

from cclmatrix.errors import BadInput, CheckFailed, did_you_mean
from cclmatrix.generated import HELPER_JOB_PREFIXES
from cclmatrix.remote.links import GitHubLink
from cclmatrix.remote.runs import Run, RunJob, Runs
from cclmatrix.repro.causes import explain

# GitHub also says "cancelled" of a job that ran out of time or never got a runner.
_FAILED = ("failure", "timed_out", "cancelled")


@dataclass(frozen=True, kw_only=True)
class CiJob:
    run: Run
    job: RunJob


def find_jobs(runs: Runs, link: GitHubLink, job_id: str | None) -> list[CiJob]:
    """The job that `link` or `job_id` names, or else each that failed. Never none."""
    if link.job:
        job = runs.job(link.job)
        run = runs.run(job.run_id, job.run_attempt)
        # The gate is the red check that people click on, but it only reports on the others.
        if not _is_support_job(job) and job_id in (None, job.job_id):
            return [CiJob(run=run, job=job)]
        workflow_runs = [run]
    elif link.run:
        workflow_runs = [runs.run(link.run, link.attempt)]
    else:
        assert link.pull is not None
        workflow_runs = runs.of_pull_request(link.pull)
        if not workflow_runs:
            raise BadInput(f"no workflow has run on the newest commit of #{link.pull}.")

    everything = [CiJob(run=run, job=job) for run in workflow_runs for job in runs.jobs(run)]
    if job_id:
        return _named(everything, job_id)
    failed = [found for found in everything if found.job.conclusion in _FAILED]
    if meant := [found for found in failed if not _is_support_job(found.job)]:
        return meant
    if failed:
        job = failed[0].job
        raise CheckFailed(
            f"only {job.name} failed, and it runs nothing to reproduce.\n{explain(runs, job)}"
        )
    raise _nothing_failed(runs, workflow_runs, everything)


def _is_support_job(job: RunJob) -> bool:
    return job.name.startswith(HELPER_JOB_PREFIXES)


def _named(everything: list[CiJob], job_id: str) -> list[CiJob]:
    named = [found for found in everything if found.job.job_id == job_id]
    if not named:
        hint = did_you_mean(job_id, (found.job.job_id for found in everything))
        raise BadInput(f"no job '{job_id}' ran there.{hint}")
    return [found for found in named if found.job.conclusion in _FAILED] or named


def _nothing_failed(runs: Runs, workflow_runs: list[Run], everything: list[CiJob]) -> Exception:
    for run in workflow_runs:
        if run.conclusion in ("startup_failure", "failure"):
            return CheckFailed(
                f"GitHub refused {run.path} and started no job. Most often a called workflow "
                "asks for a permission that its caller does not grant: run `cclmatrix lint`."
            )
        if run.conclusion == "action_required":
            return CheckFailed(f"{run.path} waits for a maintainer to approve the run.")
    for found in everything:
        if found.job.status == "queued":
            return CheckFailed(f"{found.job.name} has not started.\n{explain(runs, found.job)}")
    so_far = " so far" if any(run.conclusion is None for run in workflow_runs) else ""
    return BadInput(f"no job has failed there{so_far}. Name one with --job to run it all the same.")
