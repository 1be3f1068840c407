"""Rules about what a `permissions` block says."""

from __future__ import annotations

from collections.abc import Iterator

from cclmatrix.errors import did_you_mean
from cclmatrix.gha.model import entries, text
from cclmatrix.gha.scopes import ID_TOKEN, SCOPES, WHOLE_FORMS
from cclmatrix.lint.rule import LintedWorkflow, LintFinding, LintRule
from cclmatrix.permissions.needs import UNKNOWN_NEEDS
from cclmatrix.yamlfile import Mapping

_NO_EXPRESSIONS = " It takes no expression: rows that differ in their grants must be separate jobs."


def _invalid_level(linted: LintedWorkflow) -> Iterator[LintFinding]:
    """A `permissions` value that GitHub refuses."""
    for block, job in linted.blocks():
        whole = text(block.node)
        if not isinstance(block.node, Mapping) and whole not in WHOLE_FORMS:
            hint = _NO_EXPRESSIONS if "${{" in whole else did_you_mean(whole, WHOLE_FORMS)
            message = "`permissions` is read-all, write-all, {} or scopes with their levels."
            yield INVALID_LEVEL.finding(block.node.place, message + hint, job=job)
        for scope, node in entries(block.node).items():
            level, levels = text(node), SCOPES.get(scope)
            if levels is None or level in levels:
                continue
            hint = _NO_EXPRESSIONS if "${{" in level else did_you_mean(level, levels)
            message = f"'{scope}' has no level '{level}', only {', '.join(levels)}.{hint}"
            fix = f"{scope}: {levels[1]}" if len(levels) == 2 else ""
            yield INVALID_LEVEL.finding(node.place, message, job=job, fix=fix)


INVALID_LEVEL = LintRule(
    id="invalid-level",
    severity="error",
    summary="A scope is given a level that it does not have",
    check=_invalid_level,
)


def _unknown_scope(linted: LintedWorkflow) -> Iterator[LintFinding]:
    """A scope that we do not know. Only a warning, since GitHub keeps adding them."""
    for block, job in linted.blocks():
        for scope in entries(block.node):
            if scope not in SCOPES:
                message = f"unknown scope '{scope}'.{did_you_mean(scope, SCOPES)}"
                yield UNKNOWN_SCOPE.finding(block.place_of(scope), message, job=job)


UNKNOWN_SCOPE = LintRule(
    id="unknown-scope",
    severity="warning",
    summary="A `permissions` block names a scope that is not known",
    check=_unknown_scope,
)


def _unused_id_token(linted: LintedWorkflow) -> Iterator[LintFinding]:
    """A grant of the OIDC token that nothing uses. It is named only where every step is known."""
    for block, name in linted.blocks():
        if ID_TOKEN not in entries(block.node) or not block.grants(ID_TOKEN, "write"):
            continue
        jobs = [job for job in linted.workflow.jobs.values() if job.block is block]
        needs = [linted.needs_in_any_run.get(job, UNKNOWN_NEEDS) for job in jobs]
        used = any(need.scope == ID_TOKEN for each in needs for need in each.found)
        if jobs and all(each.complete for each in needs) and not used:
            who = f"nothing in job '{name}'" if name else "no job that inherits it"
            message = f"`id-token: write` is granted, but {who} uses it. Remove it."
            yield UNUSED_ID_TOKEN.finding(block.place_of(ID_TOKEN), message, job=name)


UNUSED_ID_TOKEN = LintRule(
    id="unused-id-token",
    severity="warning",
    summary="`id-token: write` is granted and nothing uses it",
    check=_unused_id_token,
)
