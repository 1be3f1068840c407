"""One workflow under the linter, with what several rules want to know of it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from cclmatrix.expressions.evaluate import Context
from cclmatrix.gha.callees import Callees
from cclmatrix.gha.events import Occasion, occasions
from cclmatrix.gha.model import Job, Workflow, scalars
from cclmatrix.gha.rows import matrix_rows
from cclmatrix.gha.scopes import Block
from cclmatrix.permissions.inputs import with_env
from cclmatrix.permissions.needs import Needs
from cclmatrix.permissions.settings import Settings
from cclmatrix.permissions.trail import MAX_VISITS, TooMuchWork
from cclmatrix.permissions.walk import Walker


@dataclass(frozen=True, kw_only=True, eq=False)
class Subject:
    workflow: Workflow
    settings: Settings
    callees: Callees
    walker: Walker

    @cached_property
    def needs(self) -> dict[Occasion, dict[Job, Needs]]:
        kinds = list(occasions(self.workflow))
        found = self.walker.workflow_needs(self.workflow, (kind.context for kind in kinds))
        return dict(zip(kinds, found, strict=True))

    @cached_property
    def needs_in_any_run(self) -> dict[Job, Needs]:
        runs = self.needs.values()
        return {
            job: Needs.union(run[job] for run in runs if job in run)
            for job in self.workflow.jobs.values()
            if any(job in run for run in runs)
        }

    @cached_property
    def words(self) -> dict[Job, str]:
        """Every value in each job, for a quick look before a slow one."""
        jobs = self.workflow.jobs.values()
        return {job: "\n".join(scalar.text for scalar in scalars(job.node)) for job in jobs}

    def blocks(self) -> Iterator[tuple[Block, str | None]]:
        """Each `permissions` block, with its job's name."""
        if self.workflow.block:
            yield self.workflow.block, None
        for job in self.workflow.jobs.values():
            if job.own_block:
                yield job.own_block, job.name

    def rows(self, job: Job) -> Iterator[Context]:
        """The job's context in each row of its matrix, whatever the event."""
        return (with_env(job.node, context) for context in self._rows[job])

    @cached_property
    def _rows(self) -> dict[Job, list[Context]]:
        outer = with_env(self.workflow.node, {})
        rows: dict[Job, list[Context]] = {}
        count = 0
        for job in self.workflow.jobs.values():
            rows[job] = [{**outer, "matrix": row} for row in matrix_rows(job, outer)]
            if (count := count + len(rows[job])) > MAX_VISITS:
                raise TooMuchWork
        return rows
