"""Where each action's pin should point today."""

from __future__ import annotations

from dataclasses import dataclass

from cclmatrix.remote.github import GitHub
from cclmatrix.remote.refs import commit_of, releases, version_numbers
from cclmatrix.workflows.pins import COMMIT, Pin


@dataclass(frozen=True, kw_only=True)
class Update:
    pin: Pin
    held_back: str | None = None  # a release of a later major version


def update_of(github: GitHub, key: str, current: Pin | None, *, major: bool) -> Update | None:
    """None where there is nothing to follow, as when the matrix itself names a commit."""
    repository, _, written = key.partition("@")
    version = current.version if current else ""
    held_back = None
    if COMMIT.fullmatch(written):
        return None
    if written:
        version = version if _has_outgrown(version, written) else written
    elif numbers := version_numbers(version):
        newer = [tag for tag in releases(github, repository) if version_numbers(tag) >= numbers]
        # A major version may change the inputs that the templates pass.
        allowed = [tag for tag in newer if major or version_numbers(tag)[0] == numbers[0]]
        held_back = newer[-1] if len(allowed) < len(newer) else None
        version = allowed[-1] if allowed else version
    elif not version:  # adopted from a line without a comment
        version = ["", *releases(github, repository)][-1]
    if not version:
        return None
    pin = Pin(commit=commit_of(github, repository, version), version=version)
    return Update(pin=pin, held_back=held_back)


def _has_outgrown(pinned: str, written: str) -> bool:
    """After v5.0.0 was adopted for a step that says v4, resolving v4 would be a step back."""
    floor = version_numbers(written)
    return bool(floor) and version_numbers(pinned)[: len(floor)] > floor
