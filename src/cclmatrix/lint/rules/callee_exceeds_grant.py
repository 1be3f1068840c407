"""A called workflow may keep or lower its caller's grant, never raise it."""

from __future__ import annotations

from collections.abc import Iterator

from cclmatrix.lint.finding import Finding, Rule
from cclmatrix.lint.shortfall import shortfalls
from cclmatrix.lint.subject import Subject


def _check(subject: Subject) -> Iterator[Finding]:
    for shortfall in shortfalls(subject):
        if not shortfall.need.declared:
            continue
        consequence = "GitHub refuses the whole file before any job starts."
        if not shortfall.job.block and not subject.settings.default_token:
            consequence += " (If the default token is read-write, set `default-token: write`.)"
        yield shortfall.finding(RULE, consequence)


RULE = Rule(
    id="callee-exceeds-grant",
    severity="error",
    summary="A called workflow asks for more than its caller grants",
    check=_check,
)
