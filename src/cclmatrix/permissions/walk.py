"""Follow a job into its steps, actions, scripts and called workflows, and collect its needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from cclmatrix.errors import BadInput, Place
from cclmatrix.permissions import forkcode
from cclmatrix.permissions.callees import Address, Callees, address_of
from cclmatrix.permissions.evaluate import Context, holds, value_of
from cclmatrix.permissions.events import CALLED, reached_jobs
from cclmatrix.permissions.inputs import Call, action_inputs, read_call, with_env, workflow_inputs
from cclmatrix.permissions.listed import listed_needs
from cclmatrix.permissions.model import Action, Job, Step, Workflow, child, text
from cclmatrix.permissions.needs import NOTHING, UNSEEN, Force, Link, Need, Needs, force_of
from cclmatrix.permissions.rows import matrix_rows
from cclmatrix.permissions.scopes import ID_TOKEN
from cclmatrix.permissions.scripts import read_script
from cclmatrix.permissions.table import Table, table_name
from cclmatrix.permissions.values import Doubt, Unknown, as_text, doubt_of, truth
from cclmatrix.permissions.workspace import Workspace

MAX_DEPTH = 64  # GitHub stops at 10
MAX_VISITS = 20_000  # to jobs, rows and steps that may have a need, for one workflow
_GLANCE = 0.1  # what a visit counts for when nothing is evaluated

_CONTEXTS = (
    "env",
    "github",
    "inputs",
    "job",
    "matrix",
    "needs",
    "runner",
    "secrets",
    "steps",
    "vars",
)
_ANY_RUN = {name: Unknown(Doubt.ANY, name) for name in _CONTEXTS}


class TooMuchWork(BadInput):
    def __init__(self) -> None:
        super().__init__(
            f"its events, matrix rows and callees multiply past the limit of {MAX_VISITS} steps."
        )


@dataclass(frozen=True, kw_only=True)
class _Frame:
    context: Context
    home: Address = field(default_factory=Address)  # the root of this file's repository
    workspace: Workspace = field(default_factory=Workspace)
    stack: tuple[Address, ...] = ()  # the callees that we are inside

    def contexts(self, *names: str) -> Context:
        return {name: self.context[name] for name in names if name in self.context}


class Walker:
    def __init__(self, table: Table, callees: Callees) -> None:
        self._table = table
        self._callees = callees
        self._known: dict[tuple[Address, Workspace, str], Needs] = {}
        self._constant: dict[tuple[Job, bool], Needs | None] = {}
        self._visits = 0.0

    def workflow_needs(self, workflow: Workflow, runs: Iterable[Context]) -> list[dict[Job, Needs]]:
        """The needs of each job, in each run. Raises `TooMuchWork`."""
        self._visits = 0
        return [dict(self._jobs(workflow, _Frame(context=context))) for context in runs]

    def job_needs(self, job: Job, context: Context) -> Needs:
        """The needs of a job by itself, whatever its `if` and its `needs`."""
        self._visits = 0
        return self._job(job, _Frame(context=context))

    def _count(self, visits: float = 1) -> None:
        self._visits += visits
        if self._visits > MAX_VISITS:
            raise TooMuchWork

    def _jobs(self, workflow: Workflow, frame: _Frame) -> Iterator[tuple[Job, Needs]]:
        self._count(len(workflow.jobs) * _GLANCE)
        reached = reached_jobs(workflow, with_env(workflow.node, frame.context))
        for job in workflow.jobs.values():
            if job in reached:
                runs, context = reached[job]
                needs = self._job(job, replace(frame, context=context))
                yield job, needs.at_most(force_of(runs, shared=bool(frame.stack)))
            elif job.uses:
                declared = tuple(need for need in self._job(job, frame).found if need.declared)
                if declared:
                    yield job, Needs(declared)

    def _job(self, job: Job, frame: _Frame) -> Needs:
        needs = self._whatever_the_run(job, frame)
        if needs is None:
            rows = ({**frame.context, "matrix": row} for row in matrix_rows(job, frame.context))
            needs = Needs.union(self._row(job, replace(frame, context=context)) for context in rows)
        if job.block is None:
            return needs
        return needs.each(lambda need: replace(need, decided_by=need.decided_by or job))

    def _whatever_the_run(self, job: Job, frame: _Frame) -> Needs | None:
        """Most jobs need the same on every event and in every row, and one walk shows it."""
        if forkcode.trusts_a_fork(frame.context):
            return None
        key = (job, bool(frame.stack))
        if key not in self._constant:
            needs = self._row(job, replace(frame, context=_ANY_RUN))
            self._constant[key] = needs if all(map(_is_constant, needs.found)) else None
        return self._constant[key]

    def _row(self, job: Job, frame: _Frame) -> Needs:
        self._count()
        if job.uses:
            return self._call(job, frame)
        context = with_env(job.node, frame.context)
        needs = self._steps(job.steps, replace(frame, context=context, workspace=Workspace()))
        named = child(job.node, "environment", "name") or child(job.node, "environment")
        if named is None:
            return needs
        name = as_text(value_of(named, context))
        return needs.each(lambda n: replace(n, aws=n.aws and replace(n.aws, environment=name)))

    def _call(self, job: Job, frame: _Frame) -> Needs:
        call = read_call(job.node, frame.context)
        listed = self._listed(call, frame)
        if listed and forkcode.trusts_a_fork(frame.context) and forkcode.checks_out_the_fork(call):
            listed = Needs.union([listed, forkcode.fork_code_runs(call.place, call.place)])
        if listed and (script := text(job.node, "with", "script")):
            listed = replace(listed, complete=not read_script(script).may_use)
        address = address_of(job.uses, frame.home)
        callee = self._callees.workflow(address) if address else None
        if not address or not callee:
            return listed or UNSEEN
        context = frame.contexts("github", "secrets")
        inputs = workflow_inputs(callee.events.get(CALLED), call.inputs, context)
        context = _ANY_RUN if frame.context is _ANY_RUN else {**context, "inputs": inputs}
        seen = self._inside(address, context, frame, partial(self._callee, callee))
        seen = seen.through(call.link)
        return replace(Needs.union([listed, seen]), complete=listed.complete) if listed else seen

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
        parts: list[Needs] = []
        for step in steps:
            if (plain := self._without_a_need(step, frame)) is not None:
                self._count(_GLANCE)
                parts.append(plain)
                continue
            self._count()
            context = with_env(step.node, frame.context)
            runs = holds(text(step.node, "if"), context)
            if runs is False:
                continue
            if (workspace := frame.workspace.after(step, context)) is not frame.workspace:
                frame = replace(frame, workspace=workspace)
            needs = self._step(
                step, frame if context is frame.context else replace(frame, context=context)
            )
            tolerated = truth(value_of(child(step.node, "continue-on-error"), context))
            if tolerated is not False:
                hidden = Force.OPTIONAL if frame.stack else Force.TOLERATED
                needs = needs.at_most(hidden if tolerated is True else Force.POSSIBLE)
            parts.append(needs.at_most(force_of(runs, shared=bool(frame.stack))))
        return Needs.union(parts)

    def _without_a_need(self, step: Step, frame: _Frame) -> Needs | None:
        """A step that can need nothing is not worth evaluating its `if`, `env` and `with`."""
        if forkcode.trusts_a_fork(frame.context) or child(step.node, "with", "script"):
            return None
        if not step.uses:
            needs = self._script(step.run, step.place, frame)
            return None if needs.found else needs
        if (clauses := self._table.get(table_name(step.uses))) is not None:
            return None if clauses else NOTHING
        if not (composite := self._composite(step, frame)):
            return UNSEEN
        address, action = composite
        needs = self._inside(address, _ANY_RUN, frame, partial(self._steps, action.steps))
        return None if needs.found else needs

    def _composite(self, step: Step, frame: _Frame) -> tuple[Address, Action] | None:
        local = step.uses.startswith("./")
        address = frame.workspace.find(step.uses) if local else address_of(step.uses, frame.home)
        action = self._callees.action(address) if address else None
        return (address, action) if address and action and action.steps else None

    def _step(self, step: Step, frame: _Frame) -> Needs:
        parts = [self._action(step, frame)] if step.uses else []
        if script := step.run or text(step.node, "with", "script"):
            parts.append(self._script(script, step.place, frame))
        if frame.workspace.fork_checkouts:
            parts.append(forkcode.fork_code_runs(frame.workspace.fork_run_by(step), step.place))
        return Needs.union(parts)

    def _action(self, step: Step, frame: _Frame) -> Needs:
        call = read_call(step.node, frame.context)
        if listed := self._listed(call, frame):
            return listed
        if not (composite := self._composite(step, frame)):
            return UNSEEN
        address, action = composite
        context = frame.contexts("github", "secrets", "env", "matrix")
        context = {**context, "inputs": action_inputs(action.node, call.inputs, context)}
        context = _ANY_RUN if frame.context is _ANY_RUN else context
        walk = partial(self._steps, action.steps)
        return self._inside(address, context, frame, walk).through(call.link)

    def _script(self, script: str, place: Place, frame: _Frame) -> Needs:
        use = read_script(script)
        if use.requires:
            link = Link(place=place, text=f"the script {use.requires}")
            return Needs((Need(scope=ID_TOKEN, level="write", chain=(link,)),))
        parts = [UNSEEN if use.may_use else NOTHING]
        for name in use.files:
            self._count(_GLANCE)
            address = frame.workspace.find(name)
            source = self._callees.text(address) if address and not address.repository else None
            if address is None or source is None:
                parts.append(UNSEEN)
                continue
            needs = self._inside(
                address, {}, frame, partial(self._script, source, Place(address.path))
            )
            # A script file serves many jobs, and we do not follow its branches.
            if read_script(source).branches:
                needs = needs.at_most(Force.POSSIBLE)
            parts.append(needs.through(Link(place=place, text=f"runs {name}")))
        return Needs.union(parts)

    def _listed(self, call: Call, frame: _Frame) -> Needs | None:
        clauses = self._table.get(table_name(call.uses))
        if clauses is None:
            return None
        return listed_needs(clauses, call, frame.context, shared=bool(frame.stack))

    def _inside(
        self, address: Address, context: Context, frame: _Frame, walk: Callable[[_Frame], Needs]
    ) -> Needs:
        """Walk a callee once for each way in which it is called."""
        if address in frame.stack or len(frame.stack) >= MAX_DEPTH:
            return UNSEEN
        key = (address, frame.workspace, "" if context is _ANY_RUN else repr(context))
        if key not in self._known:
            home, stack = replace(address, path=""), (*frame.stack, address)
            self._known[key] = walk(replace(frame, context=context, home=home, stack=stack))
        return self._known[key]


def _is_constant(need: Need) -> bool:
    role = (need.aws.role, need.aws.audience, need.aws.environment) if need.aws else ()
    return need.force is Force.REQUIRED and not doubt_of(*role)
