"""`cclmatrix list`"""

from __future__ import annotations

import click


@click.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON for a program to read.")
def command(as_json: bool) -> None:
    """Show the jobs, and what each backend gets on each event.

    A job's id is also its nox session, its name on GitHub and its artifact's name.
    """
    from cclmatrix.matrix.load import load_plan
    from cclmatrix.workflows.listing import list_jobs

    list_jobs(load_plan(), as_json=as_json)
