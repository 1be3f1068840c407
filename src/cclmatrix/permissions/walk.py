"""Follow a job into its steps, actions, scripts and called workflows, and collect its needs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from cclmatrix.errors import Place
from cclmatrix.permissions.callees import Address, Callees, address_of
from cclmatrix.permissions.evaluate import Context, holds, interpolate, value_of
from cclmatrix.permissions.events import CALLED, reached_jobs
from cclmatrix.permissions.inputs import (
    action_inputs,
    as_the_table_sees,
    given_inputs,
    with_env,
    workflow_inputs,
)
from cclmatrix.permissions.model import Job, Step, Workflow, child, entries, text
from cclmatrix.permissions.needs import NOTHING, UNSEEN, Force, Link, Need, Needs, RoleUse
from cclmatrix.permissions.rows import matrix_rows
from cclmatrix.permissions.scopes import ID_TOKEN
from cclmatrix.permissions.scripts import read_script
from cclmatrix.permissions.table import Table, table_name
from cclmatrix.permissions.values import Doubt, Value, as_text, doubt_of, truth
from cclmatrix.permissions.workspace import Workspace
from cclmatrix.yamlfile import Mapping

MAX_DEPTH = 64  # GitHub stops at 10
MAX_VISITS = 100_000  # steps, for one workflow; the rest is then unknown


@dataclass(frozen=True, kw_only=True)
class _Frame:
    context: Context
    home: Address = Address()  # the root of the repository that this file is in
    workspace: Workspace = Workspace()
    stack: tuple[Address, ...] = ()  # the callees that we are inside


class Walker:
    def __init__(self, table: Table, callees: Callees) -> None:
        self._table = table
        self._callees = callees
        self._known: dict[tuple[Address, str], Needs] = {}
        self._visits = 0

    def workflow_needs(self, workflow: Workflow, context: Context) -> dict[Job, Needs]:
        """The needs of each job, in a run that starts with `context`."""
        self._visits = 0
        return dict(self._jobs(workflow, _Frame(context=context)))

    def job_needs(self, job: Job, context: Context) -> Needs:
        self._visits = 0
        return self._job(job, _Frame(context=context))

    def _jobs(self, workflow: Workflow, frame: _Frame) -> Iterator[tuple[Job, Needs]]:
        reached = reached_jobs(workflow, with_env(workflow.node, frame.context))
        for job in workflow.jobs.values():
            runs, context = reached.get(job, (False, frame.context))
            if runs is not False:
                needs = self._job(job, replace(frame, context=context))
                yield job, needs.at_most(_force(runs, frame))
            elif job.uses:
                declared = (need for need in self._job(job, frame).found if need.declared)
                yield job, Needs(tuple(declared))

    def _job(self, job: Job, frame: _Frame) -> Needs:
        rows = matrix_rows(job, frame.context)
        needs = Needs.union(self._row(job, {**frame.context, "matrix": r}, frame) for r in rows)
        if job.block is None:
            return needs
        found = (replace(need, decided_by=need.decided_by or job) for need in needs.found)
        return Needs(tuple(found), needs.complete)

    def _row(self, job: Job, context: Context, frame: _Frame) -> Needs:
        if job.uses:
            return self._call(job, replace(frame, context=context))
        context = with_env(job.node, context)
        needs = self._steps(job.steps, replace(frame, context=context, workspace=Workspace()))
        named = child(job.node, "environment", "name") or child(job.node, "environment")
        if named is None:
            return needs
        environment = as_text(value_of(named, context))
        found = (
            replace(need, aws=need.aws and replace(need.aws, environment=environment))
            for need in needs.found
        )
        return Needs(tuple(found), needs.complete)

    def _call(self, job: Job, frame: _Frame) -> Needs:
        self._visits += 1
        place, given = job.node.key_places["uses"], given_inputs(job.node, frame.context)
        listed = self._from_table(job.uses, place, job.node, given, frame)
        address = address_of(job.uses, frame.home)
        callee = address and self._callees.workflow(address)
        if not address or not callee:
            return listed or UNSEEN
        context = {key: frame.context[key] for key in ("github", "secrets") if key in frame.context}
        context["inputs"] = workflow_inputs(callee.events.get(CALLED), given, context)
        seen = self._inside(address, context, frame, lambda inner: self._callee(callee, inner))
        seen = seen.through(Link(place=place, text=f"calls {job.uses}{_given(job.node, given)}"))
        return Needs(Needs.union([listed, seen]).found, listed.complete) if listed else seen

    def _callee(self, callee: Workflow, frame: _Frame) -> Needs:
        blocks = {"the called workflow": callee.block}
        blocks |= {f"its job '{job.name}'": job.own_block for job in callee.jobs.values()}
        declared = tuple(
            Need(
                scope=scope,
                level=level,
                declared=True,
                chain=(Link(place=block.place_of(scope), text=f"{who} asks for it"),),
            )
            for who, block in blocks.items()
            if block
            for scope, level in block.levels.items()
            if level != "none"
        )
        return Needs.union([Needs(declared), *(needs for _, needs in self._jobs(callee, frame))])

    def _steps(self, steps: Sequence[Step], frame: _Frame) -> Needs:
        parts = []
        for step in steps:
            self._visits += 1
            if self._visits > MAX_VISITS:
                return Needs.union([*parts, UNSEEN])
            name = table_name(step.uses)
            if name == "actions/checkout":
                workspace = frame.workspace.after_checkout(given_inputs(step.node, frame.context))
                frame = replace(frame, workspace=workspace)
            if self._table.get(name) != ():
                parts.append(self._step(step, frame))
        return Needs.union(parts)

    def _step(self, step: Step, frame: _Frame) -> Needs:
        script = step.run or text(step.node, "with", "script")
        needs = self._script(script, step.place, frame) if script else NOTHING
        if needs == NOTHING and not step.uses:
            return NOTHING
        context = with_env(step.node, frame.context)
        runs = holds(text(step.node, "if"), context)
        if runs is False:
            return NOTHING
        if step.uses:
            needs = Needs.union([needs, self._action(step, replace(frame, context=context))])
        tolerated = truth(value_of(child(step.node, "continue-on-error"), context))
        if tolerated is not False:
            sure = tolerated is True and not frame.stack
            needs = needs.at_most(Force.TOLERATED if sure else Force.POSSIBLE)
        return needs.at_most(_force(runs, frame))

    def _action(self, step: Step, frame: _Frame) -> Needs:
        given = given_inputs(step.node, frame.context)
        if listed := self._from_table(step.uses, step.place, step.node, given, frame):
            return listed
        in_workspace = step.uses.startswith("./")
        address = (
            frame.workspace.find(step.uses) if in_workspace else address_of(step.uses, frame.home)
        )
        action = address and self._callees.action(address)
        if not address or not action or action.steps is None:
            return UNSEEN
        steps = action.steps
        kept = ("github", "secrets", "env", "matrix")
        context = {key: frame.context[key] for key in kept if key in frame.context}
        context["inputs"] = action_inputs(action.node, given, context)
        needs = self._inside(address, context, frame, lambda inner: self._steps(steps, inner))
        return needs.through(
            Link(place=step.place, text=f"uses {step.uses}{_given(step.node, given)}")
        )

    def _script(self, script: str, place: Place, frame: _Frame) -> Needs:
        use = read_script(script)
        if use.requires:
            link = Link(place=place, text=f"the script {use.requires}")
            return Needs((Need(scope=ID_TOKEN, level="write", chain=(link,)),))
        parts = [UNSEEN] if use.may_use else []
        for name in use.files:
            address = frame.workspace.find(name)
            source = self._callees.text(address) if address and not address.repository else None
            if address is None or source is None:
                parts.append(UNSEEN)
                continue

            def walk(inner: _Frame, source: str = source, path: str = address.path) -> Needs:
                return self._script(source, Place(path), inner)

            needs = self._inside(address, {}, frame, walk)
            parts.append(needs.through(Link(place=place, text=f"runs {name}")))
        return Needs.union(parts)

    def _inside(
        self, address: Address, context: Context, frame: _Frame, walk: Callable[[_Frame], Needs]
    ) -> Needs:
        """Walk a callee once for each way in which it is called."""
        if address in frame.stack or len(frame.stack) >= MAX_DEPTH or self._visits > MAX_VISITS:
            return UNSEEN
        key = (address, repr((context, frame.workspace)))
        if key in self._known:
            return self._known[key]
        home, stack = replace(address, path=""), (*frame.stack, address)
        needs = walk(replace(frame, context=context, home=home, stack=stack))
        if self._visits <= MAX_VISITS:
            self._known[key] = needs
        return needs

    def _from_table(
        self, uses: str, place: Place, node: Mapping, given: dict[str, Value], frame: _Frame
    ) -> Needs | None:
        clauses = self._table.get(table_name(uses))
        if clauses is None:
            return None
        inputs = as_the_table_sees(given)
        env = as_the_table_sees(frame.context.get("env"))
        context = {**frame.context, "inputs": inputs, "env": env}
        found: list[Need] = []
        for clause in clauses:
            applies = holds(clause.when, context)
            if applies is False:
                continue
            force = Force.POSSIBLE if clause.optional else _force(applies, frame)
            shown = {name: value for name, value in given.items() if name in clause.when.lower()}
            cause = f"{uses.partition('@')[0]}{_given(node, shown)} {clause.why or 'needs it'}"
            aws = None
            if clause.aws_role:
                role = interpolate(clause.aws_role, context)
                aws = RoleUse(role=role, audience=inputs.get("audience"))
            found += (
                Need(
                    scope=scope,
                    level=level,
                    chain=(Link(place=place, text=cause),),
                    force=force,
                    declared=clause.declared,
                    aws=aws if scope == ID_TOKEN else None,
                )
                for scope, level in clause.permissions.items()
            )
        return Needs(tuple(found))


def _force(applies: Value, frame: _Frame) -> Force:
    """A job's own step is there to be run; a shared callee's may be meant for other callers."""
    bearable = Doubt.RUN if frame.stack else Doubt.STATE
    return Force.REQUIRED if doubt_of(applies) <= bearable else Force.POSSIBLE


def _given(node: Mapping, inputs: dict[str, Value]) -> str:
    """The inputs that came from a matrix or a caller, as they were resolved."""
    resolved = [
        f"{name}: {value}"
        for name, source in entries(node, "with").items()
        if "${{" in text(source)
        and isinstance(value := as_text(inputs.get(name.lower())), str)
        and 0 < len(value) <= 60
        and "\n" not in value
    ]
    return f" ({', '.join(resolved[:4])})" if resolved else ""
