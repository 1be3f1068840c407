"""A scope that we do not know. Only a warning, since GitHub keeps adding them."""

from __future__ import annotations

from collections.abc import Iterator

from cclmatrix.errors import did_you_mean
from cclmatrix.gha.model import entries
from cclmatrix.gha.scopes import SCOPES
from cclmatrix.lint.finding import Finding, Rule
from cclmatrix.lint.subject import Subject


def _check(subject: Subject) -> Iterator[Finding]:
    for block, job in subject.blocks():
        for scope in entries(block.node):
            if scope not in SCOPES:
                message = f"unknown scope '{scope}'.{did_you_mean(scope, SCOPES)}"
                yield RULE.finding(block.place_of(scope), message, job=job)


RULE = Rule(
    id="unknown-scope",
    severity="warning",
    summary="A `permissions` block names a scope that is not known",
    check=_check,
)
