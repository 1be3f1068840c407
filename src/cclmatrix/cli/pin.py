"""`cclmatrix pin`"""

from __future__ import annotations

import click

from cclmatrix.errors import BadInput


@click.command("pin", short_help="Pin the actions in use to fresh commits.")
@click.option("--adopt", is_flag=True, help="Keep the pins that Dependabot changed. Offline.")
@click.option("--major", is_flag=True, help="Also move to a new major version of an action.")
def command(adopt: bool, major: bool) -> None:
    """Pin each action and reusable workflow in use to a commit, in matrix/pins.json.

    The templates' actions move to their newest release within the major version, a branch to its
    tip, and a raw step to the ref that it names. The workflows are then generated again.

    The GitHub token comes from GH_TOKEN, GITHUB_TOKEN or `gh auth login`; public actions need none.
    """
    from cclmatrix.matrix.load import load_plan
    from cclmatrix.workflows.pin_updates import update_pins

    if adopt and major:
        raise BadInput("--adopt takes the pins as they are, so --major has nothing to move.")
    update_pins(load_plan(), adopt=adopt, major=major)
