"""The least that a job must be granted: how the generator derives `permissions`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from cclmatrix.gha.callees import Callees, Unsaved
from cclmatrix.gha.events import from_a_fork
from cclmatrix.gha.model import child, image_of, read_job, text
from cclmatrix.gha.scopes import ID_TOKEN, covers
from cclmatrix.permissions.credentials import GITHUB_REGISTRY
from cclmatrix.permissions.needs import Necessity
from cclmatrix.permissions.settings import read_settings
from cclmatrix.permissions.walk import Walker
from cclmatrix.yamlfile import Mapping, Node

_STORED_SECRET = re.compile(r"\$\{\{.*\bsecrets\.(?!GITHUB_TOKEN\b)", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class JobAccess:
    permissions: dict[str, str]  # each scope with its level
    reasons: dict[str, str]  # each scope with what needs it
    obtains_token: bool  # for a fork's pull request it would ask for an OIDC token, and fail
    pulls_with_a_secret: bool
    is_complete: bool = True  # we know what each of its actions and callees needs

    @property
    def withheld_from_forks(self) -> list[str]:
        """What the job needs, and a fork's pull request does not get."""
        needed = {"OIDC token": self.obtains_token, "registry password": self.pulls_with_a_secret}
        return list(filter(needed.get, needed))


class Deriver:
    def __init__(self, root: Path, unsaved: Unsaved | None = None) -> None:
        self._walker = Walker(read_settings(root).table, Callees(root, unsaved=unsaved))
        self._fork = from_a_fork("pull_request")

    def access(self, node: Mapping) -> JobAccess:
        """For one job of a workflow. What it may need is granted too."""
        job = read_job("", node.place, node, None)
        needs = self._walker.job_needs(job, {})
        permissions: dict[str, str] = {}
        reasons = {}
        for need in sorted(needs.found, key=lambda need: need.scope):
            if not covers(permissions.get(need.scope, "none"), need.level):
                permissions[need.scope] = need.level
                reasons[need.scope] = need.chain[-1].text.rpartition("/.github/workflows/")[2]
        # Lint does not ask for this: a public image needs no grant, and no file says which it is.
        if "packages" not in permissions and _pulls_with_own_token(node):
            permissions["packages"] = "read"
            reasons["packages"] = f"the image on {GITHUB_REGISTRY} may be private"
        for_a_fork = self._walker.job_needs(job, self._fork).found if ID_TOKEN in reasons else ()
        obtains = any(
            need.obtains_token and need.necessity is Necessity.REQUIRED for need in for_a_fork
        )
        return JobAccess(
            permissions=permissions,
            reasons=reasons,
            obtains_token=obtains,
            pulls_with_a_secret=_pulls_with_a_secret(node),
            is_complete=needs.complete,
        )


def _pulls_with_own_token(job: Mapping) -> bool:
    """The runner signs in to GitHub's registry with the job's token, unless it is given another."""
    return any(
        text(image_of(container)).lower().startswith(f"{GITHUB_REGISTRY}/")
        and not _has_secret(container)
        for container in _containers(job)
    )


def _pulls_with_a_secret(job: Mapping) -> bool:
    """A fork's pull request gets no secrets, and with an empty password the job cannot start."""
    return any(map(_has_secret, _containers(job)))


def _containers(job: Mapping) -> list[Node | None]:
    services = child(job, "services")
    others = services.values.values() if isinstance(services, Mapping) else ()
    return [child(job, "container"), *others]


def _has_secret(container: Node | None) -> bool:
    return bool(_STORED_SECRET.match(text(container, "credentials", "password")))
