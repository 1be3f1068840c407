"""The `inputs` and `env` that a step or a callee sees."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from cclmatrix.errors import Place
from cclmatrix.expressions.evaluate import Context, value_of
from cclmatrix.expressions.values import (
    Doubt,
    Partial,
    Unknown,
    Value,
    Withheld,
    as_text,
    doubt_of,
    for_each_option,
)
from cclmatrix.gha.model import child, entries, text
from cclmatrix.permissions.needs import Link
from cclmatrix.yamlfile import Mapping, Node

_EMPTY_BY_TYPE: dict[str, Value] = {"boolean": False, "number": 0.0}


@dataclass(frozen=True, kw_only=True)
class Call:
    """A `uses`, of a step or of a job, with its `with` evaluated."""

    uses: str
    place: Place
    node: Mapping
    inputs: dict[str, Value]

    @property
    def link(self) -> Link:
        return Link(place=self.place, text=f"uses {self.uses}{self.resolved(self.inputs)}")

    def resolved(self, names: Iterable[str]) -> str:
        """Those of the inputs that came from a matrix or a caller, for a message."""
        written = {name.lower(): text(node) for name, node in entries(self.node, "with").items()}
        values = ((name, as_text(self.inputs[name])) for name in names if "${{" in written[name])
        shown = [
            f"{name}: {value}"
            for name, value in values
            if isinstance(value, str) and 0 < len(value) <= 60 and "\n" not in value
        ]
        return f" ({', '.join(shown[:4])})" if shown else ""


def read_call(node: Mapping, context: Context) -> Call:
    inputs = {
        name.lower(): text(value)  # a script is long, and no condition turns on its expressions
        if name == "script" and "\n" in text(value)
        else for_each_option(_handed_over, value_of(value, context))
        for name, value in entries(node, "with").items()
    }
    uses = text(node, "uses").strip()
    return Call(uses=uses, place=node.key_places["uses"], node=node, inputs=inputs)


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


def as_the_table_sees(values: Value) -> Value:
    """Text, in which a value that someone took care to pass counts as not empty."""

    def filled(value: Value) -> Value:
        if isinstance(value, Withheld):
            return Unknown(Doubt.HIDDEN, truth=True)
        if isinstance(value, Unknown) and value.doubt is not Doubt.ANY:
            return Unknown(value.doubt, value.name, value.prefix, truth=True)
        return value

    if doubt_of(values.rest if isinstance(values, Partial) else values) is Doubt.ANY:
        return Unknown(Doubt.ANY)
    known = values if isinstance(values, dict) else {}
    return {name: for_each_option(filled, as_text(value)) for name, value in known.items()}


def with_env(owner: Node, context: Context) -> Context:
    """The context inside a workflow, a job or a step that may have an `env`."""
    if "env" not in entries(owner):
        return context
    added = {
        name.lower(): as_text(value_of(node, context))
        for name, node in entries(owner, "env").items()
    }
    outer = context.get("env", Unknown(Doubt.STATE, "env"))
    assert isinstance(outer, Partial | Unknown)
    env = (
        Partial(outer.rest, outer | added) if isinstance(outer, Partial) else Partial(outer, added)
    )
    return {**context, "env": env}


def _handed_over(value: Value) -> Value:
    # A condition is written to hold for some runs, but a callee's is not written for this caller.
    if isinstance(value, Unknown) and value.doubt < Doubt.HIDDEN:
        return Unknown(Doubt.HIDDEN, value.name, value.prefix, value.truth)
    return value
