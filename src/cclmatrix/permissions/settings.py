"""A project's settings for the linter and for the permissions that the generator derives."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from cclmatrix.errors import BadFile, Place, Problem
from cclmatrix.gha.model import is_blank, is_empty, items, text
from cclmatrix.permissions.table import Table, built_in_table, known_keys, read_flag, read_table
from cclmatrix.yamlfile import Mapping, Node, parse_yaml, read_text

SETTINGS_FILES = (".github/cclmatrix-lint.yaml", ".github/cclmatrix-lint.yml")
_KEYS = ("ignore", "needs", "private", "default-token")


@dataclass(frozen=True, kw_only=True)
class Ignore:
    place: Place
    rule: str
    path: str = "*"  # patterns
    job: str = "*"


@dataclass(frozen=True, kw_only=True)
class Settings:
    table: Table = field(default_factory=built_in_table)
    ignore: tuple[Ignore, ...] = ()
    private: bool = False  # reading this repository takes a grant
    default_token: str | None = None  # the repository's setting, read or write, if it is known


def read_settings(root: Path) -> Settings:
    names = [name for name in SETTINGS_FILES if (root / name).exists()]
    if len(names) > 1:
        raise BadFile([Problem(Place(names[1]), f"{names[0]} exists too. Keep one of them.")])
    source = read_text(root / names[0], names[0]) if names else ""
    if is_blank(source):
        return Settings()
    problems: list[Problem] = []
    node = parse_yaml(source, names[0], problems)
    if not isinstance(node, Mapping):
        raise BadFile([Problem(node.place, f"expected the keys {', '.join(_KEYS)}.")])
    values = known_keys(node, _KEYS, problems)
    default = values.get("default-token")
    if default and text(default).lower() not in ("read", "write"):
        problems.append(Problem(default.place, "expected read or write."))
    added = read_table(values["needs"], problems) if "needs" in values else {}
    ignored = [item for item in items(values.get("ignore")) if not is_empty(item)]
    settings = Settings(
        table=built_in_table() | added,
        ignore=tuple(_read_ignore(item, problems) for item in ignored),
        private=read_flag(values.get("private"), problems),
        default_token=text(default).lower() or None,
    )
    if problems:
        raise BadFile(problems)
    return settings


def _read_ignore(node: Node, problems: list[Problem]) -> Ignore:
    values = {"rule": node}
    if isinstance(node, Mapping):
        values = known_keys(node, ("rule", "path", "job"), problems)
    for value in (values.get("rule", node), *values.values()):
        if not text(value):
            cause = "expected a rule's id, or `{rule: ID, path: PATTERN, job: PATTERN}`."
            problems.append(Problem(value.place, cause))
    return Ignore(
        place=values.get("rule", node).place,
        rule=text(values.get("rule")).lower().replace("_", "-"),
        path=text(values.get("path")) or "*",
        job=text(values.get("job")) or "*",
    )
