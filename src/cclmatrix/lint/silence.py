"""Silence a rule by a comment in the workflow, or by the project's settings."""

from __future__ import annotations

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from cclmatrix.errors import Place
from cclmatrix.lint.files import split_lines
from cclmatrix.lint.rule import LintFinding
from cclmatrix.permissions.settings import Ignore

_COMMENT = re.compile(r"(?<!\S)#.*?\bcclmatrix: *ignore(-file)?\[([^\]]*)\]", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class IgnoreComment:
    place: Place
    rule: str
    line: int | None  # the line that it is about; None is the whole file


def read_comments(name: str, text: str) -> list[IgnoreComment]:
    """A comment on a line of its own is about the next line that holds anything else."""
    if not re.search(r"cclmatrix: *ignore", text, re.IGNORECASE):
        return []
    comments: list[IgnoreComment] = []
    following = 0
    for number, line in reversed(list(enumerate(split_lines(text), 1))):
        if line.strip()[:1] not in ("", "#"):
            following = number
        if match := _COMMENT.search(line[-1000:]):
            comments += (
                IgnoreComment(
                    place=Place(name, number, match.start() + 1),
                    rule=rule.lower().replace("_", "-"),
                    line=None if match[1] else following,
                )
                for rule in match[2].replace(",", " ").split()
            )
    return comments


def silenced_by_comment(
    finding: LintFinding, comments: list[IgnoreComment], lines: set[int]
) -> bool:
    return any(c.rule == finding.rule and (c.line is None or c.line in lines) for c in comments)


def silenced_by_setting(finding: LintFinding, ignore: tuple[Ignore | None, ...]) -> bool:
    paths = (finding.place.path, finding.place.path.rpartition("/")[2])
    return any(
        entry.rule == finding.rule
        and any(fnmatchcase(path, entry.path) for path in paths)
        and fnmatchcase(finding.job or "", entry.job)
        for entry in filter(None, ignore)
    )
