"""What starts a workflow, and which of its runs a job takes part in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

FOR_A_BASE_BRANCH = ("pull_request", "merge_group")


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Holds when every part that is given holds; a part holds when one of its values does."""

    events: tuple[str, ...] = ()
    branches: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    expression: str | None = None

    def always_holds(self, event: str) -> bool:
        return self == Rule(events=self.events) and event in self.events

    def may_hold(self, event: str, triggers: Triggers) -> bool:
        if self.events and event not in self.events:
            return False
        if self.labels and event != "pull_request":
            return False
        if self.tags:
            return triggers.runs_for_tags(event)
        # A branch alone means runs on that branch; pull requests into it must be named.
        return not self.branches or bool(self.events) or event not in FOR_A_BASE_BRANCH


@dataclass(frozen=True, kw_only=True)
class Condition:
    """Holds when a rule of each group in `when` holds, and none in `unless` does."""

    when: tuple[tuple[Rule, ...], ...] = ()
    unless: tuple[Rule, ...] = ()

    def always_holds(self, event: str) -> bool:
        spared = all(rule.events and event not in rule.events for rule in self.unless)
        return spared and all(any(r.always_holds(event) for r in group) for group in self.when)


@dataclass(frozen=True, kw_only=True)
class Triggers:
    # GitHub's `on`, less its path filters.
    events: Mapping[str, object]
    # By event. The last pattern that matches a file decides, and '!' leaves the file out.
    paths: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def runs_for_tags(self, event: str) -> bool:
        if event != "push":
            return event not in (*FOR_A_BASE_BRANCH, "schedule", "workflow_run")
        filters = self.events[event]
        return not isinstance(filters, dict) or any(key.startswith("tags") for key in filters)
