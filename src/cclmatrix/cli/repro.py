"""`cclmatrix repro`"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cclmatrix.errors import BadInput
from cclmatrix.jobs.state.options import RunOptions
from cclmatrix.report import console

if TYPE_CHECKING:
    from cclmatrix.repro.original import Downloads, OriginalRun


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
    from cclmatrix import git
    from cclmatrix.jobs.state.paths import make_state_folder, state_folder
    from cclmatrix.matrix.root import find_root
    from cclmatrix.repro.original import Downloads, from_path
    from cclmatrix.repro.reproduce import Reproduction

    folder = state_folder(find_root() or git.top_folder(Path.cwd()) or Path.cwd(), None) / "repro"
    make_state_folder(folder)
    downloads = Downloads(folder=folder / "downloads", max_bytes=int(max_size * 1e9))
    if source.strip().lower().startswith(("https://", "http://")):
        original = _from_url(source, job_id, downloads)
    else:
        original = from_path(Path(source), job_id, downloads)
    reproduction = Reproduction(
        original=original,
        downloads=downloads,
        folder=folder,
        here=here,
        reuse_wheels=not here if reuse_wheels is None else reuse_wheels,
        unpinned=unpin,
        is_named=job_id is not None,
        options=RunOptions(
            container=not no_container, shell=shell, ranks=ranks, share_gpus=share_gpus
        ),
    )
    reproduction.introduce()
    if dry_run:
        reproduction.preview()
        return
    if not yes and (reproduction.reuse_wheels or not here):
        _ask_consent()
    reproduction.run()


def _from_url(url: str, job_id: str | None, downloads: Downloads) -> OriginalRun:
    from cclmatrix.remote.github import GitHub
    from cclmatrix.remote.links import parse_link
    from cclmatrix.remote.runs import Runs
    from cclmatrix.repro.ci_jobs import find_jobs
    from cclmatrix.repro.original import from_github

    link = parse_link(url)
    runs = Runs(GitHub(link.host), link.repository)
    found = find_jobs(runs, link, job_id)
    number = 1
    if len(found) > 1:
        rows = (
            (str(at), each.job.job_id, each.job.conclusion or "running", runs.url_of(each.job))
            for at, each in enumerate(found, 1)
        )
        console.table(("", "Job", "Result", "URL"), rows)
        if not sys.stdin.isatty():
            raise BadInput(f"{len(found)} jobs fit. Choose one with --job, or give its URL.")
        number = click.prompt("Which one", type=click.IntRange(1, len(found)))
    return from_github(runs, found[number - 1], downloads)


def _ask_consent() -> None:
    try:
        agreed = click.confirm("This runs the code of that commit, with your rights. Go on?")
    except click.Abort:
        if sys.stdin.isatty():
            raise
        console.say()
        raise BadInput("nothing was run: there is nobody to ask. Pass --yes.") from None
    if not agreed:
        raise BadInput("nothing was run.")
