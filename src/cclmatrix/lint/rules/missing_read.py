"""Anyone may read a public repository, so a missing `read` fails only in a private one."""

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
        if need.level == "read" and not subject.settings.private:
            yield shortfall.finding(RULE, "This works only while the repository is public.")


RULE = Rule(
    id="missing-read",
    severity="warning",
    summary="A job reads the repository without the grant that a private one asks for",
    check=_check,
)
