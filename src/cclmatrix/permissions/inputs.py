"""The `inputs` and `env` that a step or a callee sees."""

from __future__ import annotations

from dataclasses import replace

from cclmatrix.permissions.evaluate import Context, value_of
from cclmatrix.permissions.model import child, entries, text
from cclmatrix.permissions.values import (
    Doubt,
    Partial,
    Unknown,
    Value,
    Withheld,
    as_text,
    for_each_option,
)
from cclmatrix.yamlfile import Node

_EMPTY_BY_TYPE: dict[str, Value] = {"boolean": False, "number": 0.0}


def given_inputs(owner: Node, context: Context) -> dict[str, Value]:
    """The `with` of a step or of a job."""
    return {
        name.lower(): for_each_option(_handed_over, value_of(node, context))
        for name, node in entries(owner, "with").items()
    }


def action_inputs(action: Node, given: dict[str, Value], context: Context) -> dict[str, Value]:
    defaults = {
        name.lower(): value_of(child(declared, "default"), context)
        for name, declared in entries(action, "inputs").items()
    }
    return {name: as_text(value) for name, value in (defaults | given).items()}


def workflow_inputs(call: Node | None, given: dict[str, Value], context: Context) -> Value:
    defaults = {
        name.lower(): value_of(child(declared, "default"), context)
        if text(declared, "default")
        else _EMPTY_BY_TYPE.get(text(declared, "type"), "")
        for name, declared in entries(call, "inputs").items()
    }
    return defaults | given


def as_the_table_sees(values: Value) -> dict[str, Value]:
    """Text, in which a value that someone took care to pass counts as not empty."""

    def filled(value: Value) -> Value:
        if isinstance(value, Withheld):
            return Unknown(Doubt.HIDDEN, truth=True)
        return replace(value, truth=True) if isinstance(value, Unknown) else value

    known = values if isinstance(values, dict) else {}
    return {name: for_each_option(filled, as_text(value)) for name, value in known.items()}


def with_env(owner: Node, context: Context) -> Context:
    """The context inside a workflow, a job or a step that may have an `env`."""
    added = {
        name.lower(): as_text(value_of(node, context))
        for name, node in entries(owner, "env").items()
    }
    if not added:
        return context
    outer = context.get("env")
    known = {**outer, **added} if isinstance(outer, dict) else added
    return {**context, "env": Partial(Unknown(Doubt.STATE, "env"), known)}


def _handed_over(value: Value) -> Value:
    # A condition is written to hold for some runs, but a callee's is not written for this caller.
    return replace(value, doubt=Doubt.HIDDEN) if isinstance(value, Unknown) else value
