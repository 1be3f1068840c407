"""`cclmatrix init`"""

from __future__ import annotations

from pathlib import Path

import click

from cclmatrix import git
from cclmatrix.errors import BadInput, did_you_mean
from cclmatrix.matrix.root import find_root
from cclmatrix.report import console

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
    from cclmatrix.starter.files import write_starter
    from cclmatrix.starter.origin import Origin, installed_from

    chosen = list(dict.fromkeys(backends.lower().replace(",", " ").split()))
    for name in chosen or [""]:
        if name not in _BACKENDS:
            hint = did_you_mean(name, _BACKENDS) or f" Choose from {', '.join(_BACKENDS)}."
            raise BadInput(f"--backends: unknown backend '{name}'.{hint}")
    here, existing = Path.cwd().resolve(), find_root()
    root = existing or git.top_folder(here) or here
    origin = Origin(tool or "") if tool or existing else installed_from(root)

    for line in write_starter(root, chosen, origin.requirement):
        console.say(line)
    if origin.is_on_this_machine_only:
        console.warn(
            "`tool` in matrix/project.yaml names a path on this machine. Before you push, make it "
            "a git URL with a commit, or the path of a wheel in the repository."
        )
    where = "" if root == here else f" in {root}"
    console.say(f"\nNext{where}: nox -s generate test-{chosen[0]}")
