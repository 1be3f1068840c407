"""`cclmatrix durations`"""

from __future__ import annotations

from pathlib import Path

import click

from cclmatrix.report import console


@click.command("durations", short_help="Save how long each test takes, to balance shards.")
@click.argument(
    "results",
    nargs=-1,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="[RESULTS]...",
)
def command(results: tuple[Path, ...]) -> None:
    """Write matrix/durations.json from jobs' results. Commit it, and shards take equally long.

    RESULTS are folders that hold jobs' results. The default is .cclmatrix, for the jobs that ran
    on this machine.

    \b
    For the times that CI took:
      gh run download RUN_ID --dir results && cclmatrix durations results
    """
    from cclmatrix.jobs.state.pytest_runs import update_durations
    from cclmatrix.matrix.load import load_plan

    console.say(update_durations(load_plan().root, results))
