"""The AWS trust policy that admits exactly the jobs that assume a role."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from cclmatrix.aws.subjects import Assumption

ISSUER = "token.actions.githubusercontent.com"

_ARN = re.compile(r"arn:([\w-]+):iam::(\d{12})?")
_UNCONFIRMED = "is not documented by GitHub: check it with `cclmatrix doctor --oidc`"
_NOTES_BY_EVENT = {
    "pull_request": "`pull_request` admits whoever can push a branch; prefer an environment",
    "pull_request_target": f"the `sub` of a `pull_request_target` run {_UNCONFIRMED}",
    "pull_request_review": f"the `sub` of a `pull_request_review` run {_UNCONFIRMED}",
    "merge_group": f"the `sub` of a `merge_group` run {_UNCONFIRMED}",
    "workflow_dispatch": "dispatch is admitted from the default branch, or refs named in `if`",
}


@dataclass(frozen=True, kw_only=True)
class Identity:
    """A repository as its tokens name it. An id that is not known admits nobody."""

    owner: str
    name: str
    owner_id: int | None = None
    repository_id: int | None = None

    @property
    def prefixes(self) -> tuple[str, str]:
        """By name, and by id for those created, renamed or transferred after 2026-07-15."""
        owner = f"{self.owner}@{self.owner_id or 'OWNER_ID'}"
        name = f"{self.name}@{self.repository_id or 'REPOSITORY_ID'}"
        return f"repo:{self.owner}/{self.name}", f"repo:{owner}/{name}"


@dataclass(frozen=True, kw_only=True)
class TrustPolicy:
    role: str
    assumptions: Sequence[Assumption]
    identity: Identity
    account: str | None = None  # for a role whose text does not show it

    @property
    def document(self) -> dict[str, object]:
        audiences = sorted({each.audience for each in self.assumptions})
        statements = list(map(self._statement, audiences))
        return {"Version": "2012-10-17", "Statement": statements}

    @property
    def notes(self) -> Iterator[str]:
        """What to check before applying it."""
        by_ref = (each for each in self.assumptions if not each.suffix.startswith("environment:"))
        events = {each.event for each in by_ref}
        yield from (note for event, note in _NOTES_BY_EVENT.items() if event in events)
        for each in self.assumptions:
            if each.suffix.startswith("environment:") and "*" in each.suffix:
                yield f"job '{each.job}' computes its environment: list the names in place of `*`"
        if not self._account:
            yield "replace ACCOUNT_ID, or give --account"
        if not (self.identity.owner_id and self.identity.repository_id):
            yield "replace OWNER_ID and REPOSITORY_ID, or give --online to look them up"

    @property
    def _account(self) -> str | None:
        arn = _ARN.match(self.role)
        return (arn[2] if arn else None) or self.account

    def _statement(self, audience: str) -> dict[str, object]:
        suffixes = {each.suffix for each in self.assumptions if each.audience == audience}
        widest = sorted(s for s in suffixes if not any(_admits(o, s) for o in suffixes - {s}))
        subjects = [f"{prefix}:{suffix}" for prefix in self.identity.prefixes for suffix in widest]
        condition: dict[str, dict[str, object]] = {"StringEquals": {f"{ISSUER}:aud": audience}}
        operator = "StringLike" if re.search(r"[*?]", "".join(widest)) else "StringEquals"
        condition.setdefault(operator, {})[f"{ISSUER}:sub"] = subjects
        arn = _ARN.match(self.role)
        account = f"arn:{arn[1] if arn else 'aws'}:iam::{self._account or 'ACCOUNT_ID'}"
        return {
            "Effect": "Allow",
            "Principal": {"Federated": f"{account}:oidc-provider/{ISSUER}"},
            "Action": "sts:AssumeRoleWithWebIdentity",
            "Condition": condition,
        }


def _admits(pattern: str, other: str) -> bool:
    """Only by its `*`: a `?` would match the other's `*`, which is wider."""
    return fnmatchcase(other, re.sub(r"[?\[]", r"[\g<0>]", pattern))
