"""The matrix's scalar types: each accepts what people type, and yields one spelling."""

from __future__ import annotations

import re
import unicodedata
from typing import Annotated, Any, TypeVar

from packaging import requirements
from pydantic import BeforeValidator, GetJsonSchemaHandler, WithJsonSchema
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from cclmatrix.backends import Vendor
from cclmatrix.errors import Place, did_you_mean
from cclmatrix.matrix.plan import DEFAULT_INDEX, TORCH_CHANNELS

T = TypeVar("T")

_SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_DURATION_PART = r"(\d+(?:\.\d+)?) *(ms|d|h|m|s)(?:ours?|rs?|in(?:ute)?s?|ec(?:ond)?s?|ays?)? *"
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_TORCH_WORDS = (*TORCH_CHANNELS, "preinstalled", "unmanaged", "none")
ONLY_BUILD = "true"  # the value of a toolkit that has no versions


class Typed(str):
    """A scalar's text, with its position in the file."""

    place: Place


class Unquoted(Typed):
    """A scalar typed without quotes, which YAML might have read as a number or a boolean."""


def normalized(word: str) -> str:
    """Keys and keywords are compared ignoring case, and with `_` equal to `-`."""
    return word.strip().lower().replace("_", "-")


def kind_of(value: object) -> str:
    if value is None:
        return "nothing"
    if isinstance(value, str):
        return f"'{value}'"
    return "a mapping" if isinstance(value, dict) else "a list"


def boolean(value: object) -> bool | None:
    """The boolean for a word such as `true` or `no`; None for anything else."""
    return _BOOLEANS.get(value.lower()) if isinstance(value, str) else None


def text(value: object) -> str:
    if not isinstance(value, str):
        hint = " Quote text that holds ': ' or starts with '{'." if isinstance(value, dict) else ""
        raise ValueError(f"expected text, found {kind_of(value)}.{hint}")
    if "\0" in value:
        raise ValueError("text cannot hold a NUL character.")
    return str(value)


def line(value: object) -> str:
    return _one_line(value, allowed="")


def _one_line(value: object, allowed: str) -> str:
    stripped = text(value).strip()
    if not stripped or "\n" in stripped:
        raise ValueError(f"expected one line of text, found {stripped!r}.")
    for character in stripped:
        if not character.isprintable() and character not in allowed:
            name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
            raise ValueError(f"{stripped!r} holds the invisible character {name}. Remove it.")
    return stripped


def _constant(value: object, allowed: str = "") -> str:
    typed = _one_line(value, allowed)
    if "${{" in typed:
        raise ValueError(f"'{typed}' holds an expression, and this key takes plain text.")
    return typed


def _title(value: object) -> str:
    """Nothing is compared with a title, so it may hold no-break spaces and joined emoji."""
    return _constant(value, allowed="\xa0\u202f\u3000\u200c\u200d")


def one_of(*words: str) -> BeforeValidator:
    def choose(value: object) -> str:
        typed = line(value)
        for word in words:
            if normalized(word) == normalized(typed):
                return word
        hint = did_you_mean(typed, words)
        raise ValueError(f"'{typed}' is not one of {', '.join(words)}.{hint}")

    return BeforeValidator(choose)


def matching(pattern: str, expected: str) -> BeforeValidator:
    def check(value: object) -> str:
        typed = line(value)
        if not re.fullmatch(pattern, typed, re.ASCII):
            raise ValueError(f"'{typed}' is not {expected}.")
        return typed

    return BeforeValidator(check)


def _duration(value: object) -> float:
    typed = line(value).lower()
    if typed == "0":
        return 0
    if not re.fullmatch(f"(?:{_DURATION_PART})+", typed):
        raise ValueError(f"'{value}' is not a duration. Give its unit, as in 45s, 90m or 1h30m.")
    return sum(float(n) * _SECONDS_IN[unit] for n, unit in re.findall(_DURATION_PART, typed))


def toolkit_version(vendor: Vendor) -> object:
    """The type of a vendor's key: its toolkit's version or, where there is one build, `true`."""
    example = vendor.example_version

    def read(value: object) -> str:
        typed = line(value).lower()
        if not example:
            if typed not in ("true", "yes", "on"):
                cause = f"torch has one {vendor.toolkit_title} build, so this takes no '{value}'."
                raise ValueError(f"{cause} Write `{vendor.toolkit}: true`, or leave it out.")
            return ONLY_BUILD
        tag = re.fullmatch(rf"{vendor.wheel_prefix}([0-9]{{2}})([0-9])", typed)
        if tag and not vendor.wheel_tag_has_dots:
            return ".".join(tag.groups())
        prefix = f"(?:{vendor.toolkit}|{vendor.wheel_prefix})?[ -]?"
        if match := re.fullmatch(rf"{prefix}([0-9]+\.[0-9]+(?:\.[0-9]+)?)", typed):
            return match[1]
        examples = f"{example} or {vendor.wheel_tag(example)}"
        raise ValueError(f"'{value}' is not a {vendor.toolkit_title} version, such as {examples}.")

    schema = _VERSION if example else WithJsonSchema({"const": True})
    return Annotated[str, BeforeValidator(read), schema]


def _age(value: object) -> float:
    typed = line(value).lower()
    if match := re.fullmatch(r"([0-9]{1,5}) ?(d|days?|w|weeks?)", typed):
        return int(match[1]) * (7 if match[2].startswith("w") else 1)
    if typed != "never":
        raise ValueError(f"'{value}' is neither an age, such as 4d or 3w, nor 'never'.")
    return 1e6  # the model allows no infinity


def _python(value: object) -> str:
    typed = line(value).lower()
    match = re.fullmatch(r"(?:python|py)? ?(3\.([0-9]+)(?:\.[0-9]+)?t?)", typed)
    if not match:
        raise ValueError(f"'{value}' is not a Python version, such as 3.12 or 3.14t.")
    if int(match[2]) < 10:
        hint = " Did you mean '3.10'?" if match[1] == "3.1" else ""
        raise ValueError(f"a job needs Python 3.10 or later, not {match[1]}.{hint}")
    return match[1]


def _torch(value: object) -> str:
    typed = line(value).lower()
    if typed in _TORCH_WORDS:
        return typed
    version = r"[0-9]+\.[0-9]+(?:\.[0-9]+)?(?:(?:a|b|rc|\.dev|\.post)[0-9]+)?"
    if match := re.fullmatch(rf"v?({version})(\+.*)?", typed):
        if match[2]:
            raise ValueError(f"leave out '{match[2]}': the target's cuda or rocm picks the build.")
        return match[1]
    raise ValueError(
        f"'{value}' is neither an exact version nor one of {', '.join(_TORCH_WORDS)}."
        + did_you_mean(typed, _TORCH_WORDS)
    )


def _index(value: object) -> str:
    typed = line(value)
    if normalized(typed) == DEFAULT_INDEX:
        return DEFAULT_INDEX
    if not re.fullmatch(r"(https?|file)://\S+", typed):
        hint = did_you_mean(typed, [DEFAULT_INDEX])
        raise ValueError(f"'{typed}' is neither a URL nor '{DEFAULT_INDEX}'.{hint}")
    return typed


def _requirement(value: object) -> str:
    typed = line(value)
    if typed.startswith("-"):
        raise ValueError(f"'{typed}' is an option of pip, not a requirement.")
    return typed


def _named_requirement(value: object) -> str:
    typed = _requirement(value)
    try:
        name = requirements.Requirement(typed).name
    except requirements.InvalidRequirement:
        name = ""
    if not name or name.endswith((".whl", ".tar.gz", ".zip")):
        raise ValueError(
            f"'{typed}' is not a package's name, such as torchvision. "
            "Install files and folders in `setup`."
        )
    return typed


def _path_below_root(value: object) -> str:
    typed = line(value)
    if typed.startswith("/") or ".." in typed.split("/"):
        raise ValueError(f"'{typed}' leaves the project. Give a path below its root.")
    return typed


def _yaml(value: object) -> object:
    """Data for GitHub, as typed: only what reads back the same loses its quotes."""
    if isinstance(value, dict):
        return {key: _yaml(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_yaml(item) for item in value]
    if isinstance(value, Unquoted) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    if isinstance(value, Unquoted) and re.fullmatch(r"0|-?[1-9][0-9]{0,14}", value):
        return int(value)
    return None if value is None else text(value)


def _listed(value: object) -> object:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


class _ItemOrArray:
    """Tells editors that one value may stand where a list may."""

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        array = handler(schema)
        return {"anyOf": [array["items"], array]}


# To an editor, a bare 3.12 is a number.
_ANY_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean"]})
_VERSION = WithJsonSchema({"type": ["string", "number"]})

OneOrMany = Annotated[tuple[T, ...], BeforeValidator(_listed), _ItemOrArray()]
Text = Annotated[str, BeforeValidator(text), _ANY_SCALAR]
Line = Annotated[str, BeforeValidator(line), _ANY_SCALAR]
Constant = Annotated[str, BeforeValidator(_constant), _ANY_SCALAR]
Title = Annotated[str, BeforeValidator(_title), _ANY_SCALAR]
Name = Annotated[str, matching(r"\w[\w.-]*", "a name: use letters, digits, '.', '_' and '-'")]
VariableName = Annotated[
    str, matching(r"[A-Za-z_]\w*", "a variable's name: use letters, digits and '_'")
]
Duration = Annotated[
    float, BeforeValidator(_duration), WithJsonSchema({"type": "string", "examples": ["1h30m"]})
]
Days = Annotated[
    float, BeforeValidator(_age), WithJsonSchema({"type": "string", "examples": ["3w", "never"]})
]
PythonVersion = Annotated[str, BeforeValidator(_python), _VERSION]
TorchRequest = Annotated[
    str,
    BeforeValidator(_torch),
    WithJsonSchema({"type": ["string", "number"], "examples": list(_TORCH_WORDS)}),
]
Index = Annotated[str, BeforeValidator(_index)]
Requirement = Annotated[str, BeforeValidator(_requirement)]
NamedRequirement = Annotated[str, BeforeValidator(_named_requirement)]
ProjectPath = Annotated[str, BeforeValidator(_path_below_root)]
RawYaml = Annotated[Any, BeforeValidator(_yaml)]
