"""`cclmatrix launch`: run a torchrun-style script under watch."""

from __future__ import annotations

import sys

import click
from click.core import ParameterSource

from cclmatrix.cli.world_options import world_options
from cclmatrix.ranks.spec import AUTO, ScriptProgram
from cclmatrix.worlds.options import WorldOptions

_TIMEOUT = 600  # as NCCL's own: ranks wait for minutes while one of them saves a checkpoint


@click.command(
    context_settings={"allow_interspersed_args": False, "default_map": {"timeout": _TIMEOUT}}
)
@world_options
@click.option("-m", "--module", "is_module", is_flag=True, help="SCRIPT is a module's name.")
@click.option(
    "--start",
    type=click.Choice(["auto", "fork", "spawn"]),
    default="auto",
    help="Fork the ranks after one import of torch, or spawn an interpreter for each. "
    "The default forks, unless the script sets something before it imports torch.",
)
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS]...")
def command(
    options: WorldOptions,
    is_module: bool,
    start: str,
    script: str,
    arguments: tuple[str, ...],
) -> None:
    """Run a torchrun-style script, and name the rank at fault.

    The script runs unmodified, with torchrun's variables. If a rank hangs, dies or disagrees with
    the others about a collective, every rank is ended and the origin is named.

    \b
      cclmatrix launch --ranks 4 train.py --epochs 2
      cclmatrix launch --ranks 8 --timeout 30 -m mypackage.train
    """
    from cclmatrix.worlds.launch import launch

    source = click.get_current_context().get_parameter_source("backend")
    is_named = options.backend != AUTO and source is ParameterSource.COMMANDLINE
    program = ScriptProgram(target=script, arguments=arguments, is_module=is_module)
    sys.exit(launch(options, program, start=start, requires_backend=is_named))
