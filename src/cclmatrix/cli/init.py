"""`cclmatrix init`"""

from __future__ import annotations

import click

from cclmatrix.errors import BadInput, did_you_mean

_BACKENDS = ("gloo", "nccl", "rccl")


@click.command("init", short_help="Write a starter matrix and noxfile.")
@click.option(
    "--backends",
    default="gloo",
    show_default=True,
    metavar="LIST",
    help=f"Any of {','.join(_BACKENDS)}. Run `init` again to add one.",
)
@click.option(
    "--tool",
    metavar="REQUIREMENT",
    help="How runners install cclmatrix.  [default: where this copy came from, pinned]",
)
def command(backends: str, tool: str | None) -> None:
    """Write a starter matrix and noxfile at the top of this repository.

    Nothing is overwritten: a file that exists is kept, and a noxfile of your own gains two lines
    at its end.
    """
    from cclmatrix.starter.files import init_project

    chosen = list(dict.fromkeys(backends.lower().replace(",", " ").split()))
    for name in chosen or [""]:
        if name not in _BACKENDS:
            hint = did_you_mean(name, _BACKENDS) or f" Choose from {', '.join(_BACKENDS)}."
            raise BadInput(f"--backends: unknown backend '{name}'.{hint}")
    init_project(chosen, tool)
