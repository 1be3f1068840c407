"""The command line. Each module defines one `command`, which parses arguments and calls a function.

A command imports its work only when it runs, so that `--help` and small commands start quickly.
"""

from __future__ import annotations

import atexit
import gc
import importlib
from collections.abc import Sequence

import click

from cclmatrix import __version__
from cclmatrix.errors import BadInput, CclmatrixError, did_you_mean
from cclmatrix.report import console

_COMMANDS = (
    "import",
    "init",
    "generate",
    "list",
    "run",
    "smoke",
    "launch",
    "watch",
    "bench",
    "lint",
    "repro",
    "bisect",
    "doctor",
    "durations",
    "pin",
    "trust-policy",
    "schema",
)


def command_named(name: str) -> click.Command:
    command: click.Command = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").command
    return command


def call(name: str, arguments: Sequence[str]) -> str | None:
    """Run a command for nox, whose sessions take its flags. Raises only our own errors."""
    _collect_garbage_rarely()
    try:
        result = command_named(name).main([*arguments], f"cclmatrix {name}", standalone_mode=False)
    except click.ClickException as error:
        raise BadInput(f"cclmatrix {name}: {error.format_message()}") from None
    except click.Abort:
        raise KeyboardInterrupt from None
    return result or None  # --help gives 0


def _collect_garbage_rarely() -> None:
    """Most objects live until the command ends, so looking for garbage in them is wasted time."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # the interpreter would search it several more times as it exits


class _Commands(click.Group):
    """Imports only the command that is asked for, and turns our errors into exit statuses."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return command_named(cmd_name) if cmd_name in _COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        # Click suggests only commands that were registered with it, and ours are not.
        name = args[0]
        if name not in _COMMANDS and not name.startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"No such command '{name}'.{did_you_mean(name, _COMMANDS)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        _collect_garbage_rarely()
        try:
            return super().invoke(ctx)
        except CclmatrixError as error:
            console.error(str(error))
            ctx.exit(error.exit_status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="cclmatrix")
def main() -> None:
    """CI for code that rests on NCCL, RCCL or Gloo, from one matrix.

    \b
    Start with:
      cclmatrix import           write a matrix from your workflows, or
      cclmatrix init             write a starter matrix and noxfile
      nox -s generate test-gloo  write the workflows, then run a job here

    \b
    These need no matrix:
      cclmatrix watch -- torchrun ...  name the rank at fault in a hang
      cclmatrix lint                   check the workflows that you have

    Exit status: 0 fine, 1 a check or job failed, 2 bad input, 3 this machine cannot run it.
    """
