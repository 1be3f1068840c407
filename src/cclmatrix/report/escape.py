"""Keep users' text text, in each format that we write."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|&~$#@!]")


def markdown_text(text: str) -> str:
    """Safe in a paragraph, a heading or a table cell."""
    return "<br>".join(_MARKDOWN_SYNTAX.sub(r"\\\g<0>", text).splitlines())


def markdown_code_block(text: str, language: str = "") -> str:
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = ("| " + " | ".join(map(markdown_text, row)) + " |" for row in [header, *rows])
    return "\n".join([head, "|" + " --- |" * len(header), *body])


def workflow_command(name: str, message: str = "", **properties: object) -> str:
    """A line such as `::error file=a.yml,line=3::cause` for GitHub's runner."""
    listed = ",".join(
        f"{key}={_command_data(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
        if value is not None
    )
    return f"::{name}{' ' if listed else ''}{listed}::{_command_data(message)}"


def _command_data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
