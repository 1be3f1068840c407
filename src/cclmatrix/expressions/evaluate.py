"""Evaluate expressions as far as a context allows."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cclmatrix import yamlfile
from cclmatrix.expressions.functions import FUNCTIONS, concatenate
from cclmatrix.expressions.syntax import (
    Constant,
    Lookup,
    Tree,
    parse_condition,
    parse_template,
)
from cclmatrix.expressions.values import (
    HIDDEN,
    Partial,
    Uncertainty,
    Unknown,
    Value,
    for_each_option,
    member,
    one_of,
    options_of,
    truth,
    uncertainty_of,
)

# By the context's name. A key such as `success()` overrides that function.
Context = Mapping[str, Value]

YAML_NUMBER = re.compile(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?", re.ASCII)
_BOOLEANS = {"true": True, "True": True, "TRUE": True}
_BOOLEANS |= {"false": False, "False": False, "FALSE": False}


def holds(condition: str, context: Context) -> Value:
    """Whether an `if` holds: True, False, or either."""
    return truth(_template(parse_condition(condition), context)) if condition else True


def interpolate(text: str, context: Context) -> Value:
    return _template(parse_template(text.strip()), context) if "${{" in text else text


def value_of(node: yamlfile.Node | None, context: Context) -> Value:
    """A piece of a workflow, typed as GitHub types it, with its expressions evaluated."""
    if isinstance(node, yamlfile.Mapping):
        return {key.lower(): value_of(value, context) for key, value in node.values.items()}
    if isinstance(node, yamlfile.Sequence):
        return [value_of(item, context) for item in node.items]
    if node is None or node.is_null:
        return None
    if not node.style and node.text in _BOOLEANS:
        return _BOOLEANS[node.text]
    if not node.style and YAML_NUMBER.fullmatch(node.text):
        return float(node.text)
    return interpolate(node.text, context)


def _template(parts: Sequence[str | Tree], context: Context) -> Value:
    values = [part if isinstance(part, str) else _evaluate(part, context) for part in parts]
    return values[0] if len(values) == 1 else for_each_option(concatenate, *values)


def _evaluate(tree: Tree, context: Context) -> Value:
    if isinstance(tree, Constant):
        return tree.value
    if isinstance(tree, Lookup):
        return _look_up(tree, context)
    if tree.name in ("&&", "||"):
        return _short_circuit(tree.arguments, tree.name == "||", context)
    if f"{tree.name}()" in context:
        return context[f"{tree.name}()"]
    arguments = [_evaluate(argument, context) for argument in tree.arguments]
    if tree.name == "case" and len(arguments) % 2:
        return _case(arguments)
    if tree.name not in FUNCTIONS or len(arguments) not in FUNCTIONS[tree.name][1]:
        return HIDDEN
    return for_each_option(FUNCTIONS[tree.name][0], *arguments)


def _look_up(tree: Lookup, context: Context) -> Value:
    if not isinstance(tree.base, str):
        value = _evaluate(tree.base, context)
    else:
        value = (
            context[tree.base] if tree.base in context else Unknown(Uncertainty.STATE, tree.base)
        )
    filtered = False
    for key in tree.keys:
        if key is None:
            if isinstance(value, Partial):
                value = value.rest
            if uncertainty := uncertainty_of(value) or filtered * Uncertainty.HIDDEN:
                return Unknown(Uncertainty(uncertainty))
            if isinstance(value, dict):
                value = list(value.values())
            value, filtered = value if isinstance(value, list) else [], True
        elif filtered and isinstance(value, list):
            value = [for_each_option(member, item, _evaluate(key, context)) for item in value]
        else:
            value = for_each_option(member, value, _evaluate(key, context))
    return value


def _short_circuit(operands: Sequence[Tree], stop_at: bool, context: Context) -> Value:
    """`a || b` is `a` itself where that is true, and `a && b` where it is false."""
    results: list[Value] = []
    uncertainty = Uncertainty.NONE
    for operand in operands[:-1]:
        value = _evaluate(operand, context)
        verdict = truth(value)
        for option in options_of(value):
            if truth(option) is stop_at:
                results.append(option)
            elif isinstance(option, Unknown) and not isinstance(truth(option), bool):
                results.append(replace(option, truth=stop_at))
        if verdict is stop_at:
            return one_of(results, max(uncertainty, uncertainty_of(value)))
        uncertainty = max(uncertainty, uncertainty_of(verdict))
    return one_of([*results, _evaluate(operands[-1], context)], uncertainty)


def _case(arguments: list[Value]) -> Value:
    results: list[Value] = []
    uncertainty = Uncertainty.NONE
    for condition, value in zip(arguments[:-1:2], arguments[1::2], strict=True):
        verdict = truth(condition)
        if verdict is True:
            return one_of([*results, value], uncertainty)
        if verdict is not False:
            results.append(value)
            uncertainty = max(uncertainty, uncertainty_of(verdict))
    return one_of([*results, arguments[-1]], uncertainty)
