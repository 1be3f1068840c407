"""`cclmatrix smoke`: the collective suite."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from cclmatrix.cli.junit_option import junit_option, write_junit
from cclmatrix.cli.world_options import WorldOptions, world_options
from cclmatrix.ranks.spec import Entry
from cclmatrix.report import console
from cclmatrix.smoke.catalogue import LEVELS, select

_RANK_MODULE = "cclmatrix.smoke.run"


@click.command(short_help="Check the values that every collective gives.")
@click.option(
    "--level",
    type=click.Choice(LEVELS),
    default=LEVELS[0],
    show_default=True,
    help="full adds rare dtypes, every combination of sizes, strided views and DDP.",
)
@click.option(
    "--case",
    "wanted",
    metavar="PATTERN",
    multiple=True,
    help="Run the cases whose id has every word of PATTERN. Words may be globs. Repeatable.",
)
@click.option(
    "--skip", "skipped", metavar="PATTERN", multiple=True, help="Leave such cases out. Repeatable."
)
@click.option("--list", "list_only", is_flag=True, help="Print the selected cases' ids, and stop.")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="Changes the inputs. The default is 0.",
)
@world_options
@junit_option
def command(
    options: WorldOptions,
    junit: Path | None,
    level: str,
    wanted: tuple[str, ...],
    skipped: tuple[str, ...],
    list_only: bool,
    seed: int,
) -> None:
    """Check every collective's values, and name the rank at fault when one hangs.

    Needs torch, and no matrix. Under torchrun or srun, it joins that world.

    \b
    Examples:
      cclmatrix smoke
      cclmatrix smoke --backend rccl --level full
      cclmatrix smoke --case all_reduce-bfloat16 --case 'all_gather*-async'
      cclmatrix smoke --import my_backend --backend mine --case broadcast
    """
    from cclmatrix.report.progress import suite_progress
    from cclmatrix.report.suite import SuiteReport
    from cclmatrix.smoke.results import Tally

    cases = select(level, wanted, skipped)
    if list_only:
        console.say("\n".join(case.id for case in cases))
        return

    preload = [_RANK_MODULE]
    if any(case.operation == "ddp_step" for case in cases):
        preload.append("torch._dynamo")  # DDP imports it, which takes as long as torch itself
    arguments = {"level": level, "wanted": wanted, "skipped": skipped, "seed": seed}

    with options.session(preload=tuple(preload)) as session:
        tally = Tally(cases, session.setup.ranks)
        with suite_progress(cases) if session.leads else nullcontext() as show:

            def hear(rank: int, event: Any) -> None:
                if (result := tally.add(rank, event)) and show:
                    show(result)

            outcome = session.run(Entry(f"{_RANK_MODULE}:main", arguments), hear)
        report = SuiteReport(
            outcome=outcome,
            results=tally.results(outcome.diagnosis),
            level=level,
            seed=seed,
            python=options.python,
        )
        if outcome.reports_here:
            report.print()
            options.write_json(report.json_fields())
            if junit:
                write_junit(junit, report.junit())
            console.add_to_summary(report.markdown())
        session.conclude(outcome, passed=report.passed)
