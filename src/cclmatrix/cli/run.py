"""`cclmatrix run`"""

from __future__ import annotations

from pathlib import Path

import click

from cclmatrix.jobs.state.options import MAX_SEED, RunOptions

_SEED = click.IntRange(0, MAX_SEED)
_NEW_SEED = "new"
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
    type=_SEED,
    metavar="N",
    help="The smoke suite's seed; by default a new one, which the lock records.",
)
@click.option(
    "--repeat",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="Prepare once, run the tests N times, and say how often each failed.",
)
@click.option(
    "--shake",
    is_flag=False,
    flag_value=_NEW_SEED,
    metavar="[SEED]",
    help="Delay single ranks briefly, to bring out races. SEED repeats an earlier run's delays.",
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
    repeat: int,
    shake: str | None,
    artifacts: Path | None,
    results: Path | None,
) -> str | None:
    """Run a job here, as CI runs it.

    JOB is an id from `cclmatrix list`, or STAGE-WORKFLOW, such as test-gloo. The second form runs
    that stage on each pull-request or push target that this machine can run. Jobs that it needs
    run first, unless they are up to date. Logs, reports and lock.json go to .cclmatrix/<job id>/.

    \b
    Examples:
      cclmatrix run test-gloo
      cclmatrix run test-rccl --dry-run
      cclmatrix run test-nccl-cuda13.0-py3.12-nightly --ranks 2 --shell
      cclmatrix run test-gloo --repeat 20 --shake
    """
    from cclmatrix.jobs.command import run_by_name
    from cclmatrix.matrix.load import load_plan

    options = RunOptions(
        container=not no_container,
        shell=shell,
        refresh=refresh,
        ranks=ranks,
        share_gpus=share_gpus,
        seed=seed if shake in (None, _NEW_SEED) else _SEED(shake),
        shake=shake is not None,
        repeat=repeat,
        artifacts=artifacts,
        results=results,
    )
    return run_by_name(load_plan(), name, options, dry_run=dry_run, allow_skip=allow_skip)
