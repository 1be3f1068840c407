"""Translate GitHub's path patterns into the regular expressions that bash matches."""

from __future__ import annotations

import re
from collections.abc import Iterable

_TOKEN = re.compile(r"(?<![^/])\*\*/|\*\*|\[[A-Za-z0-9-]+\]|\\.|.")
_WILDCARDS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*"}
_SPECIAL = frozenset(r".[\()*+?{|^$")


def filter_lines(patterns: Iterable[str]) -> str:
    """One `take REGEX` or `skip REGEX` line for each pattern. The last match decides."""
    return "".join(
        f"skip {_regex(glob[1:])}\n" if glob.startswith("!") else f"take {_regex(glob)}\n"
        for glob in patterns
    )


def _regex(glob: str) -> str:
    parts, can_repeat = [], False
    for token in _TOKEN.findall(glob):
        if token in _WILDCARDS:
            parts.append(_WILDCARDS[token])
            can_repeat = False
        elif token in ("?", "+") and can_repeat:  # as in a regex, unlike in a shell
            parts.append(token)
            can_repeat = False
        else:
            literal = token[-1] if token.startswith("\\") else token
            parts.append("\\" + literal if literal in _SPECIAL else literal)
            can_repeat = True
    return "^" + "".join(parts) + "$"
