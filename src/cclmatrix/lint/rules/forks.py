"""Rules about pull requests from forks."""

from __future__ import annotations

from collections.abc import Iterator

from cclmatrix.gha.events import PULL_REQUEST_EVENTS
from cclmatrix.gha.model import GitHubJob, text
from cclmatrix.gha.scopes import ID_TOKEN
from cclmatrix.lint.rule import LintedWorkflow, LintFinding, LintRule
from cclmatrix.permissions.needs import FORK_CODE, Necessity


def _fork_code_with_token(linted: LintedWorkflow) -> Iterator[LintFinding]:
    """`pull_request_target` runs with the repository's token, which a fork's code can steal."""
    for kind, jobs in linted.needs.items():
        for job, needs in jobs.items() if kind.fork else ():
            for need in sorted(needs.found, key=lambda need: -need.necessity):
                token = need.scope == FORK_CODE and _token_of(need.decided_by or job)
                if not token:
                    continue
                gated = need.necessity < Necessity.REQUIRED
                advice = (
                    "Make sure that what holds the job back approves this very commit."
                    if gated
                    else "Use `pull_request`, or take the grant away."
                )
                yield FORK_CODE_WITH_TOKEN.finding(
                    need.chain[0].place,
                    f"on `pull_request_target`, job '{job.name}' runs a fork's code with {token}. "
                    + advice,
                    job=job.name,
                    chain=need.chain,
                    fix="" if gated else "permissions:\n  contents: read",
                    severity="warning" if gated else "error",
                )
                break


def _token_of(job: GitHubJob) -> str:
    if job.block is None:
        return "the default token, which may write"
    writes = [scope for scope, level in job.block.levels.items() if level == "write"]
    if ID_TOKEN in writes:
        return "`id-token: write`, and so with any cloud role that trusts this repository"
    return f"a token that can write {', '.join(writes)}" if writes else ""


FORK_CODE_WITH_TOKEN = LintRule(
    id="fork-code-with-token",
    severity="error",
    summary="`pull_request_target` runs a fork's code with a token",
    check=_fork_code_with_token,
)


def _unguarded_fork(linted: LintedWorkflow) -> Iterator[LintFinding]:
    """A fork's pull request gets no OIDC token, whatever the file grants."""
    for kind, jobs in linted.needs.items():
        if not kind.fork or kind.event not in PULL_REQUEST_EVENTS:
            continue
        for job, needs in jobs.items():
            tokens = [
                n for n in needs.found if n.obtains_token and n.necessity is Necessity.REQUIRED
            ]
            if tokens:
                yield UNGUARDED_FORK.finding(
                    tokens[0].chain[0].place,
                    f"job '{job.name}' needs an OIDC token, but runs for `{kind.event}` from "
                    "a fork too, which never gets one.",
                    job=job.name,
                    chain=tokens[0].chain,
                    fix=_guarded(job, kind.event),
                )


def _guarded(job: GitHubJob, event: str) -> str:
    guard = (
        f"github.event_name != '{event}' "
        "|| github.event.pull_request.head.repo.full_name == github.repository"
    )
    own = " ".join(text(job.node, "if").split()).removeprefix("${{").removesuffix("}}").strip()
    return f"if: >-\n  ({own})\n  && ({guard})" if own else f"if: {guard}"


UNGUARDED_FORK = LintRule(
    id="unguarded-fork",
    severity="warning",
    summary="A job that needs an OIDC token runs for pull requests from forks",
    check=_unguarded_fork,
)
