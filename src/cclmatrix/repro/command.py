"""`repro`: from a URL or a path to one finished job, asking the user where that is needed."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from cclmatrix import git
from cclmatrix.errors import BadInput
from cclmatrix.jobs.state.options import RunOptions
from cclmatrix.jobs.state.paths import make_state_folder, state_folder
from cclmatrix.matrix.root import find_root
from cclmatrix.remote.github import GitHub
from cclmatrix.remote.links import parse_link
from cclmatrix.remote.runs import Runs
from cclmatrix.report import console
from cclmatrix.repro.ci_jobs import find_jobs
from cclmatrix.repro.original import Downloads, OriginalRun, from_github, from_path
from cclmatrix.repro.reproduce import Reproduction


def run_repro(
    source: str,
    job_id: str | None,
    options: RunOptions,
    *,
    here: bool,
    reuse_wheels: bool,
    unpinned: tuple[str, ...],
    max_bytes: int,
    dry_run: bool,
    yes: bool,
) -> None:
    folder = state_folder(find_root() or git.top_folder(Path.cwd()) or Path.cwd(), None) / "repro"
    make_state_folder(folder)
    downloads = Downloads(folder=folder / "downloads", max_bytes=max_bytes)
    if source.strip().lower().startswith(("https://", "http://")):
        original = _from_url(source, job_id, downloads)
    else:
        original = from_path(Path(source), job_id, downloads)
    reproduction = Reproduction(
        original=original,
        downloads=downloads,
        folder=folder,
        here=here,
        reuse_wheels=reuse_wheels,
        unpinned=unpinned,
        is_named=job_id is not None,
        options=options,
    )
    reproduction.introduce()
    if dry_run:
        reproduction.preview()
        return
    if not yes and (reproduction.reuse_wheels or not here):
        _ask_consent()
    reproduction.run()


def _from_url(url: str, job_id: str | None, downloads: Downloads) -> OriginalRun:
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
