"""What starts a workflow, and which of its runs a job takes part in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Holds when every part that is given holds; a part holds when one of its values does."""

    events: tuple[str, ...] = ()
    branches: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    expression: str | None = None


@dataclass(frozen=True, kw_only=True)
class Condition:
    """Holds when a rule of each group in `when` holds, and none in `unless` does."""

    when: tuple[tuple[Rule, ...], ...] = ()
    unless: tuple[Rule, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Triggers:
    # GitHub's `on`, less its path filters.
    events: Mapping[str, object]
    # By event. The last pattern that matches a file decides, and '!' leaves the file out.
    paths: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
