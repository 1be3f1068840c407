"""`pull_request_target` keeps the repository's powers, and a fork's code can take them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from cclmatrix.lint.finding import Finding, Rule
from cclmatrix.lint.subject import Subject
from cclmatrix.permissions.model import Job, Workflow, scalars, text
from cclmatrix.permissions.needs import FORK_CODE, Force
from cclmatrix.permissions.scopes import ID_TOKEN

_APPROVAL = re.compile(r"label|author_association|collaborator|permission|approv|member", re.I)


def _check(subject: Subject) -> Iterator[Finding]:
    for occasion, jobs in subject.needs.items():
        for job, needs in jobs.items() if occasion.fork else ():
            for need in sorted(needs.found, key=lambda need: -need.force):
                token = need.scope == FORK_CODE and _token_of(need.decided_by or job)
                if not token:
                    continue
                gated = need.force < Force.REQUIRED or _waits_for_approval(job, subject.workflow)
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


def _waits_for_approval(job: Job, workflow: Workflow) -> bool:
    names = {job.name.lower()}
    upstream = []
    for each in reversed(workflow.in_order_of_need):
        if each.name.lower() in names:
            upstream.append(each)
            names.update(each.needs)
    # The job's first step may check who asks, and so may anything that the job waits for.
    conditions = [text(each.node, "if") for each in upstream]
    conditions += (f"{step.uses} {text(step.node, 'if')}" for step in job.steps[:1])
    conditions += (scalar.text for each in upstream[1:] for scalar in scalars(each.node))
    types = [scalar.text for scalar in scalars(workflow.events["pull_request_target"])]
    return (
        any("environment" in each.node.values for each in upstream)
        or any(map(_APPROVAL.search, conditions))
        or ("labeled" in types and not {"opened", "synchronize"} & set(types))
    )


RULE = Rule(
    id="fork-code-with-token",
    severity="error",
    summary="`pull_request_target` runs a fork's code with a token",
    check=_check,
)
