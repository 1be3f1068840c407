"""Validate the mappings of a matrix file, and collect their errors with line and column."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    ModelWrapValidatorHandler,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from cclmatrix import yamlfile
from cclmatrix.errors import Place, Problem, did_you_mean
from cclmatrix.matrix.values import Typed, Unquoted, kind_of, normalized

S = TypeVar("S", bound="Section")

_EXPECTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": "a mapping",
    "finite_number": "a number",
    "float_parsing": "a number",
    "float_type": "a number",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "none_required": "no value",
    "tuple_type": "a list",
}


@dataclass
class Faults:
    """Collects what is wrong with one matrix file, so that all of it is reported at once."""

    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    incomplete: bool = False  # a wrong part was left out

    def refuse(self, place: Place, cause: str) -> None:
        self.errors.append(Problem(place, cause))

    def drop(self, place: Place, cause: str) -> None:
        """Report a wrong part, which the later checks leave out."""
        self.refuse(place, cause)
        self.incomplete = True

    def missing(self, place: Place, cause: str, *, certain: bool = False) -> None:
        """Report that something is missing, unless an earlier error may be the cause."""
        if certain or not self.incomplete:
            self.refuse(place, cause)

    def warn(self, place: Place, cause: str) -> None:
        self.warnings.append(Problem(place, cause))


class _Located(dict[str, object]):
    def __init__(self, node: yamlfile.Mapping) -> None:
        super().__init__({key: _data(value) for key, value in node.values.items()})
        self.node = node


class _AlreadyReported(ValueError):
    pass


def _allow_shorthand(schema: dict[str, Any], model: type[Section]) -> None:
    schema["type"] = ["object", *model.shorthand_types]
    schema["patternProperties"] = {"^x-": {}}


class Section(BaseModel):
    """The base of every model. A wrong key is reported and left out, so one run finds them all."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        json_schema_extra=_allow_shorthand,
        alias_generator=lambda name: name.rstrip("_").replace("_", "-"),
    )
    # Takes the place of a required key that is wrong or absent, so that checking can go on.
    fallbacks: ClassVar[Mapping[str, object]] = {}
    # The JSON types that `from_shorthand` takes, for editors.
    shorthand_types: ClassVar[tuple[str, ...]] = ()
    _node: yamlfile.Mapping | None = PrivateAttr(default=None)
    _complete: bool = PrivateAttr(default=True)

    @classmethod
    def read(cls: type[S], node: yamlfile.Node, problems: list[Problem]) -> S | None:
        """Add the faults to `problems`, and return as much as could be understood."""
        try:
            return cls.model_validate(_data(node), context=problems)
        except ValidationError as failure:
            problems += (Problem(node.place, _cause(error)) for error in _unreported(failure))
            return None

    @classmethod
    def from_shorthand(cls, value: object) -> dict[str, object]:
        """The keys that `value`, which is no mapping, stands for."""
        if value is None and "null" in cls.shorthand_types:
            return {}
        some_keys = ", ".join(list(_keys(cls).values())[:3])
        raise ValueError(
            f"expected a mapping with keys such as {some_keys}, found {kind_of(value)}."
        )

    @classmethod
    def why_unknown(cls, key: str) -> str:
        keys = _keys(cls).values()
        return f"unknown key '{key}'." + (did_you_mean(key, keys) or f" Known: {', '.join(keys)}.")

    @property
    def is_complete(self) -> bool:
        """Whether it was read with no key left out."""
        return self._complete

    @property
    def is_shorthand(self) -> bool:
        """Whether it was written as one value, and not as a mapping."""
        return not (self._node and self._node.values)

    def with_values(self: S, place: Place, base: S | None = None, **values: object) -> S:
        """A copy at `place` that has `values`, and the keys of `base` that this one lacks."""
        sections = [base, self] if base else [self]
        given = {key: getattr(each, key) for each in sections for key in each.model_fields_set}
        copy = self.model_copy(update=given | values)
        copy._node = yamlfile.Mapping(place)
        for node in (each._node for each in sections if each._node):
            copy._node.values |= node.values
            copy._node.key_places |= node.key_places
        copy._complete = all(each._complete for each in sections)
        return copy

    def place(self, *path: str | int) -> Place:
        """The position of the value at `path`, or of its nearest parent."""
        return _locate(self._node, path) if self._node else Place("matrix")

    @model_validator(mode="wrap")
    @classmethod
    def _validate(
        cls: type[S], value: object, handler: ModelWrapValidatorHandler[S], info: ValidationInfo
    ) -> S:
        if not isinstance(value, _Located):
            section = handler(value if isinstance(value, dict) else cls.from_shorthand(value))
            if isinstance(value, Typed):
                section._node = yamlfile.Mapping(value.place)
            return section
        node, problems = value.node, info.context
        assert isinstance(problems, list)
        problems_before = len(problems)
        fields = cls._known_fields(value, problems)
        try:
            section = handler(fields)
        except ValidationError as failure:
            problems += (_problem(node, error) for error in _unreported(failure))
            wrong = {error["loc"][0] for error in failure.errors() if error["loc"]}
            usable = {key: item for key, item in fields.items() if key not in wrong}
            try:
                section = handler({**cls.fallbacks, **usable})
            except ValidationError:
                raise _AlreadyReported from None
        section._node, section._complete = node, len(problems) == problems_before
        return section

    @classmethod
    def _known_fields(cls, value: _Located, problems: list[Problem]) -> dict[str, object]:
        fields: dict[str, object] = {}
        for typed, item in value.items():
            key, place = _keys(cls).get(normalized(typed)), value.node.key_places[typed]
            if normalized(typed).startswith("x-"):  # a place to keep anchors
                continue
            if key is None:
                problems.append(Problem(place, cls.why_unknown(typed)))
            elif key in fields:
                problems.append(Problem(place, f"the key '{key}' is repeated, as '{typed}'."))
            else:
                # `env:` with every line below it commented out is an empty mapping.
                fields[key] = {} if item is None and key in _mapping_keys(cls) else item
        return fields


@cache
def _keys(model: type[Section]) -> dict[str, str]:
    keys = (info.alias or name.rstrip("_") for name, info in model.model_fields.items())
    return {normalized(key): key for key in keys}


@cache
def _mapping_keys(model: type[Section]) -> set[str | None]:
    return {info.alias for info in model.model_fields.values() if info.default == {}}


def _data(node: yamlfile.Node) -> object:
    if isinstance(node, yamlfile.Mapping):
        return _Located(node)
    if isinstance(node, yamlfile.Sequence):
        return [_data(item) for item in node.items]
    if node.is_null:
        return None
    typed = Typed(node.text) if node.style else Unquoted(node.text)
    typed.place = node.place
    return typed


def _locate(node: yamlfile.Node, path: tuple[str | int, ...]) -> Place:
    for index, step in enumerate(path):
        if isinstance(node, yamlfile.Sequence) and isinstance(step, int):
            node = node.items[step] if step < len(node.items) else node
        elif isinstance(node, yamlfile.Mapping) and isinstance(step, str):
            alike = (key for key in node.values if normalized(key) == normalized(step))
            key = step if step in node.values else next(alike, None)
            if key is None:
                break
            if path[index + 1 :] == ("[key]",):
                return node.key_places[key]
            node = node.values[key]
    return node.place


def _unreported(failure: ValidationError) -> list[ErrorDetails]:
    errors = failure.errors(include_url=False)
    # A list whose only item is wrong also counts as too short.
    errors = [e for e in errors if e["type"] != "too_short" or not e["input"]]
    return [e for e in errors if not isinstance(e.get("ctx", {}).get("error"), _AlreadyReported)]


def _problem(node: yamlfile.Mapping, error: ErrorDetails) -> Problem:
    keys = [step for step in error["loc"] if isinstance(step, str) and step != "[key]"]
    place = _locate(node, error["loc"])
    if error["type"] == "missing":
        return Problem(place, f"the key '{keys[-1]}' is missing.")
    return Problem(place, f"{keys[-1]}: {_cause(error)}" if keys else _cause(error))


def _cause(error: ErrorDetails) -> str:
    context: dict[str, Any] = error.get("ctx", {})
    if error["type"] == "value_error":
        return str(context["error"])
    if error["type"] == "missing":
        return f"the key '{error['loc'][-1]}' is missing."
    if error["type"] == "too_short":
        return "give at least one."
    if error["type"] in _EXPECTED:
        return f"expected {_EXPECTED[error['type']]}, found {kind_of(error['input'])}."
    return f"{error['msg'].replace('Input should', 'must')}, not {kind_of(error['input'])}."
