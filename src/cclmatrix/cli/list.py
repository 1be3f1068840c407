"""`cclmatrix list`"""

from __future__ import annotations

import click

from cclmatrix.report import console


@click.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON for a program to read.")
def command(as_json: bool) -> None:
    """Show the jobs, and what each backend gets on each event.

    A job's id is also its nox session, its name on GitHub and its artifact's name.
    """
    from cclmatrix.matrix.load import load_plan
    from cclmatrix.workflows import listing
    from cclmatrix.workflows.render import render

    plan = load_plan()
    entries = render(plan).entries
    if as_json:
        console.say(console.json_text(listing.as_json(plan, entries)))
        return
    console.table(*listing.job_table(plan, entries))
    console.say()
    console.table(*listing.coverage_table(plan))
