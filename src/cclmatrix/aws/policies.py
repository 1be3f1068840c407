"""`trust-policy`: from a repository's workflows to a policy for each role that they assume."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, replace
from pathlib import Path

from cclmatrix.aws.identity import find_default_branch, find_identity
from cclmatrix.aws.subjects import Assumption, Subjects
from cclmatrix.aws.trust import TrustPolicy
from cclmatrix.errors import BadInput, did_you_mean
from cclmatrix.gha.callees import Callees
from cclmatrix.lint.files import read_workflows, root_of, workflows_in
from cclmatrix.lint.online import RemoteFiles
from cclmatrix.permissions.settings import read_settings
from cclmatrix.permissions.walk import Walker
from cclmatrix.remote.github import GitHub
from cclmatrix.report import console


def find_policies(
    *,
    role: str | None,
    repository: str | None,
    owner_id: int | None,
    repository_id: int | None,
    default_branch: str | None,
    account: str | None,
    online: bool,
) -> list[TrustPolicy]:
    if account and not re.fullmatch(r"[0-9]{12}", account):
        raise BadInput(f"--account takes 12 digits, not '{account}'.")
    root = root_of(Path.cwd())
    branch = default_branch or find_default_branch(root) or "main"
    by_role = _choose(_assumptions(root, branch, online), role)
    identity = find_identity(root, repository)
    if online:
        found = GitHub().repository(f"{identity.owner}/{identity.name}")
        identity = replace(identity, owner=found.owner.login, name=found.name)  # case matters
        identity = replace(identity, owner_id=found.owner.id, repository_id=found.id)
    identity = replace(
        identity,
        owner_id=owner_id or identity.owner_id,
        repository_id=repository_id or identity.repository_id,
    )
    return [
        TrustPolicy(role=name, assumptions=assumptions, identity=identity, account=account)
        for name, assumptions in by_role.items()
    ]


def print_policies(policies: list[TrustPolicy], *, as_json: bool) -> None:
    if as_json:
        roles = [
            {
                "role": policy.role,
                "uses": list(map(asdict, policy.assumptions)),
                "notes": list(policy.notes),
                "policy": policy.document,
            }
            for policy in policies
        ]
        console.say(console.json_text({"roles": roles}))
        return
    for policy in policies:
        jobs = sorted({f"{Path(each.workflow).name}: {each.job}" for each in policy.assumptions})
        console.note("\n  ".join([f"{policy.role} is assumed by", *jobs]))
        console.say(json.dumps(policy.document, indent=2))
        for note in dict.fromkeys(policy.notes):
            console.warn(note)


def _assumptions(root: Path, default_branch: str, online: bool) -> list[Assumption]:
    callees = Callees(root, RemoteFiles().fetch if online else None)
    workflows = read_workflows(callees, root, workflows_in(root))
    walker = Walker(read_settings(root).table, callees)
    assumptions = Subjects(walker, workflows, default_branch).assumptions()
    if callees.unreadable:  # a policy from some of the files would lock the others out
        raise callees.unreadable[0]
    return assumptions


def _choose(assumptions: list[Assumption], wanted: str | None) -> dict[str, list[Assumption]]:
    by_role: dict[str, list[Assumption]] = {}
    for assumption in assumptions:
        by_role.setdefault(assumption.role, []).append(assumption)
    if not by_role:
        raise BadInput(
            "no job in .github/workflows assumes an AWS role by OIDC. "
            "If the matrix has a runner with `aws`, run `cclmatrix generate` first."
        )
    names = {role: re.split(r"[/.]", role.removesuffix(" }}"))[-1] for role in by_role}
    chosen = {r: found for r, found in by_role.items() if wanted in (None, r, names[r])}
    if not chosen:
        hint = did_you_mean(wanted or "", names.values())
        raise BadInput(f"no job assumes '{wanted}'.{hint} The roles are: {', '.join(by_role)}")
    return chosen
