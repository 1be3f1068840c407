"""What actions and reusable workflows need, read from table.yaml and from a project's additions."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from cclmatrix.errors import BadFile, Problem, did_you_mean
from cclmatrix.expressions.syntax import UNREADABLE, Lookup, parse_condition, subtrees
from cclmatrix.gha.model import entries, is_empty, items, text
from cclmatrix.gha.scopes import SCOPES
from cclmatrix.yamlfile import Mapping, Node, read_yaml

_KEYS = ("permissions", "when", "why", "declared", "default-may-do", "optional", "aws-role")
_CONTEXTS = ("inputs", "env", "github")


@dataclass(frozen=True, kw_only=True)
class Clause:
    permissions: dict[str, str] = field(default_factory=dict)
    when: str = ""  # an expression
    why: str = ""  # follows the callee's name in a sentence
    declared: bool = False  # the callee asks for it in a block, whether it uses it or not
    default_may_do: bool = False  # its callers are known to lean on a read-write default token
    optional: bool = False  # the callee carries on without it
    aws_role: str = ""  # an expression

    @cached_property
    def words(self) -> str:
        """Holds the name of every input and context that the clause reads."""
        return f"{self.when} {self.aws_role}{' audience' * bool(self.aws_role)}".lower()


# By the name before the @, in lower case. A name with no clause is known to need nothing.
Table = dict[str, tuple[Clause, ...]]


@cache
def built_in_table() -> Table:
    problems: list[Problem] = []
    table = read_table(read_yaml(Path(__file__).with_name("table.yaml"), "table.yaml"), problems)
    if problems:
        raise BadFile(problems)
    return table


def table_name(uses: str) -> str:
    return uses.partition("@")[0].rstrip("/").lower()


def read_table(node: Node, problems: list[Problem]) -> Table:
    if not isinstance(node, Mapping) and not is_empty(node):
        problems.append(Problem(node.place, "expected names of actions, each with its needs."))
    return {
        table_name(name): tuple(
            _read_clause(clause, problems) for clause in items(clauses) if not is_empty(clause)
        )
        for name, clauses in entries(node).items()
    }


def known_keys(node: Mapping, known: Iterable[str], problems: list[Problem]) -> dict[str, Node]:
    """The mapping's values by our spelling of its keys. Any other key is a problem."""
    found = {}
    for key, value in node.values.items():
        ours = key.lower().replace("_", "-")
        if ours in known:
            found[ours] = value
        else:
            hint = did_you_mean(key, known) or f" The keys are {', '.join(known)}."
            problems.append(Problem(node.key_places[key], f"unknown key '{key}'.{hint}"))
    return found


def read_flag(node: Node | None, problems: list[Problem]) -> bool:
    if node and text(node).lower() not in ("true", "false"):
        problems.append(Problem(node.place, "expected true or false."))
    return text(node).lower() == "true"


def _read_clause(node: Node, problems: list[Problem]) -> Clause:
    example = "expected a need, such as `permissions: {id-token: write}`."
    if not isinstance(node, Mapping):
        problems.append(Problem(node.place, example))
        return Clause()
    values = known_keys(node, _KEYS, problems)
    permissions = values.get("permissions")
    if permissions and not isinstance(permissions, Mapping):
        problems.append(Problem(permissions.place, example))
    elif values and not permissions:
        problems.append(Problem(node.place, example))
    return Clause(
        permissions=_read_levels(permissions, problems) if isinstance(permissions, Mapping) else {},
        when=_read_expression(values.get("when"), problems),
        why=text(values.get("why")),
        declared=read_flag(values.get("declared"), problems),
        default_may_do=read_flag(values.get("default-may-do"), problems),
        optional=read_flag(values.get("optional"), problems),
        aws_role=text(values.get("aws-role")),
    )


def _read_levels(node: Mapping, problems: list[Problem]) -> dict[str, str]:
    levels = {}
    for scope, value in known_keys(node, SCOPES, problems).items():
        levels[scope] = text(value).lower()
        if levels[scope] not in SCOPES[scope][1:]:
            cause = f"'{scope}' can be needed at {' or '.join(SCOPES[scope][1:])}."
            problems.append(Problem(value.place, cause))
    return levels


def _read_expression(node: Node | None, problems: list[Problem]) -> str:
    if node is None:
        return ""
    for tree in (tree for part in parse_condition(text(node)) for tree in subtrees(part)):
        if tree == UNREADABLE:
            problems.append(Problem(node.place, "expected an expression, such as `inputs.role`."))
        elif isinstance(tree, Lookup) and isinstance(tree.base, str) and tree.base not in _CONTEXTS:
            hint = did_you_mean(tree.base, _CONTEXTS)
            cause = f"`when` sees {', '.join(_CONTEXTS)}, not '{tree.base}'.{hint}"
            problems.append(Problem(node.place, cause))
    return text(node)
