"""The `pin` command: move each pin to a newer commit, or adopt Dependabot's."""

from __future__ import annotations

from collections.abc import Mapping

from cclmatrix.errors import CheckFailed
from cclmatrix.matrix.plan import Plan
from cclmatrix.remote.github import GitHub
from cclmatrix.remote.refs import commit_of, releases, version_numbers
from cclmatrix.report import console
from cclmatrix.workflows.generate import Change, apply_changes, bumped_pins, pending_changes
from cclmatrix.workflows.pins import COMMIT, PINS_FILE, Pin, pins_text
from cclmatrix.workflows.render import render
from cclmatrix.yamlfile import read_text


def update_pins(plan: Plan, *, adopt: bool, major: bool) -> None:
    rendering = render(plan)
    changes = pending_changes(plan.root, rendering.files)
    bumped = bumped_pins(rendering, changes)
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
    before = rendering.pinner.in_use
    moved = bumped or _newest_pins(before, major)
    pins = {key: pin for key, pin in {**before, **moved}.items() if pin}
    rows = [
        (key, _title(before[key]), _title(pin)) for key, pin in pins.items() if pin != before[key]
    ]
    if rows:
        console.table(("Pin", "Was", "Now"), rows)
    else:
        console.say("every pin is up to date")
    _store(plan, pins)


def _newest_pins(in_use: Mapping[str, Pin | None], major: bool) -> dict[str, Pin]:
    github, pins = GitHub(), {}
    for key, current in sorted(in_use.items()):
        if version := _version_to_pin(github, key, current.version if current else "", major):
            commit = commit_of(github, key.partition("@")[0], version)
            pins[key] = Pin(commit=commit, version=version)
    return pins


def _version_to_pin(github: GitHub, key: str, pinned: str, major: bool) -> str | None:
    """None where there is no tag or branch to follow, as when the matrix names a commit."""
    repository, _, written = key.partition("@")
    if COMMIT.fullmatch(written):
        return None
    if written:
        # After v5.0.0 was adopted for a step that says v4, resolving v4 would be a downgrade.
        floor = version_numbers(written)
        return pinned if floor and version_numbers(pinned)[: len(floor)] > floor else written
    if not pinned:  # adopted from a line without a comment
        return next(reversed(releases(github, repository)), None)
    numbers = version_numbers(pinned)
    if not numbers:  # a branch
        return pinned
    newer = [tag for tag in releases(github, repository) if version_numbers(tag) >= numbers]
    # A major version may change the inputs that the templates pass.
    allowed = [tag for tag in newer if major or version_numbers(tag)[0] == numbers[0]]
    if len(allowed) < len(newer):
        console.say(f"{key} {newer[-1]} is out; --major takes it")
    return allowed[-1] if allowed else pinned


def _store(plan: Plan, pins: dict[str, Pin]) -> None:
    """The pins and the workflows that use them are written together, or neither is."""
    changes = pending_changes(plan.root, render(plan, pins).files)
    path = plan.root / PINS_FILE
    old = read_text(path, PINS_FILE) if path.exists() else None
    if old != pins_text(pins):
        changes.insert(0, Change(path=PINS_FILE, old=old, new=pins_text(pins)))
    apply_changes(plan.root, changes)


def _title(pin: Pin | None) -> str:
    return f"{pin.commit[:12]} {pin.version}" if pin else "not pinned"
