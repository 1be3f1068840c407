"""A need that turns on a computed matrix, a step's output or a caller that we cannot see."""

from __future__ import annotations

from collections.abc import Iterator

from cclmatrix.lint.finding import Finding, Rule
from cclmatrix.lint.shortfall import shortfalls
from cclmatrix.lint.subject import Subject
from cclmatrix.permissions.needs import Force


def _check(subject: Subject) -> Iterator[Finding]:
    for shortfall in shortfalls(subject):
        if shortfall.need.force is Force.POSSIBLE and shortfall.need.level == "write":
            yield shortfall.finding(RULE)


RULE = Rule(
    id="possible-need",
    severity="warning",
    summary="A job is not granted a scope that it needs for some values known only at run time",
    check=_check,
)
