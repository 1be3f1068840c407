"""A fork's pull request gets no OIDC token, whatever the file grants."""

from __future__ import annotations

from collections.abc import Iterator

from cclmatrix.gha.events import PULL_REQUEST_EVENTS
from cclmatrix.gha.model import Job, text
from cclmatrix.lint.finding import Finding, Rule
from cclmatrix.lint.subject import Subject
from cclmatrix.permissions.needs import Force


def _check(subject: Subject) -> Iterator[Finding]:
    for occasion, jobs in subject.needs.items():
        if not occasion.fork or occasion.event not in PULL_REQUEST_EVENTS:
            continue
        for job, needs in jobs.items():
            tokens = [n for n in needs.found if n.obtains_token and n.force is Force.REQUIRED]
            if tokens:
                yield RULE.finding(
                    tokens[0].chain[0].place,
                    f"job '{job.name}' needs an OIDC token, but runs for `{occasion.event}` from "
                    "a fork too, which never gets one.",
                    job=job.name,
                    chain=tokens[0].chain,
                    fix=_guarded(job, occasion.event),
                )


def _guarded(job: Job, event: str) -> str:
    guard = (
        f"github.event_name != '{event}' "
        "|| github.event.pull_request.head.repo.full_name == github.repository"
    )
    own = " ".join(text(job.node, "if").split()).removeprefix("${{").removesuffix("}}").strip()
    return f"if: >-\n  ({own})\n  && ({guard})" if own else f"if: {guard}"


RULE = Rule(
    id="unguarded-fork",
    severity="warning",
    summary="A job that needs an OIDC token runs for pull requests from forks",
    check=_check,
)
