"""The table of what actions and workflows need, and a project's settings, which can extend it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field, model_validator

from cclmatrix import yamlfile
from cclmatrix.errors import BadFile, Place, Problem, did_you_mean
from cclmatrix.expressions.syntax import UNREADABLE, Lookup, parse_condition, subtrees
from cclmatrix.gha.model import is_blank
from cclmatrix.gha.scopes import SCOPES
from cclmatrix.matrix.section import Section
from cclmatrix.matrix.values import Line, OneOrMany, Text, normalized, one_of

SETTINGS_FILES = (".github/cclmatrix-lint.yaml", ".github/cclmatrix-lint.yml")
_CONTEXTS = ("inputs", "env", "github")


def table_name(uses: str) -> str:
    return uses.partition("@")[0].rstrip("/").lower()


def _check_levels(levels: dict[str, str]) -> dict[str, str]:
    for scope, level in levels.items():
        if level not in SCOPES[scope][1:]:
            raise ValueError(f"'{scope}' can be needed at {' or '.join(SCOPES[scope][1:])}.")
    return levels


def _check_condition(condition: str) -> str:
    for tree in (tree for part in parse_condition(condition) for tree in subtrees(part)):
        if tree == UNREADABLE:
            raise ValueError("expected an expression, such as `inputs.role`.")
        if isinstance(tree, Lookup) and isinstance(tree.base, str) and tree.base not in _CONTEXTS:
            hint = did_you_mean(tree.base, _CONTEXTS)
            raise ValueError(f"it can read {', '.join(_CONTEXTS)}, not '{tree.base}'.{hint}")
    return condition


_Expression = Annotated[Text, AfterValidator(_check_condition)]
_Word = Annotated[Line, AfterValidator(normalized)]
_Levels = Annotated[dict[Annotated[str, one_of(*SCOPES)], _Word], AfterValidator(_check_levels)]


class Clause(Section):
    """One need of an action or a reusable workflow."""

    stand_ins: ClassVar[Mapping[str, object]] = {"permissions": {}}

    permissions: _Levels = Field(default={})
    when: _Expression = ""
    why: Text | None = None  # follows the callee's name in a sentence
    declared: bool = False  # the callee asks for it in a block, whether it uses it or not
    default_may_do: bool = False  # its callers are known to rely on a read-write default token
    optional: bool = False  # the callee continues without it
    aws_role: Text = ""  # an expression
    token: _Expression = ""  # the one that it uses. Only the job's own needs a grant
    any_of: bool = False  # one of `permissions` is enough
    signs_in: Line | None = None  # the service for which it saves `token`
    uses_login: Line | None = None  # the service whose saved token it uses

    @cached_property
    def words(self) -> str:
        """Holds the name of every input and context that the clause reads."""
        audience = "audience" if self.aws_role else ""
        return " ".join([self.when, self.token, self.aws_role, audience]).lower()

    @model_validator(mode="after")
    def _has_permissions(self) -> Clause:
        if self.model_fields_set and not self.model_fields_set & {"permissions", "signs_in"}:
            raise ValueError("expected a need, such as `permissions: {id-token: write}`.")
        return self


# By the name before the @, in lower case. A name with no clause is known to need nothing.
Table = dict[str, tuple[Clause, ...]]


class Ignore(Section):
    rule: _Word
    path: Line = "*"  # patterns
    job: Line = "*"

    @classmethod
    def from_shorthand(cls, value: object) -> dict[str, object]:
        return {"rule": value}


class LintSettings(Section):
    ignore: OneOrMany[Ignore | None] = ()
    needs: dict[str, OneOrMany[Clause | None]] = Field(default={})
    private: bool = False  # reading this repository takes a grant
    default_token: Annotated[str, one_of("read", "write")] | None = None

    @cached_property
    def table(self) -> Table:
        return {
            table_name(name): tuple(filter(None, clauses))
            for name, clauses in (_built_in_settings().needs | self.needs).items()
        }


def read_settings(root: Path) -> LintSettings:
    names = [name for name in SETTINGS_FILES if (root / name).exists()]
    if len(names) > 1:
        raise BadFile([Problem(Place(names[1]), f"{names[0]} exists too. Keep one of them.")])
    source = yamlfile.read_text(root / names[0], names[0]) if names else ""
    if is_blank(source):
        return LintSettings()
    problems: list[Problem] = []
    return _validated(yamlfile.parse_yaml(source, names[0], problems), problems)


@cache
def _built_in_settings() -> LintSettings:
    table = yamlfile.read_yaml(Path(__file__).with_name("table.yaml"), "table.yaml")
    return _validated(
        yamlfile.Mapping(table.place, False, {"needs": table}, {"needs": table.place}), []
    )


def _validated(node: yamlfile.Node, problems: list[Problem]) -> LintSettings:
    settings = LintSettings.read(node, problems)
    if problems or settings is None:
        raise BadFile(problems)
    return settings
