"""The needs that the table lists for one use of an action or a workflow."""

from __future__ import annotations

from collections.abc import Sequence

from cclmatrix.permissions.evaluate import Context, holds, interpolate
from cclmatrix.permissions.inputs import Call, as_the_table_sees
from cclmatrix.permissions.needs import Force, Link, Need, Needs, RoleUse, force_of
from cclmatrix.permissions.scopes import ID_TOKEN
from cclmatrix.permissions.table import Clause
from cclmatrix.permissions.values import member


def listed_needs(clauses: Sequence[Clause], call: Call, context: Context, *, shared: bool) -> Needs:
    asked = "".join(f"{clause.when} {clause.aws_role} audience" for clause in clauses).lower()
    inputs = as_the_table_sees({name: v for name, v in call.inputs.items() if name in asked})
    context = {**context, "inputs": inputs, "env": as_the_table_sees(context.get("env"))}
    found: list[Need] = []
    for clause in clauses:
        applies = holds(clause.when, context)
        if applies is False:
            continue
        resolved = call.resolved(name for name in call.inputs if name in clause.when.lower())
        cause = f"{call.uses.partition('@')[0]}{resolved} {clause.why or 'needs it'}"
        aws = None
        if clause.aws_role:
            role = interpolate(clause.aws_role, context)
            aws = RoleUse(role=role, audience=member(inputs, "audience"))
        found += (
            Need(
                scope=scope,
                level=level,
                chain=(Link(place=call.place, text=cause),),
                force=Force.OPTIONAL if clause.optional else force_of(applies, shared=shared),
                declared=clause.declared,
                default_may_do=clause.default_may_do,
                aws=aws if scope == ID_TOKEN else None,
            )
            for scope, level in clause.permissions.items()
        )
    return Needs(tuple(found))
