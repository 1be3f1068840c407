"""`cclmatrix watch`: watch the worlds below any command."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from cclmatrix.cli.world_options import Seconds, report_options, shake_option
from cclmatrix.ranks.spec import SCRIPT_TIMEOUT, Limits
from cclmatrix.worlds.options import ReportFiles


@click.command(
    context_settings={"allow_interspersed_args": False},
    short_help="Run any command, and name the rank at fault.",
)
@click.option(
    "--timeout",
    type=Seconds(),
    help="How long a rank may wait inside one operation or the rendezvous.  "
    f"[default: the script's own, or {SCRIPT_TIMEOUT:g}]",
)
@click.option("--deadline", type=Seconds(), help="How long the whole command may take.")
@shake_option
@report_options
# For the job runner: add a numbered JSON report here, and say nothing if no world appears.
@click.option("--job-reports", type=click.Path(file_okay=False, path_type=Path), hidden=True)
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(
    timeout: float | None,
    deadline: float | None,
    shake: int | None,
    json_path: Path | None,
    junit: Path | None,
    logs: Path | None,
    job_reports: Path | None,
    words: tuple[str, ...],
) -> None:
    """Run any command, and watch every torch.distributed world that appears below it.

    Your own launcher starts the ranks, with its own flags, restarts and output. If a rank hangs,
    dies or disagrees with the others, that world is ended and that rank is named. The command
    goes on, so a test suite reaches its next test.

    The exit status is 1 after a diagnosis, and otherwise the command's own.

    \b
    Examples:
      cclmatrix watch -- torchrun --nproc-per-node 4 train.py
      cclmatrix watch --timeout 30 -- pytest tests/distributed
      srun cclmatrix watch -- python train.py
    """
    from cclmatrix.worlds.watch import watch

    limits = Limits(
        timeout=timeout or SCRIPT_TIMEOUT, timeout_given=bool(timeout), deadline=deadline
    )
    files = ReportFiles(json_path=json_path, junit=junit, logs=logs)
    sys.exit(watch(words, limits, files, shake=shake, job_reports=job_reports))
