"""`cclmatrix run`"""

from __future__ import annotations

from pathlib import Path

import click

from cclmatrix.errors import BadInput, did_you_mean
from cclmatrix.jobs.state.options import MAX_SEED, RunOptions
from cclmatrix.report import console

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command("run")
@click.argument("name", metavar="JOB")
@click.option("--dry-run", is_flag=True, help="Print what would be done, and do nothing.")
@click.option("--allow-skip", is_flag=True, help="Exit 0 when this machine cannot run the job.")
@click.option("--no-container", is_flag=True, help="Run on this host, not in the job's image.")
@click.option("--shell", is_flag=True, help="Prepare the job, then open a shell in it.")
@click.option(
    "--refresh",
    is_flag=True,
    help="Reuse no environment, image or build: this fetches today's stable or nightly.",
)
@click.option(
    "--ranks",
    type=click.IntRange(min=1),
    metavar="N",
    help="Use N ranks, on a machine with fewer GPUs than CI's.",
)
@click.option("--share-gpus", is_flag=True, help="Keep CI's ranks, and let several use one GPU.")
@click.option(
    "--seed",
    type=click.IntRange(0, MAX_SEED),
    metavar="N",
    help="The smoke suite's seed; by default a new one, which the lock records.",
)
@click.option(
    "--artifacts",
    type=_FOLDER,
    metavar="DIR",
    help="Run no needed job: take what each built from DIR/<job id>/.",
)
@click.option(
    "--results",
    type=_FOLDER,
    metavar="DIR",
    help="Also copy the logs, reports, lock and artifacts to DIR/<job id>/.",
)
def command(
    name: str,
    dry_run: bool,
    allow_skip: bool,
    no_container: bool,
    shell: bool,
    refresh: bool,
    ranks: int | None,
    share_gpus: bool,
    seed: int | None,
    artifacts: Path | None,
    results: Path | None,
) -> str | None:
    """Run a job here, as CI runs it.

    JOB is a job's id, or a stage and a workflow, such as test-gloo: that runs each of their
    pull-request and push targets that this machine can. Jobs that it needs run first, unless
    they are up to date. Logs, reports and lock.json land in .cclmatrix/<job id>/.

    \b
    Examples:
      cclmatrix run test-gloo
      cclmatrix run test-rccl --dry-run
      cclmatrix run test-nccl-cuda13.0-py3.12-nightly --ranks 2 --shell
    """
    from cclmatrix.jobs.dry_run import show_dry_run
    from cclmatrix.jobs.runner import JobRunner, NothingRan, run_group
    from cclmatrix.matrix.load import load_plan

    plan = load_plan()
    as_group = name not in plan.jobs
    if as_group and name not in plan.groups:
        hint = did_you_mean(name, [*plan.groups, *plan.jobs])
        raise BadInput(f"unknown job '{name}'.{hint} `cclmatrix list` shows them all.")
    jobs = plan.groups[name] if as_group else [plan.jobs[name]]
    if shell and len(jobs) > 1:
        raise BadInput(f"--shell needs one job, and {name} has: {', '.join(j.id for j in jobs)}")
    options = RunOptions(
        container=not no_container,
        shell=shell,
        refresh=refresh,
        ranks=ranks,
        share_gpus=share_gpus,
        seed=seed,
        artifacts=artifacts,
        results=results,
    )
    runner = JobRunner(plan, options)
    try:
        if dry_run:
            show_dry_run(jobs, runner, as_group=as_group)
        elif as_group:
            run_group(name, jobs, runner)
        elif (outcome := runner.run(name)).never_started:
            raise NothingRan(str(outcome))
        else:
            outcome.raise_unless_passed()
    except NothingRan as reason:
        if not allow_skip:
            raise
        console.say(f"Skipped: {reason}")
        return f"this machine cannot run {name}"  # which nox reports as a skip
    return None
