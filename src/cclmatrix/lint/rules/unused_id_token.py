"""A grant of the OIDC token that nothing uses. It is named only where every step is known."""

from __future__ import annotations

from collections.abc import Iterator

from cclmatrix.gha.model import entries
from cclmatrix.gha.scopes import ID_TOKEN
from cclmatrix.lint.finding import Finding, Rule
from cclmatrix.lint.subject import Subject
from cclmatrix.permissions.needs import UNSEEN


def _check(subject: Subject) -> Iterator[Finding]:
    for block, name in subject.blocks():
        if ID_TOKEN not in entries(block.node) or not block.grants(ID_TOKEN, "write"):
            continue
        jobs = [job for job in subject.workflow.jobs.values() if job.block is block]
        needs = [subject.needs_in_any_run.get(job, UNSEEN) for job in jobs]
        used = any(need.scope == ID_TOKEN for each in needs for need in each.found)
        if jobs and all(each.complete for each in needs) and not used:
            who = f"nothing in job '{name}'" if name else "no job that inherits it"
            message = f"`id-token: write` is granted, but {who} uses it. Remove it."
            yield RULE.finding(block.place_of(ID_TOKEN), message, job=name)


RULE = Rule(
    id="unused-id-token",
    severity="warning",
    summary="`id-token: write` is granted and nothing uses it",
    check=_check,
)
