"""`cclmatrix pin`"""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from cclmatrix.errors import BadInput, CheckFailed
from cclmatrix.report import console

if TYPE_CHECKING:
    from cclmatrix.matrix.plan import Plan
    from cclmatrix.workflows.pins import Pin
    from cclmatrix.workflows.render import Rendering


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
    from cclmatrix.workflows.files import pending_changes
    from cclmatrix.workflows.render import render

    if adopt and major:
        raise BadInput("--adopt takes the pins as they are, so --major has nothing to move.")
    plan = load_plan()
    rendering = render(plan)
    changes = pending_changes(plan.root, rendering.files)
    bumped = rendering.bumped_pins(changes)
    if adopt and not changes:
        console.say("there is nothing to adopt: the generated files are up to date")
        return
    if adopt and not bumped:
        raise CheckFailed(
            f"more than pins differs in {', '.join(change.path for change in changes)}, so "
            "nothing was adopted. `cclmatrix generate --check` shows the difference."
        )
    if bumped and not adopt:
        raise CheckFailed(
            f"the generated files have other pins of {', '.join(bumped)}, which this would undo. "
            "First keep them with `cclmatrix pin --adopt`, or drop them with `cclmatrix generate`."
        )
    before, moved = rendering.pinner.in_use, bumped or _resolved(rendering, major)
    pins = {key: pin for key, pin in {**before, **moved}.items() if pin}
    rows = [
        (key, _title(before[key]), _title(pin)) for key, pin in pins.items() if pin != before[key]
    ]
    if rows:
        console.table(("Pin", "Was", "Now"), rows)
    else:
        console.say("every pin is up to date")
    _store(plan, pins)


def _resolved(rendering: Rendering, major: bool) -> dict[str, Pin]:
    from cclmatrix.remote.github import GitHub
    from cclmatrix.workflows.pin_updates import update_of

    github = GitHub()
    pins = {}
    for key, current in sorted(rendering.pinner.in_use.items()):
        if update := update_of(github, key, current, major=major):
            pins[key] = update.pin
            if update.held_back:
                console.say(f"{key} {update.held_back} is out; --major takes it")
    return pins


def _store(plan: Plan, pins: dict[str, Pin]) -> None:
    """The pins and the workflows that use them are written together, or neither is."""
    from cclmatrix.workflows.files import Change, apply_changes, pending_changes
    from cclmatrix.workflows.pins import PINS_FILE, pins_text
    from cclmatrix.workflows.render import render
    from cclmatrix.yamlfile import read_text

    changes = pending_changes(plan.root, render(plan, pins).files)
    path = plan.root / PINS_FILE
    old = read_text(path, PINS_FILE) if path.exists() else None
    if old != pins_text(pins):
        changes.insert(0, Change(path=PINS_FILE, old=old, new=pins_text(pins)))
    apply_changes(plan.root, changes)
    for change in changes:
        console.say(f"{'removed' if change.new is None else 'wrote'} {change.path}")


def _title(pin: Pin | None) -> str:
    return f"{pin.commit[:12]} {pin.version}" if pin else "not pinned"
