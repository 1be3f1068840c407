"""`cclmatrix generate`"""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from cclmatrix.errors import CheckFailed
from cclmatrix.report import console

if TYPE_CHECKING:
    from cclmatrix.matrix.plan import Plan
    from cclmatrix.workflows.files import Change
    from cclmatrix.workflows.render import Rendering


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
    from cclmatrix.remote.wheels import ruled_out
    from cclmatrix.workflows.files import apply_changes, pending_changes
    from cclmatrix.workflows.render import render

    plan = load_plan()
    rendering = render(plan)
    for warning in (*plan.warnings, *rendering.warnings, *(() if online else ruled_out(plan))):
        console.warn(str(warning))
    changes = pending_changes(plan.root, rendering.files)
    if check and changes:
        for change in changes:
            console.say(change.diff)
        raise CheckFailed(_why_stale(rendering, changes))
    if online:
        _ask_indexes(plan)
    apply_changes(plan.root, changes)
    for change in changes:
        console.say(f"{'removed' if change.new is None else 'wrote'} {change.path}")
    if not changes:
        console.say("the generated files are up to date")


def _why_stale(rendering: Rendering, changes: list[Change]) -> str:
    paths = ", ".join(change.path for change in changes)
    if bumped := rendering.bumped_pins(changes):
        return (
            f"only pins differ in {paths} ({', '.join(bumped)}), as after a Dependabot update. "
            "Run `cclmatrix pin --adopt` to keep them, or `nox -s generate` to undo them."
        )
    return f"out of date: {paths}. Run `nox -s generate` and commit the result."


def _ask_indexes(plan: Plan) -> None:
    from cclmatrix.remote.published import missing_online

    if missing := missing_online(plan):
        raise CheckFailed("\n".join(map(str, missing)))
