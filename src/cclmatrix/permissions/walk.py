"""Follow jobs through their matrix rows into called workflows, and collect their needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from cclmatrix.expressions.evaluate import Context, value_of
from cclmatrix.expressions.values import Doubt, Value, as_text, doubt_of, options_of
from cclmatrix.gha.callees import Callees, address_of
from cclmatrix.gha.events import CALLED, reached_jobs
from cclmatrix.gha.model import Job, Workflow, child, scalars, text
from cclmatrix.gha.rows import matrix_rows
from cclmatrix.permissions import forkcode
from cclmatrix.permissions.approval import waits_for_approval
from cclmatrix.permissions.inputs import Call, read_call, with_env, workflow_inputs
from cclmatrix.permissions.listed import Listed
from cclmatrix.permissions.needs import UNSEEN, Force, Link, Need, Needs, force_of
from cclmatrix.permissions.scripts import read_script
from cclmatrix.permissions.steps import StepWalker
from cclmatrix.permissions.table import Table
from cclmatrix.permissions.trail import ANY_RUN, GLANCE, Frame, Trail


class Walker:
    def __init__(self, table: Table, callees: Callees) -> None:
        self._listed, self._callees, self._trail = Listed(table), callees, Trail()
        self._steps = StepWalker(listed=self._listed, callees=callees, trail=self._trail)
        self._constant: dict[tuple[Job, bool], Needs | None] = {}

    def workflow_needs(self, workflow: Workflow, runs: Iterable[Context]) -> list[dict[Job, Needs]]:
        """The needs of each job, in each run. Raises `TooMuchWork`."""
        self._trail.start()
        return [dict(self._jobs(workflow, Frame(context=context))) for context in runs]

    def job_needs(self, job: Job, context: Context) -> Needs:
        """The needs of a job by itself, whatever its `if` and its `needs`."""
        self._trail.start()
        return self._job(job, Frame(context=context))

    def _jobs(self, workflow: Workflow, frame: Frame) -> Iterator[tuple[Job, Needs]]:
        self._trail.count(len(workflow.jobs) * GLANCE)
        reached = reached_jobs(workflow, with_env(workflow.node, frame.context))
        for job in workflow.jobs.values():
            if job in reached:
                runs, context = reached[job]
                needs = self._job(job, frame.seeing(context))
                if forkcode.is_run(needs) and waits_for_approval(job, workflow, context):
                    needs = forkcode.held_back(needs)
                yield job, needs.at_most(force_of(runs, shared=frame.shared))
                continue
            declared = (
                tuple(n for n in self._job(job, frame).found if n.declared) if job.uses else ()
            )
            if declared:
                yield job, Needs(declared, complete=False)

    def _job(self, job: Job, frame: Frame) -> Needs:
        """Most jobs need the same in every run or in every row, and one walk shows it."""
        key = (job, frame.shared)
        if key not in self._constant:
            self._constant[key] = self._whatever_the_run(job, frame.seeing(ANY_RUN))
        if not forkcode.trusts_a_fork(frame.context) and (constant := self._constant[key]):
            return constant
        rows = matrix_rows(job, frame.context)
        if len(rows) > 1 and _is_sure(needs := self._rows(job, frame, [ANY_RUN["matrix"]])):
            return needs
        return self._rows(job, frame, rows)

    def _whatever_the_run(self, job: Job, frame: Frame) -> Needs | None:
        needs = _decided_by(job, self._row(job, frame))
        matrix = [scalar.text for scalar in scalars(child(job.node, "strategy", "matrix"))]
        if not _is_sure(needs) and matrix and "${{" not in "".join(matrix):
            needs = self._rows(job, frame, matrix_rows(job, {}))
        return needs if _is_sure(needs) else None

    def _rows(self, job: Job, frame: Frame, rows: Iterable[Value]) -> Needs:
        frames = (frame.seeing({**frame.context, "matrix": row}) for row in rows)
        return _decided_by(job, Needs.union(self._row(job, each) for each in frames))

    def _row(self, job: Job, frame: Frame) -> Needs:
        self._trail.count()
        if job.uses:
            return self._call(read_call(job.node, frame.context), frame)
        context = with_env(job.node, frame.context)
        needs = self._steps.needs(job.steps, frame.seeing(context))
        if job.environment is None:
            return needs
        name = as_text(value_of(job.environment, context))
        return needs.each(lambda n: replace(n, aws=n.aws and replace(n.aws, environment=name)))

    def _call(self, call: Call, frame: Frame) -> Needs:
        listed = self._from_the_table(call, frame)
        address = address_of(call.uses, frame.home)
        callee = self._callees.workflow(address) if address else None
        if not address or not callee:
            return listed or UNSEEN
        context = frame.contexts("github", "secrets")
        inputs = workflow_inputs(callee.events.get(CALLED), call.inputs, context)
        walk = partial(self._callee, callee)
        seen = self._trail.enter(address, {**context, "inputs": inputs}, frame, walk)
        seen = seen.through(call.link)
        # The file shows what it declares at this very ref; the table, what it does at run time.
        return replace(Needs.union([listed, seen]), complete=listed.complete) if listed else seen

    def _from_the_table(self, call: Call, frame: Frame) -> Needs | None:
        needs = self._listed.needs(call, frame.context, shared=frame.shared)
        if needs is None:
            return None
        if forkcode.trusts_a_fork(frame.context) and forkcode.checks_out_the_fork(call):
            needs = Needs.union([needs, forkcode.fork_code_runs(call.place, call.place)])
        return Needs(needs.found, not read_script(text(call.node, "with", "script")).may_use)

    def _callee(self, callee: Workflow, frame: Frame) -> Needs:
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


def _decided_by(job: Job, needs: Needs) -> Needs:
    if job.block is None:
        return needs
    return needs.each(lambda need: need if need.decided_by else replace(need, decided_by=job))


def _is_sure(needs: Needs) -> bool:
    """Whether nothing that was left open as `Doubt.ANY` had a say."""
    uses = (need.aws for need in needs.found if need.aws)
    values = [value for use in uses for value in (use.role, use.audience, use.environment)]
    options = (option for value in values for option in options_of(value))
    required = all(need.force is Force.REQUIRED for need in needs.found)
    return required and doubt_of(*values, *options) is not Doubt.ANY
