"""Find conditions that no run can meet. Such a job never runs, and its gate stays green.

A condition tests only a few names, so a few runs stand for all: one for each event, each branch
or tag that is named anywhere, and each set of the labels and expressions that it names.
Where we cannot tell, the condition is taken to be possible.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from cclmatrix.expressions.evaluate import holds
from cclmatrix.expressions.values import HIDDEN, Partial, Value
from cclmatrix.matrix.plan import FOR_A_BASE_BRANCH, Condition, Rule, Triggers

_MAX_FLAGS = 8  # labels and expressions; each doubles the runs to try
_ANY = "\0"  # stands for the rest of a name that no rule spells out
_WILDCARD = re.compile(r"[*\[\\]|.[?+]")


@dataclass(frozen=True)
class _Run:
    event: str
    kind: str  # "branches" or "tags"
    name: str  # in lower case; for a pull request or a merge group, the base branch
    flags: frozenset[str]  # the labels that it has, and the expressions that are true


def can_be_due(condition: Condition, events: tuple[str, ...], triggers: Triggers) -> bool:
    rules = condition.rules
    flags = {label.lower() for rule in rules for label in rule.labels}
    flags |= {rule.expression for rule in rules if rule.expression}
    if len(flags) > _MAX_FLAGS:
        return True
    subsets = [
        frozenset(subset)
        for n in range(len(flags) + 1)
        for subset in itertools.combinations(flags, n)
    ]
    return any(
        # A called workflow sees its caller's event, which may be any.
        event == "workflow_call" or _holds(condition, _Run(event, kind, name, subset))
        for event in events
        for kind, name in _refs(event, rules, triggers)
        for subset in subsets
    )


def _refs(event: str, rules: list[Rule], triggers: Triggers) -> Iterator[tuple[str, str]]:
    settings = triggers.events[event]
    filters: Mapping[str, list[str]] = settings if isinstance(settings, dict) else {}
    if event == "workflow_run":  # its filters are on the other run's branch
        filters = {}
    kinds = ["tags"] if triggers.runs_for_tags(event) else []
    only_tags = kinds and event == "push" and filters and "branches" not in " ".join(filters)
    if not only_tags and event != "release":
        kinds.append("branches")
    for kind in kinds:
        taken = [pattern.lower() for pattern in filters.get(kind, ["**"])]
        ignored = [f"!{pattern.lower()}" for pattern in filters.get(f"{kind}-ignore", ())]
        named = [pattern.lower() for rule in rules for pattern in getattr(rule, kind)]
        for name in {_ANY, *map(_example, taken), *(re.sub(r"\*+$", _ANY, n) for n in named)}:
            if not name.startswith("refs/") and _may_start(name, [*taken, *ignored]):
                yield kind, name


def _example(pattern: str) -> str:
    start, *rest = _WILDCARD.split(pattern, maxsplit=1)
    return start + _ANY * len(rest)


def _may_start(name: str, patterns: list[str]) -> bool:
    """The last pattern that matches decides. A '!' counts only where it surely matches."""
    for pattern in reversed(patterns):
        if pattern.startswith("!"):
            if name == pattern[1:] or (pattern.endswith("**") and name.startswith(pattern[1:-2])):
                return False
        elif _matches(name, _example(pattern).replace(_ANY, "*")):
            return True
    return False


def _matches(name: str, pattern: str) -> bool:
    return name.startswith(pattern.rstrip("*")) if pattern.endswith("*") else name == pattern


def _holds(condition: Condition, run: _Run) -> bool:
    return (
        all(any(_rule_holds(rule, run) for rule in group) for group in condition.when)
        and not any(_rule_holds(rule, run) for rule in condition.unless)
        and all(any(_holds(each, run) for each in group) for group in condition.either)
    )


def _rule_holds(rule: Rule, run: _Run) -> bool:
    if rule.events and run.event not in rule.events:
        return False
    if rule.branches and run.event in FOR_A_BASE_BRANCH and not rule.events:
        return False
    for kind, patterns in (("branches", rule.branches), ("tags", rule.tags)):
        if patterns and not (
            kind == run.kind and any(_matches(run.name, p.lower()) for p in patterns)
        ):
            return False
    labels = run.flags if run.event == "pull_request" else ()
    if rule.labels and not any(label.lower() in labels for label in rule.labels):
        return False
    if not rule.expression:
        return True
    verdict = holds(rule.expression, {"github": _github(run)})
    return verdict if isinstance(verdict, bool) else rule.expression in run.flags


def _github(run: _Run) -> Value:
    known: dict[str, Value] = {"event_name": run.event}
    if run.event == "push" and _ANY not in run.name:
        folder = "tags" if run.kind == "tags" else "heads"
        known |= {"ref": f"refs/{folder}/{run.name}", "ref_name": run.name}
    return Partial(HIDDEN, known)
