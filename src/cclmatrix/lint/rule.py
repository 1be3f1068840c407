"""What a rule is, what it is given, and what it reports."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from textwrap import indent
from typing import Literal

from cclmatrix.errors import Place
from cclmatrix.expressions.evaluate import Context, value_of
from cclmatrix.expressions.values import as_written
from cclmatrix.gha.callees import Callees
from cclmatrix.gha.contexts import with_env
from cclmatrix.gha.events import RunKind, run_kinds
from cclmatrix.gha.model import GitHubJob, GitHubWorkflow, scalars
from cclmatrix.gha.rows import matrix_rows
from cclmatrix.gha.scopes import Block
from cclmatrix.permissions.frame import MAX_VISITS, TooMuchWork
from cclmatrix.permissions.needs import Hop, Needs
from cclmatrix.permissions.settings import LintSettings
from cclmatrix.permissions.walk import Walker
from cclmatrix.yamlfile import Node

Severity = Literal["error", "warning"]


@dataclass(frozen=True, kw_only=True)
class LintFinding:
    rule: str
    severity: Severity
    place: Place
    message: str
    job: str | None = None
    chain: tuple[Hop, ...] = ()  # from the job to the cause
    fix: str = ""  # the lines to add
    grants: Mapping[str, str] = field(default_factory=dict)  # the job's block after `--fix`

    @property
    def details(self) -> str:
        """The message, then the chain, then the lines to add."""
        lines = [self.message, *(f"  {hop}" for hop in self.chain)]
        if self.fix:
            lines += ["  write:", indent(self.fix, "    ")]
        return "\n".join(lines)

    def __str__(self) -> str:
        return f"{self.place}: {self.severity}[{self.rule}]: {self.details}"


@dataclass(frozen=True, kw_only=True)
class LintRule:
    id: str
    severity: Severity  # at its worst
    summary: str
    check: Callable[[LintedWorkflow], Iterable[LintFinding]] = lambda linted: ()

    def finding(
        self,
        place: Place,
        message: str,
        *,
        job: str | None = None,
        chain: tuple[Hop, ...] = (),
        fix: str = "",
        severity: Severity | None = None,
    ) -> LintFinding:
        return LintFinding(
            rule=self.id,
            severity=severity or self.severity,
            place=place,
            message=message,
            job=job,
            chain=chain,
            fix=fix,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class LintedWorkflow:
    """One workflow under the linter, with what several rules want to know of it."""

    workflow: GitHubWorkflow
    settings: LintSettings
    callees: Callees
    walker: Walker

    @cached_property
    def needs(self) -> dict[RunKind, dict[GitHubJob, Needs]]:
        kinds = list(run_kinds(self.workflow))
        found = self.walker.workflow_needs(self.workflow, (kind.context for kind in kinds))
        return dict(zip(kinds, found, strict=True))

    @cached_property
    def needs_in_any_run(self) -> dict[GitHubJob, Needs]:
        runs = self.needs.values()
        return {
            job: Needs.union(run[job] for run in runs if job in run)
            for job in self.workflow.jobs.values()
            if any(job in run for run in runs)
        }

    @cached_property
    def words(self) -> dict[GitHubJob, str]:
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

    def rows(self, job: GitHubJob) -> Iterator[Context]:
        """The job's context in each row of its matrix, whatever the event."""
        return (with_env(job.node, context) for context in self._rows[job])

    @cached_property
    def _rows(self) -> dict[GitHubJob, list[Context]]:
        outer = with_env(self.workflow.node, {})
        rows: dict[GitHubJob, list[Context]] = {}
        count = 0
        for job in self.workflow.jobs.values():
            rows[job] = [{**outer, "matrix": row} for row in matrix_rows(job, outer)]
            if (count := count + len(rows[job])) > MAX_VISITS:
                raise TooMuchWork
        return rows


def evaluated_text(node: Node | None, context: Context) -> str:
    """The text in `node`, with each expression that is not known left in its braces."""
    return "\n".join(as_written(value_of(scalar, context)) for scalar in scalars(node))
