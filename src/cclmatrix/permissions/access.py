"""The least that a job must be granted: how the generator derives `permissions`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cclmatrix import yamlfile
from cclmatrix.errors import Place
from cclmatrix.permissions.callees import Callees
from cclmatrix.permissions.model import read_job
from cclmatrix.permissions.needs import Force
from cclmatrix.permissions.scopes import covers
from cclmatrix.permissions.settings import read_settings
from cclmatrix.permissions.walk import Walker

_NOWHERE = Place("")


@dataclass(frozen=True, kw_only=True)
class JobAccess:
    permissions: dict[str, str]  # each scope with its level
    reasons: dict[str, str]  # each scope with what needs it
    obtains_token: bool  # it fails without an OIDC token, which a fork's pull request never gets


class Deriver:
    def __init__(self, root: Path) -> None:
        self._walker = Walker(read_settings(root).table, Callees(root))

    def access(self, job: Mapping[str, object]) -> JobAccess:
        """For one job of a workflow, as plain data. What it may need is granted too."""
        node = _as_node({key: value for key, value in job.items() if key != "permissions"})
        assert isinstance(node, yamlfile.Mapping)
        found = self._walker.job_needs(read_job("", _NOWHERE, node, None), {}).found
        permissions: dict[str, str] = {}
        reasons = {}
        for need in sorted(found, key=lambda need: need.scope):
            if not covers(permissions.get(need.scope, "none"), need.level):
                permissions[need.scope] = need.level
                reasons[need.scope] = need.chain[-1].text.rpartition("/.github/workflows/")[2]
        obtains = any(need.obtains_token and need.force is Force.REQUIRED for need in found)
        return JobAccess(permissions=permissions, reasons=reasons, obtains_token=obtains)


def _as_node(data: object) -> yamlfile.Node:
    if isinstance(data, str):
        return yamlfile.Scalar(_NOWHERE, data)
    if isinstance(data, Mapping):
        values = {str(key): _as_node(value) for key, value in data.items()}
        return yamlfile.Mapping(_NOWHERE, False, values, dict.fromkeys(values, _NOWHERE))
    if isinstance(data, list | tuple):
        return yamlfile.Sequence(_NOWHERE, False, [_as_node(item) for item in data])
    return yamlfile.Scalar(_NOWHERE, "" if data is None else str(data))
