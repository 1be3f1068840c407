"""`cclmatrix launch`: run a torchrun-style script under watch."""

from __future__ import annotations

import os
import shlex
import sys
from dataclasses import replace

import click
from click.core import ParameterSource

from cclmatrix.cli.world_options import Seconds, shake_option, world_options
from cclmatrix.errors import BadInput
from cclmatrix.ranks.spec import AUTO, DEFAULT_GRACE, SCRIPT_TIMEOUT, ScriptProgram
from cclmatrix.worlds.options import WorldOptions

_WATCH_FLAGS = ("--timeout", "--deadline", "--json", "--junit", "--logs")
_TORCHRUN_SWITCHES = ("--no-python", "--run-path", "--virtual-local-rank")
_TORCHRUN_FLAGS = (
    *_TORCHRUN_SWITCHES,
    *("--nnodes", "--node-rank", "--master-addr", "--master-port", "--local-addr", "--role"),
    *("--rdzv-backend", "--rdzv-endpoint", "--rdzv-id", "--rdzv-conf", "--max-restarts"),
    *("--monitor-interval", "--start-method", "--event-log-handler", "--numa-binding"),
    *("--log-dir", "-r", "--redirects", "-t", "--tee", "--local-ranks-filter", "--logs-specs"),
    *("--duplicate-stdout-filters", "--duplicate-stderr-filters", "--signals-to-handle"),
    "--shutdown-timeout",
)


class _LaunchCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """People paste their torchrun line here. `watch` takes that line as it is."""
        given = list(args)
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if error.option_name.replace("_", "-") not in _TORCHRUN_FLAGS:
                raise
            raise BadInput(
                f"{error.option_name} is a flag of torchrun, which `launch` does not take. "
                f"Keep torchrun, and watch it:\n  {self._watch_line(given)}"
            ) from None

    def _watch_line(self, arguments: list[str]) -> str:
        ours, theirs = [], []
        takes_value = {
            name: not option.is_flag
            for option in self.params
            if isinstance(option, click.Option)
            for name in option.opts
        } | {flag: flag not in _TORCHRUN_SWITCHES for flag in _TORCHRUN_FLAGS}
        while arguments and arguments[0].startswith("-"):
            flag, has_value, _ = arguments[0].replace("_", "-").partition("=")
            count = 2 if takes_value.get(flag) and not has_value else 1
            words, arguments = arguments[:count], arguments[count:]
            if flag in _WATCH_FLAGS:
                ours += words
            elif flag == "--ranks":
                theirs += [words[0].replace(flag, "--nproc-per-node"), *words[1:]]
            elif flag in (*_TORCHRUN_FLAGS, "-m", "--module", "--standalone", "--nproc-per-node"):
                theirs += words
        return shlex.join(["cclmatrix", "watch", *ours, "--", "torchrun", *theirs, *arguments])


@click.command(
    cls=_LaunchCommand,
    context_settings={"allow_interspersed_args": False, "default_map": {"timeout": SCRIPT_TIMEOUT}},
)
@world_options
@click.option(
    "--nproc-per-node",
    "--nproc_per_node",
    metavar="N",
    help="torchrun's name for --ranks. It also takes gpu, xpu, auto and cpu.",
)
@click.option("--standalone", is_flag=True, expose_value=False, help="As in torchrun; always so.")
@click.option(
    "--grace",
    type=Seconds(),
    default=DEFAULT_GRACE,
    show_default=True,
    help="How long the ranks get to save their work after SIGTERM or Ctrl-C.",
)
@shake_option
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
    nproc_per_node: str | None,
    grace: float,
    shake: int | None,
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
    ranks = _ranks_of(nproc_per_node, options.ranks)
    options = replace(options, ranks=ranks, limits=replace(options.limits, grace=grace))
    sys.exit(launch(options, program, start=start, shake=shake, requires_backend=is_named))


def _ranks_of(nproc_per_node: str | None, ranks: int | None) -> int | None:
    if nproc_per_node and ranks:
        raise BadInput("--nproc-per-node is another name for --ranks. Give only one of them.")
    if nproc_per_node in (None, "gpu", "xpu", "auto"):
        return ranks  # the default is one for each GPU
    if nproc_per_node == "cpu":
        return os.cpu_count()
    if not (nproc_per_node and nproc_per_node.isdecimal() and int(nproc_per_node)):
        raise BadInput(f"--nproc-per-node takes a number, gpu or cpu, not '{nproc_per_node}'.")
    return int(nproc_per_node)
