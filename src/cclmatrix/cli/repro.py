"""`cclmatrix repro`"""

from __future__ import annotations

import click

from cclmatrix.jobs.state.options import RunOptions


@click.command("repro", short_help="Run a finished CI job again here.")
@click.argument("source", metavar="URL|LOCK")
@click.option("--job", "job_id", metavar="ID", help="Which job, where there are several.")
@click.option("--here", is_flag=True, help="Run today's working tree, to try a fix.")
@click.option("--yes", "-y", is_flag=True, help="Run that commit's code without asking.")
@click.option(
    "--reuse-wheels/--rebuild",
    default=None,
    help="Take what the job's needs built then, or run them again.  "
    "[default: reuse; with --here, rebuild]",
)
@click.option(
    "--unpin", multiple=True, metavar="PACKAGE", help="Let this package take another version."
)
@click.option("--ranks", type=click.IntRange(min=1), metavar="N", help="Use N ranks, not CI's.")
@click.option("--share-gpus", is_flag=True, help="Keep CI's ranks, and let several use one GPU.")
@click.option("--no-container", is_flag=True, help="Run on this host, not in the job's image.")
@click.option("--shell", is_flag=True, help="Prepare the job, then open a shell in it.")
@click.option("--dry-run", is_flag=True, help="Show the lock and how this machine differs.")
@click.option(
    "--max-size",
    type=click.FloatRange(0, 10_000, min_open=True),
    default=10,
    show_default=True,
    metavar="GB",
    help="Refuse an artifact that is larger, packed or unpacked.",
)
def command(
    source: str,
    job_id: str | None,
    here: bool,
    yes: bool,
    reuse_wheels: bool | None,
    unpin: tuple[str, ...],
    ranks: int | None,
    share_gpus: bool,
    no_container: bool,
    shell: bool,
    dry_run: bool,
    max_size: float,
) -> None:
    """Run a finished job again here: the same commit, torch, packages, image and seed.

    URL is that of a run, a job or a pull request. LOCK is a lock.json, its folder, or a
    downloaded artifact. The commit is checked out under .cclmatrix/repro/, so your own work is
    not touched. It ends with what differs from the first run, and with the job's exit status.

    The GitHub token comes from GH_TOKEN, GITHUB_TOKEN or `gh auth login`.

    \b
    Examples:
      cclmatrix repro https://github.com/OWNER/REPO/pull/123
      cclmatrix repro https://github.com/OWNER/REPO/pull/123 --here
      cclmatrix repro .cclmatrix/test-gloo-2.13.0/lock.json --shell
    """
    from cclmatrix.repro.command import run_repro

    run_repro(
        source,
        job_id,
        RunOptions(container=not no_container, shell=shell, ranks=ranks, share_gpus=share_gpus),
        here=here,
        reuse_wheels=not here if reuse_wheels is None else reuse_wheels,
        unpinned=unpin,
        max_bytes=int(max_size * 1e9),
        dry_run=dry_run,
        yes=yes,
    )
