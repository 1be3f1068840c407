"""`cclmatrix generate`"""

from __future__ import annotations

import click


@click.command("generate")
@click.option(
    "--check", is_flag=True, help="Write nothing; show a diff and fail if files are stale."
)
@click.option("--online", is_flag=True, help="Also fail if an index lacks a target's torch.")
def command(check: bool, online: bool) -> None:
    """Write .github/workflows/NAME.yml for each matrix/NAME.yaml.

    Either every file is written or none is. A file that cclmatrix did not generate is never
    replaced, and one that it no longer generates is removed. Commit the result, and make
    gate-NAME the required check.
    """
    from cclmatrix.matrix.load import load_plan
    from cclmatrix.workflows.generate import generate

    generate(load_plan(), check=check, online=online)
