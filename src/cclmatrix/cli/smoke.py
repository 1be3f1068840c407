"""`cclmatrix smoke`: the collective suite."""

from __future__ import annotations

import sys

import click

from cclmatrix.cli.world_options import world_options
from cclmatrix.report import console
from cclmatrix.smoke.cases import LEVELS, select
from cclmatrix.worlds.options import WorldOptions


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
def command(
    options: WorldOptions,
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
    from cclmatrix.worlds.smoke import run_smoke

    if list_only:
        console.say("\n".join(case.id for case in select(level, wanted, skipped)))
    else:
        sys.exit(run_smoke(options, level=level, wanted=wanted, skipped=skipped, seed=seed))
