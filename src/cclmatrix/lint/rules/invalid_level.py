"""A `permissions` value that GitHub refuses."""

from __future__ import annotations

from collections.abc import Iterator

from cclmatrix.errors import did_you_mean
from cclmatrix.gha.model import entries, text
from cclmatrix.gha.scopes import SCOPES, WHOLE_FORMS
from cclmatrix.lint.finding import Finding, Rule
from cclmatrix.lint.subject import Subject
from cclmatrix.yamlfile import Mapping

_NO_EXPRESSIONS = " It takes no expression: rows that differ in their grants must be separate jobs."


def _check(subject: Subject) -> Iterator[Finding]:
    for block, job in subject.blocks():
        whole = text(block.node)
        if not isinstance(block.node, Mapping) and whole not in WHOLE_FORMS:
            hint = _NO_EXPRESSIONS if "${{" in whole else did_you_mean(whole, WHOLE_FORMS)
            message = "`permissions` is read-all, write-all, {} or scopes with their levels."
            yield RULE.finding(block.node.place, message + hint, job=job)
        for scope, node in entries(block.node).items():
            level, levels = text(node), SCOPES.get(scope)
            if levels is None or level in levels:
                continue
            hint = _NO_EXPRESSIONS if "${{" in level else did_you_mean(level, levels)
            message = f"'{scope}' has no level '{level}', only {', '.join(levels)}.{hint}"
            fix = f"{scope}: {levels[1]}" if len(levels) == 2 else ""
            yield RULE.finding(node.place, message, job=job, fix=fix)


RULE = Rule(
    id="invalid-level",
    severity="error",
    summary="A scope is given a level that it does not have",
    check=_check,
)
