"""Follow jobs through their matrix rows into called workflows, and collect their needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from cclmatrix.expressions.evaluate import Context, value_of
from cclmatrix.expressions.values import Uncertainty, Value, as_text, options_of, uncertainty_of
from cclmatrix.gha.callees import Callees, address_of
from cclmatrix.gha.contexts import with_env, workflow_inputs
from cclmatrix.gha.events import CALLED, reached_jobs
from cclmatrix.gha.model import GitHubJob, GitHubWorkflow, child, scalars, text
from cclmatrix.gha.rows import matrix_rows
from cclmatrix.permissions import forkcode
from cclmatrix.permissions.credentials import after_logins
from cclmatrix.permissions.frame import ANY_RUN, QUICK_VISIT, Frame, WalkCache
from cclmatrix.permissions.needs import UNKNOWN_NEEDS, Hop, Necessity, Need, Needs, necessity_of
from cclmatrix.permissions.scripts import read_script
from cclmatrix.permissions.settings import Table
from cclmatrix.permissions.steps import StepWalker
from cclmatrix.permissions.table import TableLookup, Uses, read_uses


class Walker:
    def __init__(self, table: Table, callees: Callees) -> None:
        self._listed, self._callees, self._cache = TableLookup(table), callees, WalkCache()
        self._steps = StepWalker(listed=self._listed, callees=callees, cache=self._cache)
        self._constant: dict[tuple[GitHubJob, bool], Needs | None] = {}

    def workflow_needs(
        self, workflow: GitHubWorkflow, runs: Iterable[Context]
    ) -> list[dict[GitHubJob, Needs]]:
        """The needs of each job, in each run. Raises `TooMuchWork`."""
        self._cache.start()
        return [dict(self._jobs(workflow, Frame(context=context))) for context in runs]

    def job_needs(self, job: GitHubJob, context: Context) -> Needs:
        """The needs of a job by itself, whatever its `if` and its `needs`."""
        self._cache.start()
        return self._job(job, Frame(context=context))

    def _jobs(self, workflow: GitHubWorkflow, frame: Frame) -> Iterator[tuple[GitHubJob, Needs]]:
        self._cache.count(len(workflow.jobs) * QUICK_VISIT)
        reached = reached_jobs(workflow, with_env(workflow.node, frame.context))
        for job in workflow.jobs.values():
            if job in reached:
                runs, context = reached[job]
                needs = self._job(job, frame.with_context(context))
                if forkcode.is_run(needs) and forkcode.waits_for_approval(job, workflow, context):
                    needs = forkcode.behind_approval(needs)
                yield job, needs.at_most(necessity_of(runs, shared=frame.shared))
                continue
            declared = (
                tuple(n for n in self._job(job, frame).found if n.declared) if job.uses else ()
            )
            if declared:
                yield job, Needs(declared, complete=False)

    def _job(self, job: GitHubJob, frame: Frame) -> Needs:
        """Most jobs need the same in every run or in every row, and one walk shows it."""
        key = (job, frame.shared)
        if key not in self._constant:
            self._constant[key] = self._needs_in_every_run(job, frame.with_context(ANY_RUN))
        if not forkcode.on_pull_request_target(frame.context) and (constant := self._constant[key]):
            return constant
        rows = matrix_rows(job, frame.context)
        if len(rows) > 1 and _is_sure(needs := self._rows(job, frame, [ANY_RUN["matrix"]])):
            return needs
        return self._rows(job, frame, rows)

    def _needs_in_every_run(self, job: GitHubJob, frame: Frame) -> Needs | None:
        needs = _decided_by(job, self._row(job, frame))
        matrix = [scalar.text for scalar in scalars(child(job.node, "strategy", "matrix"))]
        if not _is_sure(needs) and matrix and "${{" not in "".join(matrix):
            needs = self._rows(job, frame, matrix_rows(job, {}))
        return needs if _is_sure(needs) else None

    def _rows(self, job: GitHubJob, frame: Frame, rows: Iterable[Value]) -> Needs:
        frames = (frame.with_context({**frame.context, "matrix": row}) for row in rows)
        return _decided_by(job, Needs.union(self._row(job, each) for each in frames))

    def _row(self, job: GitHubJob, frame: Frame) -> Needs:
        self._cache.count()
        if job.uses:
            return self._call(read_uses(job.node, frame.context), frame)
        context = with_env(job.node, frame.context)
        needs = after_logins(self._steps.needs(job.steps, frame.with_context(context)))
        if job.environment is None:
            return needs
        name = as_text(value_of(job.environment, context))
        return needs.each(lambda n: replace(n, aws=n.aws and replace(n.aws, environment=name)))

    def _call(self, call: Uses, frame: Frame) -> Needs:
        listed = self._from_the_table(call, frame)
        address = address_of(call.uses, frame.home)
        callee = self._callees.workflow(address) if address else None
        if not address or not callee:
            return listed or UNKNOWN_NEEDS
        context = frame.contexts("github", "secrets")
        inputs = workflow_inputs(callee.events.get(CALLED), call.inputs, context)
        walk = partial(self._callee, callee)
        seen = self._cache.enter(address, {**context, "inputs": inputs}, frame, walk)
        seen = seen.through(call.hop)
        # The file shows what it declares at this very ref; the table, what it does at run time.
        return replace(Needs.union([listed, seen]), complete=listed.complete) if listed else seen

    def _from_the_table(self, call: Uses, frame: Frame) -> Needs | None:
        needs = self._listed.needs(call, frame.context, shared=frame.shared)
        if needs is None:
            return None
        if forkcode.on_pull_request_target(frame.context) and forkcode.checks_out_the_fork(call):
            needs = Needs.union([needs, forkcode.fork_code_runs(call.place, call.place)])
        return Needs(needs.found, not read_script(text(call.node, "with", "script")).may_use)

    def _callee(self, callee: GitHubWorkflow, frame: Frame) -> Needs:
        blocks = {"the called workflow": callee.block}
        blocks |= {f"its job '{job.name}'": job.own_block for job in callee.jobs.values()}
        declared = tuple(
            Need(
                scope=scope,
                level=level,
                declared=True,
                chain=(Hop(place=block.place_of(scope), text=f"{who} asks for it"),),
            )
            for who, block in blocks.items()
            if block
            for scope, level in block.levels.items()
            if level != "none"
        )
        return Needs.union([Needs(declared), *(needs for _, needs in self._jobs(callee, frame))])


def _decided_by(job: GitHubJob, needs: Needs) -> Needs:
    if job.block is None:
        return needs
    return needs.each(lambda need: need if need.decided_by else replace(need, decided_by=job))


def _is_sure(needs: Needs) -> bool:
    """Whether the needs depend on no value that was left open as `Uncertainty.ANY`."""
    uses = (need.aws for need in needs.found if need.aws)
    values = [value for use in uses for value in (use.role, use.audience, use.environment)]
    options = (option for value in values for option in options_of(value))
    required = all(need.necessity is Necessity.REQUIRED for need in needs.found)
    return required and uncertainty_of(*values, *options) is not Uncertainty.ANY
