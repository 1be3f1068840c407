"""The scopes of a job's token, and what a `permissions` block grants."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from cclmatrix import yamlfile
from cclmatrix.errors import Place

ID_TOKEN = "id-token"
LEVELS = ("none", "read", "write")  # from the lowest

_ORDINARY_SCOPES = (
    "actions artifact-metadata attestations checks code-quality contents deployments discussions "
    "drives issues packages pages pull-requests repository-projects security-events statuses"
)
SCOPES: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(_ORDINARY_SCOPES.split(), LEVELS),
    ID_TOKEN: ("none", "write"),
    "copilot-requests": ("none", "write"),
    "models": ("none", "read"),
    "vulnerability-alerts": ("none", "read"),
}
WHOLE_FORMS: Mapping[str, Mapping[str, str]] = {
    "read-all": {scope: "read" for scope, levels in SCOPES.items() if "read" in levels},
    "write-all": {scope: levels[-1] for scope, levels in SCOPES.items()},
}
# `read-all` has these too, but other linters and Enterprise Server refuse them by name.
TOO_NEW_TO_SPELL_OUT = ("code-quality", "copilot-requests", "drives", "vulnerability-alerts")
# What a job with no block gets, by the repository's setting. Neither has an OIDC token.
DEFAULT_TOKENS: Mapping[str, Mapping[str, str]] = {
    "read": {"contents": "read", "packages": "read"},
    "write": {s: level for s, level in WHOLE_FORMS["write-all"].items() if s != ID_TOKEN},
}


def covers(granted: str, needed: str) -> bool:
    return LEVELS.index(granted) >= LEVELS.index(needed)


@dataclass(frozen=True, kw_only=True, eq=False)
class Block:
    """A `permissions` key and its value. A scope that it does not name gets `none`."""

    place: Place
    node: yamlfile.Node
    levels: Mapping[str, str]

    def grants(self, scope: str, level: str) -> bool:
        return covers(self.levels.get(scope, "none"), level)

    def place_of(self, scope: str) -> Place:
        named = self.node.key_places if isinstance(self.node, yamlfile.Mapping) else {}
        return named.get(scope, self.place)


def read_block(owner: yamlfile.Mapping) -> Block | None:
    """The block of a workflow or a job, less the entries that GitHub would refuse."""
    node = owner.values.get("permissions")
    levels: Mapping[str, str] = {}
    if node is None:
        return None
    if isinstance(node, yamlfile.Scalar):
        levels = WHOLE_FORMS.get(node.text, {})
    elif isinstance(node, yamlfile.Mapping):
        levels = {
            scope: level.text
            for scope, level in node.values.items()
            if isinstance(level, yamlfile.Scalar) and level.text in SCOPES.get(scope, ())
        }
    return Block(place=owner.key_places["permissions"], node=node, levels=levels)
