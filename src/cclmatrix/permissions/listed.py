"""The needs that the table lists for one use of an action or a workflow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cclmatrix.expressions.evaluate import Context, holds, interpolate
from cclmatrix.expressions.values import Value, member
from cclmatrix.gha.scopes import ID_TOKEN
from cclmatrix.permissions.inputs import Call, as_the_table_sees
from cclmatrix.permissions.needs import Force, Link, Need, Needs, RoleUse, force_of
from cclmatrix.permissions.table import Clause, Table, table_name

_Verdict = tuple[Clause, Value, RoleUse | None]


class Listed:
    def __init__(self, table: Table) -> None:
        self._table = table
        # Hundreds of jobs use one action alike, and differ only in inputs that no clause reads.
        self._verdicts: dict[tuple[str, str], list[_Verdict]] = {}

    def clauses(self, uses: str) -> Sequence[Clause] | None:
        return self._table.get(table_name(uses))

    def needs(self, call: Call, context: Context, *, shared: bool) -> Needs | None:
        """None where the table does not know the callee."""
        clauses = self.clauses(call.uses)
        if clauses is None:
            return None
        asked = " ".join(clause.words for clause in clauses)
        seen = {
            "inputs": as_the_table_sees({k: v for k, v in call.inputs.items() if k in asked}),
            "env": as_the_table_sees(context.get("env")) if "env" in asked else None,
        }
        if "github" in asked and "github" in context:
            seen["github"] = context["github"]
        key = (call.uses, repr(seen))
        if key not in self._verdicts:
            self._verdicts[key] = list(_verdicts(clauses, seen))
        found = (_needs(verdict, call, shared) for verdict in self._verdicts[key])
        return Needs(tuple(need for needs in found for need in needs))


def _verdicts(clauses: Sequence[Clause], context: Context) -> Iterator[_Verdict]:
    for clause in clauses:
        if (applies := holds(clause.when, context)) is False:
            continue
        role, audience = (
            interpolate(clause.aws_role, context),
            member(context["inputs"], "audience"),
        )
        yield clause, applies, RoleUse(role=role, audience=audience) if clause.aws_role else None


def _needs(verdict: _Verdict, call: Call, shared: bool) -> Iterator[Need]:
    clause, applies, aws = verdict
    resolved = call.resolved(name for name in call.inputs if name in clause.words)
    cause = f"{call.uses.partition('@')[0]}{resolved} {clause.why or 'needs it'}"
    for scope, level in clause.permissions.items():
        yield Need(
            scope=scope,
            level=level,
            chain=(Link(place=call.place, text=cause),),
            force=Force.OPTIONAL if clause.optional else force_of(applies, shared=shared),
            declared=clause.declared,
            default_may_do=clause.default_may_do,
            aws=aws if scope == ID_TOKEN else None,
        )
