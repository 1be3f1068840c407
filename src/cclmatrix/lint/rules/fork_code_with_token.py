"""`pull_request_target` keeps the repository's powers, and a fork's code can take them."""

from __future__ import annotations

from collections.abc import Iterator

from cclmatrix.gha.model import Job
from cclmatrix.gha.scopes import ID_TOKEN
from cclmatrix.lint.finding import Finding, Rule
from cclmatrix.lint.subject import Subject
from cclmatrix.permissions.needs import FORK_CODE, Force


def _check(subject: Subject) -> Iterator[Finding]:
    for occasion, jobs in subject.needs.items():
        for job, needs in jobs.items() if occasion.fork else ():
            for need in sorted(needs.found, key=lambda need: -need.force):
                token = need.scope == FORK_CODE and _token_of(need.decided_by or job)
                if not token:
                    continue
                gated = need.force < Force.REQUIRED
                advice = (
                    "Make sure that what holds the job back approves this very commit."
                    if gated
                    else "Use `pull_request`, or take the grant away."
                )
                yield RULE.finding(
                    need.chain[0].place,
                    f"on `pull_request_target`, job '{job.name}' runs a fork's code with {token}. "
                    + advice,
                    job=job.name,
                    chain=need.chain,
                    fix="" if gated else "permissions:\n  contents: read",
                    severity="warning" if gated else "error",
                )
                break


def _token_of(job: Job) -> str:
    if job.block is None:
        return "the default token, which may write"
    writes = [scope for scope, level in job.block.levels.items() if level == "write"]
    if ID_TOKEN in writes:
        return "`id-token: write`, and so with any cloud role that trusts this repository"
    return f"a token that can write {', '.join(writes)}" if writes else ""


RULE = Rule(
    id="fork-code-with-token",
    severity="error",
    summary="`pull_request_target` runs a fork's code with a token",
    check=_check,
)
