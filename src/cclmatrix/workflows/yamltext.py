"""Write YAML that reads back as the same values, and that GitHub does not evaluate by accident."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence

_LONGEST_FLOW = 72
# Starts with a letter, '/', '$' or a dot-name, so that no YAML version reads it as a number.
_PLAIN = re.compile(r"(?:[A-Za-z_/$]|\.[a-z/]|--[a-z])(?:[^:#]|:(?=[^ ])|(?<! )#)*(?<! )")
_PLAIN_IN_FLOW = re.compile(r"[A-Za-z_][\w./*-]*", re.ASCII)
_NOT_TEXT = {"true", "false", "null", "yes", "no", "on", "off", "y", "n", ".inf", ".nan"}


class Verbatim(str):
    """Finished YAML."""


class Evaluated(str):
    """Text whose `${{ }}` GitHub is meant to evaluate. In any other text it is escaped."""


def as_text(text: str) -> Evaluated:
    """`text`, such that GitHub's evaluation gives it back unchanged."""
    return Evaluated(text if isinstance(text, Evaluated) else text.replace("${{", "${{ '${{' }}"))


def scalar(value: object, plain: re.Pattern[str] = _PLAIN) -> str:
    if isinstance(value, Verbatim):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return str(value).removesuffix(".0")
    # str() also makes an undefined template name raise.
    text = as_text(value if isinstance(value, str) else str(value))
    if text.isprintable() and plain.fullmatch(text) and text.lower() not in _NOT_TEXT:
        return text
    return quoted(text)


def quoted(text: str) -> str:
    if text.isprintable() and re.search(r'["\\]', text):
        return "'" + text.replace("'", "''") + "'"
    return '"' + "".join(map(_escaped, text)) + '"'


def after_key(value: object, indent: int) -> Verbatim:
    """What follows `key:`, with any further lines indented by `indent`."""
    margin = "\n" + " " * indent
    if value is None:
        return Verbatim()
    if isinstance(value, Mapping):
        pairs = (f"{scalar(key)}:{after_key(item, indent + 2)}" for key, item in value.items())
        return Verbatim("".join(margin + pair for pair in pairs) or " {}")
    if isinstance(value, list | tuple):
        flow = _flow_list(value)
        items = (f"{margin}-{after_dash(item, indent + 2)}" for item in value)
        return Verbatim(f" {flow}" if flow else "".join(items))
    if isinstance(value, str) and _fits_a_block(value):
        lines = as_text(value).removesuffix("\n").split("\n")
        body = "".join(margin + line if line else "\n" for line in lines)
        return Verbatim((" |" if value.endswith("\n") else " |-") + body)
    return Verbatim(f" {scalar(value)}")


def after_dash(value: object, indent: int) -> Verbatim:
    """What follows a list's `-`."""
    text = after_key(value, indent)
    return Verbatim(" " + text.lstrip()) if isinstance(value, Mapping) else text


def comment(text: str | None) -> Verbatim:
    """A comment for the end of a line."""
    if not text:
        return Verbatim()
    return Verbatim(" # " + "".join(char if char.isprintable() else " " for char in text))


def _flow_list(items: Sequence[object]) -> str | None:
    if not all(isinstance(item, str | int) for item in items):
        return None
    flow = "[" + ", ".join(scalar(item, _PLAIN_IN_FLOW) for item in items) + "]"
    return flow if len(flow) <= _LONGEST_FLOW else None


def _fits_a_block(text: str) -> bool:
    return (
        "\n" in text
        and not isinstance(text, Verbatim)
        and not text[0].isspace()
        and not text.endswith("\n\n")
        and all(line.isprintable() and line == line.rstrip() for line in text.split("\n"))
    )


def _escaped(char: str) -> str:
    if ord(char) > 0xFFFF and not char.isprintable():
        return f"\\U{ord(char):08x}"
    return json.dumps(char, ensure_ascii=not char.isprintable())[1:-1]
