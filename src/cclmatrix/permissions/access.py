"""The least that a job must be granted: how the generator derives `permissions`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from cclmatrix.gha.callees import Callees
from cclmatrix.gha.events import from_a_fork
from cclmatrix.gha.model import read_job
from cclmatrix.gha.scopes import ID_TOKEN, covers
from cclmatrix.permissions import images
from cclmatrix.permissions.needs import Force
from cclmatrix.permissions.settings import read_settings
from cclmatrix.permissions.walk import Walker
from cclmatrix.yamlfile import Mapping


@dataclass(frozen=True, kw_only=True)
class JobAccess:
    permissions: dict[str, str]  # each scope with its level
    reasons: dict[str, str]  # each scope with what needs it
    obtains_token: bool  # for a fork's pull request it would ask for an OIDC token, and fail
    pulls_with_a_secret: bool

    @property
    def withheld_from_forks(self) -> list[str]:
        """What the job cannot do without, and a fork's pull request does not get."""
        needed = {"OIDC token": self.obtains_token, "registry password": self.pulls_with_a_secret}
        return list(filter(needed.get, needed))


class Deriver:
    def __init__(self, root: Path) -> None:
        self._walker = Walker(read_settings(root).table, Callees(root))
        self._fork = from_a_fork("pull_request")

    def access(self, node: Mapping) -> JobAccess:
        """For one job of a workflow. What it may need is granted too."""
        job = read_job("", node.place, node, None)
        found = self._walker.job_needs(job, {}).found
        permissions: dict[str, str] = {}
        reasons = {}
        for need in sorted(found, key=lambda need: need.scope):
            if not covers(permissions.get(need.scope, "none"), need.level):
                permissions[need.scope] = need.level
                reasons[need.scope] = need.chain[-1].text.rpartition("/.github/workflows/")[2]
        # Lint says nothing of this one: a public image does without, and no file tells which it is.
        if "packages" not in permissions and images.pulls_with_own_token(node):
            permissions["packages"] = "read"
            reasons["packages"] = f"the image on {images.GITHUB_REGISTRY} may be private"
        for_a_fork = self._walker.job_needs(job, self._fork).found if ID_TOKEN in reasons else ()
        obtains = any(need.obtains_token and need.force is Force.REQUIRED for need in for_a_fork)
        return JobAccess(
            permissions=permissions,
            reasons=reasons,
            obtains_token=obtains,
            pulls_with_a_secret=images.pulls_with_a_secret(node),
        )
