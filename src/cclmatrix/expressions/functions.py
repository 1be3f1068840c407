"""GitHub's comparisons and functions, each for one option of its arguments."""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Callable
from functools import partial

from cclmatrix.expressions.values import (
    HIDDEN,
    ForkName,
    Partial,
    Uncertainty,
    Unknown,
    Value,
    as_number,
    as_text,
    as_written,
    either,
    for_each_option,
    one_of,
    truth,
    uncertainty_of,
)

_MAX_TEXT = 25_000  # a value that is doubled at every level must stop somewhere


def from_data(data: object) -> Value:
    """A value from what a JSON parser gives."""
    if isinstance(data, dict):
        return {str(key).lower(): from_data(value) for key, value in data.items()}
    if isinstance(data, list):
        return [from_data(item) for item in data]
    if data is None or isinstance(data, bool | str):
        return data
    return float(str(data))


def concatenate(*parts: Value) -> Value:
    text = ""
    for part in map(as_text, parts):
        if isinstance(part, Unknown):
            filled = any(truth(as_text(part)) is True for part in parts)
            name = "".join(map(as_written, parts))[:_MAX_TEXT]
            return Unknown(uncertainty_of(*parts), name, text + part.prefix, filled or None)
        text += str(part)
    return text if len(text) <= _MAX_TEXT else HIDDEN


def negate(value: Value) -> Value:
    return for_each_option(operator.not_, truth(value))


def _equal(left: Value, right: Value) -> Value:
    if isinstance(left, ForkName) or isinstance(right, ForkName):
        return left is right
    for unknown, other in ((left, right), (right, left)):
        if isinstance(unknown, Unknown):
            if isinstance(other, str) and not other.lower().startswith(unknown.prefix.lower()):
                return False
            if other in ("", None) and isinstance(known := truth(unknown), bool):
                return not known
            return either(uncertainty_of(left, right))
    return _compare(operator.eq, left, right)


def _compare(holds: Callable[..., bool], left: Value, right: Value) -> Value:
    if uncertainty := uncertainty_of(left, right):
        return either(uncertainty)
    if isinstance(left, str) and isinstance(right, str):
        return holds(left.lower(), right.lower())
    return holds(as_number(left), as_number(right))


def _search(holds: Callable[[str, str], bool], whole: Value, part: Value) -> Value:
    if isinstance(whole, ForkName) or isinstance(part, ForkName):
        return False
    if uncertainty := uncertainty_of(whole, part):
        return either(uncertainty)
    return holds(str(as_text(whole)).lower(), str(as_text(part)).lower())


def _starts_with(whole: Value, part: Value) -> Value:
    if isinstance(whole, Unknown) and isinstance(part, str):
        known, wanted = whole.prefix.lower(), part.lower()
        if known.startswith(wanted) or not wanted.startswith(known):
            return known.startswith(wanted)
    return _search(str.startswith, whole, part)


def _contains(whole: Value, part: Value) -> Value:
    if isinstance(whole, list):
        matches = [for_each_option(_equal, item, part) for item in whole]
        return True if True in matches else one_of([False, *matches], Uncertainty.NONE)
    if isinstance(whole, Unknown) and isinstance(part, str):
        if part.lower() in whole.prefix.lower():
            return True
        if part.startswith("refs/"):
            return _starts_with(whole, part)  # a common way to write startsWith
    return _search(operator.contains, whole, part)


def _format(pattern: Value, *arguments: Value) -> Value:
    if not isinstance(pattern, str):
        return HIDDEN
    slots: dict[str, Value] = {f"{{{index}}}": value for index, value in enumerate(arguments)}
    slots |= {"{{": "{", "}}": "}"}
    pieces = re.split(r"(\{\{|\}\}|\{\d+\})", pattern)
    return concatenate(*(slots.get(piece, piece) for piece in pieces))


def _join(items: Value, separator: Value = ",") -> Value:
    if not isinstance(items, list):
        return as_text(items)
    pieces = [piece for item in items for piece in (separator, item)]
    return for_each_option(concatenate, *pieces[1:])


def _from_json(text: Value) -> Value:
    if isinstance(text, Unknown):
        return Unknown(text.uncertainty)
    try:
        return from_data(json.loads(str(as_text(text))))
    except (ValueError, RecursionError):
        return HIDDEN


def _to_json(value: Value) -> Value:
    if isinstance(value, Partial | Unknown):
        return Unknown(
            uncertainty_of(value.rest if isinstance(value, Partial) else value), truth=True
        )
    try:
        return as_text(value) if isinstance(value, float) else concatenate(json.dumps(value))
    except TypeError:  # something in it is not known
        return HIDDEN


# Each with the numbers of arguments that it takes.
FUNCTIONS: dict[str, tuple[Callable[..., Value], range]] = {
    "!": (negate, range(1, 2)),
    "==": (_equal, range(2, 3)),
    "!=": (lambda left, right: negate(_equal(left, right)), range(2, 3)),
    "<": (partial(_compare, operator.lt), range(2, 3)),
    "<=": (partial(_compare, operator.le), range(2, 3)),
    ">": (partial(_compare, operator.gt), range(2, 3)),
    ">=": (partial(_compare, operator.ge), range(2, 3)),
    "contains": (_contains, range(2, 3)),
    "startswith": (_starts_with, range(2, 3)),
    "endswith": (partial(_search, str.endswith), range(2, 3)),
    "format": (_format, range(1, 256)),
    "join": (_join, range(1, 3)),
    "fromjson": (_from_json, range(1, 2)),
    "tojson": (_to_json, range(1, 2)),
    "hashfiles": (lambda *patterns: Unknown(Uncertainty.STATE), range(1, 256)),
    "always": (lambda: True, range(1)),
    "success": (lambda: either(Uncertainty.RUN), range(1)),
    "failure": (lambda: either(Uncertainty.RUN), range(1)),
    "cancelled": (lambda: either(Uncertainty.RUN), range(1)),
}
