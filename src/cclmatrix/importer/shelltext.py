"""Enough of the shell's syntax to know how each place in a script is quoted."""

from __future__ import annotations

import re
from enum import Enum

_HEREDOC = re.compile(r"""<<-?[ \t]*(?:'([^'\n]+)'|"([^"\n]+)"|\\([\w.-]+)|([\w.-]+))""")


class Quoting(Enum):
    NONE = "none"
    COMMENT = "comment"
    SINGLE = "'"
    DOUBLE = '"'
    HEREDOC = "heredoc"  # variables are expanded
    LITERAL = "literal"  # a quoted here-document or $'...': nothing is expanded


def quoting_of(script: str) -> list[Quoting]:
    """One entry for each character. Inside `$(...)` the quoting starts anew."""
    result: list[Quoting] = []
    stack = [""]  # what is open: a quote, a bracket or a backtick
    heredocs: list[tuple[str, Quoting]] = []

    def take(length: int, quoting: Quoting) -> None:
        result.extend([quoting] * length)

    while (at := len(result)) < len(script):
        char, in_double = script[at], stack[-1] == '"'
        here = Quoting.DOUBLE if in_double else Quoting.NONE
        if char == "\\":
            take(2, Quoting.LITERAL)
        elif script.startswith("$(", at):
            stack.append("(")
            take(2, here)
        elif char in '"`':
            stack = stack[:-1] if stack[-1] == char else [*stack, char]
            take(1, Quoting.DOUBLE if char == '"' else here)
        elif in_double:
            take(1, here)
        elif match := re.compile(r"\$'(?:[^'\\]|\\.)*'?|'[^']*'?", re.DOTALL).match(script, at):
            take(len(match[0]), Quoting.SINGLE if char == "'" else Quoting.LITERAL)
        elif char == "#" and (not at or script[at - 1] in " \t\n;("):
            take(len(script[at:].partition("\n")[0]), Quoting.COMMENT)
        elif script.startswith("<<<", at):
            take(3, here)
        elif match := _HEREDOC.match(script, at):
            word = next(filter(None, match.groups()))
            if not word.isdigit():  # a shift, in arithmetic
                heredocs.append((word, Quoting.HEREDOC if match[4] else Quoting.LITERAL))
            take(len(match[0]), here)
        else:
            if char == "(":
                stack.append("(")
            elif char == ")" and stack[-1] == "(":
                stack.pop()
            take(1, here)
            while char == "\n" and heredocs:
                word, quoting = heredocs.pop(0)
                end = re.compile(rf"^\t*{re.escape(word)}$\n?|\Z", re.MULTILINE)
                body = end.search(script, len(result))
                assert body
                take(body.end() - len(result), quoting)
    return result[: len(script)]


def is_plain_in(quoting: Quoting, value: str, *, starts_command: bool) -> bool:
    """Whether `value` means the same pasted into the script as it does read from a variable."""
    if quoting is Quoting.NONE:
        is_assignment = starts_command and re.match(r"\s*(\w+=|(time|if|for|!) )", value)
        return not (is_assignment or re.search(r"""["'`$\\;&|<>(){}\n]|(^|[\s=:])[~#]""", value))
    special = {Quoting.SINGLE: "'", Quoting.DOUBLE: '"`$\\', Quoting.HEREDOC: "`$\\"}
    return not set(value) & set(special.get(quoting, "\n"))
