"""A step or a callee fails at run time for want of a scope."""

from __future__ import annotations

from collections.abc import Iterator

from cclmatrix.lint.finding import Finding, Rule
from cclmatrix.lint.shortfall import shortfalls
from cclmatrix.lint.subject import Subject
from cclmatrix.permissions.needs import Force


def _check(subject: Subject) -> Iterator[Finding]:
    for shortfall in shortfalls(subject):
        need = shortfall.need
        if need.declared or need.force is Force.POSSIBLE:
            continue
        if need.level == "write" or subject.settings.private:
            yield shortfall.finding(RULE)


RULE = Rule(
    id="missing-permission",
    severity="error",
    summary="A job is not granted a scope that it needs",
    check=_check,
)
