"""Read `on`, `events`, `when` and `unless` into triggers and conditions."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from cclmatrix.matrix.plan import Condition, Rule, Triggers
from cclmatrix.matrix.section import Faults, Section
from cclmatrix.matrix.trigger_model import OnSpec, PathSpec, RuleSpec
from cclmatrix.matrix.workflow_model import ConditionalSpec

_FILTERS = ("branches", "tags", "paths")


def read_triggers(on: OnSpec, faults: Faults) -> Triggers:
    events: dict[str, object] = {}
    paths: dict[str, tuple[str, ...]] = {}
    for event in OnSpec.model_fields:
        if event not in on.model_fields_set:
            continue
        spec = getattr(on, event)
        if isinstance(spec, tuple):
            events[event] = [_settings(entry) for entry in spec]
            continue
        settings = _settings(spec) if spec else {}
        for name in _FILTERS:
            if name in settings and f"{name}-ignore" in settings:
                cause = f"GitHub takes `{name}` or `{name}-ignore`, not both. Use '!' in `{name}`."
                faults.refuse(spec.place(f"{name}-ignore"), cause)
        if isinstance(spec, PathSpec) and (spec.paths or spec.paths_ignore):
            paths[event] = spec.paths or ("**", *(f"!{glob}" for glob in spec.paths_ignore))
            if all(glob.startswith("!") for glob in paths[event]):
                cause = "with only '!' patterns, no file matches. Use `paths-ignore`."
                faults.refuse(spec.place("paths"), cause)
        if event == "workflow_run" and not spec:
            faults.missing(on.place(event), "`workflow_run` needs `workflows`.")
        kept = {key: value for key, value in settings.items() if not key.startswith("paths")}
        events[event] = kept or None
    return Triggers(events=events, paths=paths)


def check_conditions(spec: ConditionalSpec, triggers: Triggers, faults: Faults) -> None:
    """Refuse conditions that name what never starts this workflow."""
    known = ", ".join(triggers.events)
    named = [(spec.place("events", index), event) for index, event in enumerate(spec.events)]
    for rule in (*spec.when, *spec.unless):
        named += ((rule.place("event", index), event) for index, event in enumerate(rule.event))
        if rule.label:
            named.append((rule.place("label"), "pull_request"))
        for key in ("branch", "tag"):
            for name in (name for name in getattr(rule, key) if name.startswith("refs/")):
                cause = f"`{key}` takes a name without 'refs/...', so '{name}' matches no {key}."
                faults.warn(rule.place(key), cause)
        if rule.tag and rule.branch:
            cause = "no run is for both a branch and a tag. Write two rules; either one may hold."
            faults.refuse(rule.place(), cause)
        elif _rule(rule) == Rule():
            faults.missing(rule.place(), "a rule needs event, branch, tag, label or if.")
        elif rule.tag and not events_of(Condition(when=((_rule(rule),),)), triggers):
            faults.missing(
                rule.place("tag"), "no tag starts this workflow. Add `push: {tags: ...}`."
            )
    for place, event in named:
        if event == "workflow_call":
            faults.refuse(place, "a called workflow sees its caller's event, not workflow_call.")
        elif triggers.events and event not in triggers.events:
            faults.refuse(place, f"the event '{event}' is not in `on`, which has {known}.")


def condition_of(layers: Iterable[ConditionalSpec], inherited: Iterable[Condition]) -> Condition:
    when: list[tuple[Rule, ...]] = []
    unless: list[Rule] = []
    either: list[tuple[Condition, ...]] = []
    for condition in inherited:
        when += condition.when
        unless += condition.unless
        either += condition.either
    for layer in layers:
        if layer.events:
            when.append((Rule(events=layer.events),))
        if layer.when:
            when.append(tuple(map(_rule, layer.when)))
        unless += map(_rule, layer.unless)
    own = Condition(when=tuple(dict.fromkeys(when)), unless=tuple(dict.fromkeys(unless)))
    still_open = (group for group in either if not any(implies(own, each) for each in group))
    return replace(own, either=tuple(dict.fromkeys(still_open)))


def any_condition(conditions: Iterable[Condition]) -> Condition:
    """Holds when one of `conditions` does, or when there are none."""
    kept: list[Condition] = []
    for condition in dict.fromkeys(conditions):
        if not any(implies(condition, other) for other in kept):
            kept = [*(other for other in kept if not implies(other, condition)), condition]
    return Condition(either=(tuple(kept),)) if len(kept) > 1 else next(iter(kept), Condition())


def events_of(condition: Condition, triggers: Triggers) -> tuple[str, ...]:
    """The events on which `condition` can hold."""
    alternatives = [
        {e for c in group for e in events_of(c, triggers)} for group in condition.either
    ]
    return tuple(
        event
        for event in triggers.events
        if all(any(rule.may_hold(event, triggers) for rule in group) for group in condition.when)
        and not any(rule.always_holds(event) for rule in condition.unless)
        and all(event in events for events in alternatives)
    )


def implies(strict: Condition, loose: Condition) -> bool:
    """Whether `strict` has every part of `loose`."""
    parts = {*strict.when, *strict.unless, *strict.either}
    return parts.issuperset((*loose.when, *loose.unless, *loose.either))


def _rule(spec: RuleSpec) -> Rule:
    return Rule(
        events=spec.event,
        branches=spec.branch,
        tags=spec.tag,
        labels=spec.label,
        expression=spec.if_,
    )


def _settings(spec: Section) -> dict[str, object]:
    return {
        key: value for key, value in spec.model_dump(mode="json", by_alias=True).items() if value
    }
