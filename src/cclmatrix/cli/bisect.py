"""`cclmatrix bisect`"""

from __future__ import annotations

import click
from packaging.version import Version

from cclmatrix.errors import BadInput
from cclmatrix.jobs.state.options import MAX_SEED, RunOptions


@click.command("bisect")
@click.argument("job_id", metavar="JOB")
@click.option("--good", type=Version, required=True, help="A torch with which the job passes.")
@click.option("--bad", type=Version, required=True, help="A later torch with which it fails.")
@click.option("--index", metavar="URL", help="Take torch from here, not from the job's index.")
@click.option("--ranks", type=click.IntRange(min=1), metavar="N", help="Use N ranks, not CI's.")
@click.option(
    "--seed",
    type=click.IntRange(0, MAX_SEED),
    metavar="N",
    help="The smoke suite's seed in every run; by default one new one.",
)
@click.option("--no-container", is_flag=True, help="Run on this host, not in the job's image.")
def command(
    job_id: str,
    good: Version,
    bad: Version,
    index: str | None,
    ranks: int | None,
    seed: int | None,
    no_container: bool,
) -> None:
    """Find the first torch release or nightly that breaks a job.

    Each version is tried on a clean copy of today's working tree, with the jobs that JOB needs.
    One that cannot be installed is passed over. Both sides of the answer were really run.

    \b
    Example:
      cclmatrix bisect test-gloo-nightly --good 2.17.0.dev20261201 --bad 2.17.0.dev20261224
    """
    from cclmatrix.matrix.load import load_plan
    from cclmatrix.repro.bisection import bisect, with_index

    plan = load_plan()
    if index:
        if not index.startswith(("https://", "http://", "file://")):
            raise BadInput("--index takes the URL of a package index.")
        plan = with_index(plan, index)
    options = RunOptions(container=not no_container, ranks=ranks, seed=seed)
    bisect(plan, plan.job(job_id), good, bad, options)
