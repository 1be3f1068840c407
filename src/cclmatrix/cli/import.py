"""`cclmatrix import`"""

from __future__ import annotations

import click


@click.command("import", short_help="Write a matrix from existing workflows.")
@click.argument("workflows", nargs=-1, metavar="[WORKFLOW]...")
@click.option(
    "--tool",
    metavar="REQUIREMENT",
    help="How runners install cclmatrix.  [default: where this copy came from, pinned]",
)
@click.option("--json", "as_json", is_flag=True, help="Print what became of each job as JSON.")
def command(workflows: tuple[str, ...], tool: str | None, as_json: bool) -> None:
    """Write matrix/ from this repository's GitHub workflows, and say what became of each job.

    Without a WORKFLOW, it takes each one that uses a GPU or runs tests. Nothing is overwritten,
    and the old workflows keep running beside the new ones until you delete them.
    """
    from cclmatrix.importer.command import run_import

    run_import(workflows, tool, as_json=as_json)
