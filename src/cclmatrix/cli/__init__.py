"""The command line. Each command is the `command` of the module that bears its name."""

from __future__ import annotations

import importlib

import click

from cclmatrix import __version__
from cclmatrix.errors import CclmatrixError
from cclmatrix.report import console

_COMMANDS = (
    "init",
    "generate",
    "list",
    "run",
    "smoke",
    "launch",
    "bench",
    "lint",
    "repro",
    "bisect",
    "doctor",
    "pin",
    "trust-policy",
    "schema",
)


def command_named(name: str) -> click.Command:
    command: click.Command = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").command
    return command


class _Commands(click.Group):
    """Imports only the command that is asked for, and turns our errors into exit statuses."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return command_named(cmd_name) if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> object:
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
      cclmatrix init             write a starter matrix and noxfile
      nox -s generate test-gloo  write the workflows, then run a job here

    Exit status: 0 fine, 1 a check or job failed, 2 bad input, 3 this machine cannot run it.
    """
