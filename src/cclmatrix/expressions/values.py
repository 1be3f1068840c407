"""The values of GitHub's expressions, with room for what is not known before a run."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import IntEnum

_MAX_OPTIONS = 32


class Uncertainty(IntEnum):
    """Why a value is not known, from the least uncertain."""

    NONE = 0
    RUN = 1  # it differs from run to run, so some run has each value: the ref, a dispatch input
    STATE = 2  # it comes from a step's output, a variable or a secret
    HIDDEN = 3  # it is decided elsewhere: a computed matrix, a caller that we cannot see
    ANY = 4  # it stands for all runs and rows at once, to find what none of them changes


@dataclass(frozen=True, slots=True)
class Unknown:
    """Any value that starts with `prefix` and, if `truth` is set, is true or false as it says."""

    uncertainty: Uncertainty
    name: str = ""  # as an expression would write it
    prefix: str = ""
    truth: bool | None = None


@dataclass(frozen=True, slots=True)
class OneOf:
    """One of a few values, though we do not know which."""

    uncertainty: Uncertainty  # of the choice
    options: tuple[Value, ...]


class Partial(dict[str, "Value"]):
    """An object that has more keys than those listed."""

    def __init__(self, rest: Unknown, known: dict[str, Value] | None = None) -> None:
        super().__init__(known or {})
        self.rest = rest

    def __repr__(self) -> str:
        return f"Partial({self.rest!r}, {super().__repr__()})"


class ForkName(str):
    """A name that belongs to a fork, and so equals none that the workflow could hold."""


class WithheldSecret(str):
    """A secret as a fork sees it: empty, though the workflow relies on it."""

    def __repr__(self) -> str:  # callees are remembered by the `repr` of what they are given
        return "WithheldSecret()"


# Objects have their keys in lower case, since GitHub ignores the case of keys.
Value = None | bool | float | str | list["Value"] | dict[str, "Value"] | Unknown | OneOf
HIDDEN = Unknown(Uncertainty.HIDDEN)


def options_of(value: Value) -> tuple[Value, ...]:
    return value.options if isinstance(value, OneOf) else (value,)


def uncertainty_of(*values: Value) -> Uncertainty:
    uncertainties = (value.uncertainty for value in values if isinstance(value, Unknown | OneOf))
    return max(uncertainties, default=Uncertainty.NONE)


def one_of(values: Iterable[Value], uncertainty: Uncertainty) -> Value:
    distinct: dict[object, Value] = {}
    for value in values:
        if isinstance(value, OneOf):
            uncertainty = max(uncertainty, value.uncertainty)
        for option in options_of(value):
            key = repr(option) if isinstance(option, list | dict) else option
            distinct[type(option), key] = option
    options = tuple(distinct.values())
    if len(options) > _MAX_OPTIONS:
        return HIDDEN
    return options[0] if len(options) == 1 else OneOf(uncertainty, options)


def either(uncertainty: Uncertainty) -> Value:
    return OneOf(uncertainty, (True, False))


def for_each_option(function: Callable[..., Value], *values: Value) -> Value:
    if OneOf not in map(type, values):
        return function(*values)
    choices = [value for value in values if isinstance(value, OneOf)]
    if math.prod(len(choice.options) for choice in choices) > _MAX_OPTIONS**2:
        return HIDDEN
    combinations = itertools.product(*map(options_of, values))
    return one_of(itertools.starmap(function, combinations), uncertainty_of(*choices))


def truth(value: Value) -> Value:
    """True, False, or either."""
    if isinstance(value, OneOf):
        return for_each_option(truth, value)
    if isinstance(value, Unknown):
        known = True if value.prefix else value.truth
        return either(value.uncertainty) if known is None else known
    if isinstance(value, float):
        return not (value == 0 or math.isnan(value))
    return isinstance(value, list | dict) or bool(value)


def as_text(value: Value) -> Value:
    """What the value becomes inside a string."""
    if isinstance(value, OneOf):
        return for_each_option(as_text, value)
    if isinstance(value, Unknown):
        return replace(value, truth=None) if value.truth is False else value  # 'false' is true
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, list | dict):
        return "Array" if isinstance(value, list) else "Object"
    return "" if value is None else value


def as_number(value: Value) -> float:
    if value is None or isinstance(value, bool | float):
        return float(value or 0)
    try:
        return float(value.strip() or 0) if isinstance(value, str) else math.nan
    except ValueError:
        return math.nan


def member(container: Value, key: Value) -> Value:
    if isinstance(key, Unknown):
        return Unknown(max(key.uncertainty, uncertainty_of(container)))
    if isinstance(container, list):
        index = as_number(key)
        return container[int(index)] if 0 <= index < len(container) else None
    name = str(as_text(key))
    if isinstance(container, dict) and name.lower() in container:
        return container[name.lower()]
    rest = container.rest if isinstance(container, Partial) else container
    if isinstance(rest, Unknown):
        return Unknown(rest.uncertainty, rest.name and f"{rest.name}.{name}")
    return rest if isinstance(rest, ForkName | WithheldSecret) else None


def as_written(value: Value) -> str:
    """The text, in which each unknown part is shown as the expression that it came from."""
    if isinstance(value, Unknown) and "${{" in value.name:
        return value.name
    if isinstance(value, Unknown | OneOf):
        return f"${{{{ {getattr(value, 'name', '') or '...'} }}}}"
    return str(as_text(value))
