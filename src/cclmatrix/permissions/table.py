"""Look up what one `uses` needs in the table, given its inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from cclmatrix.errors import Place
from cclmatrix.expressions.evaluate import Context, holds, interpolate, value_of
from cclmatrix.expressions.values import (
    Partial,
    Uncertainty,
    Unknown,
    Value,
    WithheldSecret,
    as_text,
    for_each_option,
    member,
    uncertainty_of,
)
from cclmatrix.gha.model import entries, text
from cclmatrix.gha.scopes import ID_TOKEN
from cclmatrix.permissions.credentials import is_job_token, login
from cclmatrix.permissions.needs import Hop, Necessity, Need, Needs, RoleUse, necessity_of
from cclmatrix.permissions.settings import Clause, Table, table_name
from cclmatrix.yamlfile import Mapping


@dataclass(frozen=True, kw_only=True)
class _Match:
    """A clause whose condition may hold."""

    clause: Clause
    applies: Value
    has_job_token: Value
    aws: RoleUse | None


@dataclass(frozen=True, kw_only=True)
class Uses:
    """A `uses`, of a step or of a job, with its `with` evaluated."""

    uses: str
    place: Place
    node: Mapping
    inputs: dict[str, Value]

    @property
    def hop(self) -> Hop:
        return Hop(place=self.place, text=f"uses {self.uses}{self.resolved(self.inputs)}")

    def resolved(self, names: Iterable[str]) -> str:
        """Those of the inputs that came from a matrix or a caller, for a message."""
        written = {name.lower(): text(node) for name, node in entries(self.node, "with").items()}
        values = ((name, as_text(self.inputs[name])) for name in names if "${{" in written[name])
        shown = [
            f"{name}: {value}"
            for name, value in values
            if isinstance(value, str) and 0 < len(value) <= 60 and "\n" not in value
        ]
        return f" ({', '.join(shown[:4])})" if shown else ""


def read_uses(node: Mapping, context: Context) -> Uses:
    inputs = {
        name.lower(): text(value)  # a script is long, and no condition depends on its expressions
        if name == "script" and "\n" in text(value)
        else for_each_option(_as_a_callee_sees, value_of(value, context))
        for name, value in entries(node, "with").items()
    }
    uses = text(node, "uses").strip()
    return Uses(uses=uses, place=node.key_places["uses"], node=node, inputs=inputs)


def _as_a_callee_sees(value: Value) -> Value:
    # A job's own condition holds in some run. A callee's may never hold for this caller.
    if isinstance(value, Unknown) and value.uncertainty < Uncertainty.HIDDEN:
        return Unknown(Uncertainty.HIDDEN, value.name, value.prefix, value.truth)
    return value


class TableLookup:
    def __init__(self, table: Table) -> None:
        self._table = table
        # Hundreds of jobs use one action alike, and differ only in inputs that no clause reads.
        self._matches: dict[tuple[str, str], list[_Match]] = {}

    def clauses(self, uses: str) -> Sequence[Clause] | None:
        return self._table.get(table_name(uses))

    def needs(self, call: Uses, context: Context, *, shared: bool) -> Needs | None:
        """None where the table does not know the callee."""
        clauses = self.clauses(call.uses)
        if clauses is None:
            return None
        asked = " ".join(clause.words for clause in clauses)
        seen = {
            "inputs": as_given({k: v for k, v in call.inputs.items() if k in asked}),
            "env": as_given(context.get("env")) if "env" in asked else None,
        }
        if "github" in asked.replace("github.token", ""):
            seen["github"] = _with_action_ref(context.get("github"), call)
        key = (call.uses, repr(seen))
        if key not in self._matches:
            self._matches[key] = list(_matches(clauses, seen))
        found = (_needs(match, call, shared) for match in self._matches[key])
        return Needs(tuple(need for needs in found for need in needs))


def _with_action_ref(github: Value, call: Uses) -> Value:
    known: dict[str, Value] = {"action_ref": call.uses.partition("@")[2]}
    if isinstance(github, Partial):
        return Partial(github.rest, github | known)
    rest = github if isinstance(github, Unknown) else Unknown(Uncertainty.STATE, "github")
    return github | known if isinstance(github, dict) else Partial(rest, known)


def _matches(clauses: Sequence[Clause], context: Context) -> Iterator[_Match]:
    for clause in clauses:
        if (applies := holds(clause.when, context)) is False:
            continue
        role, audience = (
            interpolate(clause.aws_role, context),
            member(context["inputs"], "audience"),
        )
        token = interpolate(f"${{{{ {clause.token} }}}}", context) if clause.token else None
        yield _Match(
            clause=clause,
            applies=applies,
            has_job_token=is_job_token(token) if clause.token else True,
            aws=RoleUse(role=role, audience=audience) if clause.aws_role else None,
        )


def _needs(match: _Match, call: Uses, shared: bool) -> Iterator[Need]:
    clause = match.clause
    necessity = necessity_of(match.applies, shared=shared)
    if clause.signs_in:
        yield login(clause.signs_in, match.has_job_token, call.place, necessity)
    if match.has_job_token is False:
        return
    if match.has_job_token is not True:
        necessity = Necessity.POSSIBLE
    resolved = call.resolved(name for name in call.inputs if name in clause.words)
    cause = f"{call.uses.partition('@')[0]}{resolved} {clause.why or 'needs it'}"
    for scope, level in clause.permissions.items():
        yield Need(
            scope=scope,
            level=level,
            chain=(Hop(place=call.place, text=cause),),
            necessity=Necessity.OPTIONAL if clause.optional else necessity,
            declared=clause.declared,
            default_may_do=clause.default_may_do,
            aws=match.aws if scope == ID_TOKEN else None,
            any_of=tuple(clause.permissions) if clause.any_of else (),
            login=clause.uses_login,
        )


def as_given(values: Value) -> Value:
    """The values as text. One that is passed but not known counts as not empty."""

    def filled(value: Value) -> Value:
        if isinstance(value, WithheldSecret):
            return Unknown(Uncertainty.HIDDEN, truth=True)
        if isinstance(value, Unknown) and value.uncertainty is not Uncertainty.ANY:
            return Unknown(value.uncertainty, value.name, value.prefix, truth=True)
        return value

    if uncertainty_of(values.rest if isinstance(values, Partial) else values) is Uncertainty.ANY:
        return Unknown(Uncertainty.ANY)
    known = values if isinstance(values, dict) else {}
    return {name: for_each_option(filled, as_text(value)) for name, value in known.items()}
