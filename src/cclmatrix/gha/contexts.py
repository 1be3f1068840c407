"""The `env` and `inputs` contexts that a step, an action or a called workflow sees."""

from __future__ import annotations

from cclmatrix.expressions.evaluate import Context, value_of
from cclmatrix.expressions.values import Partial, Uncertainty, Unknown, Value, as_text
from cclmatrix.gha.model import child, entries, text
from cclmatrix.yamlfile import Node

_EMPTY_BY_TYPE: dict[str, Value] = {"boolean": False, "number": 0.0}


def with_env(owner: Node, context: Context) -> Context:
    """The context inside a workflow, a job or a step that may have an `env`."""
    if "env" not in entries(owner):
        return context
    added = {
        name.lower(): as_text(value_of(node, context))
        for name, node in entries(owner, "env").items()
    }
    outer = context.get("env", Unknown(Uncertainty.STATE, "env"))
    assert isinstance(outer, Partial | Unknown)
    env = (
        Partial(outer.rest, outer | added) if isinstance(outer, Partial) else Partial(outer, added)
    )
    return {**context, "env": env}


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
