"""Order stages and raw jobs by their `needs`, and work out what a job inherits from its needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cclmatrix.errors import Place, did_you_mean
from cclmatrix.matrix.conditions import any_condition, condition_of
from cclmatrix.matrix.plan import Condition, Job, RawJob, Rule, Yaml, github_key
from cclmatrix.matrix.section import Faults
from cclmatrix.matrix.workflow_model import StageSpec, WorkflowSpec


@dataclass(frozen=True)
class StageNeed:
    """One name in `needs`, and the jobs that it stands for."""

    jobs: Sequence[Job | RawJob]
    only_waits: bool = False  # they are several targets' jobs, and hand over no files


@dataclass(frozen=True, kw_only=True)
class Inherited:
    condition: Condition
    allow_failure: str | None
    disabled: str | None


def raw_job_needs(job: Mapping[str, Yaml]) -> list[str]:
    needs = job.get("needs") or []
    return [str(need) for need in (needs if isinstance(needs, list) else [needs])]


def in_order_of_need(
    stages: Mapping[str, StageSpec], spec: WorkflowSpec, faults: Faults
) -> list[str]:
    """The stages and raw jobs in the file's order, except that each comes after its needs."""
    needs: dict[str, list[tuple[str, Place]]] = {}
    for name, stage in stages.items():
        needs[name] = [(need, stage.place("needs", n)) for n, need in enumerate(stage.needs)]
    for name, job in spec.jobs.items():
        if name in stages:
            faults.drop(spec.place("jobs", name, "[key]"), f"a stage has the name '{name}' too.")
            continue
        listed = enumerate(raw_job_needs(job))
        needs[name] = [(need, spec.place("jobs", name, "needs", n)) for n, need in listed]
    ordered: list[str] = []

    def visit(name: str, chain: list[str]) -> None:
        if name in ordered:
            return
        chain = [*chain, name]
        for need, place in needs[name]:
            if need not in needs:
                kind = "stage or raw job" if spec.jobs else "stage"
                faults.drop(place, f"unknown {kind} '{need}'.{did_you_mean(need, needs)}")
            elif need in chain:
                cycle = " -> ".join([*chain[chain.index(need) :], need])
                faults.drop(place, f"`needs` forms a cycle: {cycle}.")
            else:
                visit(need, chain)
        ordered.append(name)

    for name in needs:
        visit(name, [])
    return ordered


def inherit(needs: Sequence[StageNeed], stage: StageSpec) -> Inherited:
    """A job is due only when a job of each need is; after `failed` or `finished`, of any need."""
    groups = [need.jobs for need in needs if need.jobs]
    if stage.if_needs != "passed" and groups:
        groups = [[job for group in groups for job in group]]
    conditions = []
    for group in groups:
        enabled = [job for job in group if not job.disabled] or group
        conditions.append(any_condition(_runs_when(job, stage) for job in enabled))
    # A job that is skipped when its need fails must be excused along with that need.
    needed = [job for need in needs if not need.only_waits for job in need.jobs]
    skipped_with = [] if stage.once or stage.if_needs != "passed" else needed
    excuses = (job.allow_failure for job in skipped_with if isinstance(job, Job))
    return Inherited(
        condition=condition_of((), conditions),
        allow_failure=next(filter(None, excuses), None),
        disabled=why_disabled(groups),
    )


def why_disabled(needs: Sequence[Sequence[Job | RawJob]]) -> str | None:
    """The reason of a need whose jobs are all disabled."""
    return next((g[0].disabled for g in needs if g and all(job.disabled for job in g)), None)


def _runs_when(need: Job | RawJob, stage: StageSpec) -> Condition:
    if isinstance(need, RawJob):
        may_be_skipped = "if" in need.keys or need.needs or need.raw_needs
        waits = may_be_skipped and stage.if_needs == "passed"
        return _unless_skipped(need.key) if waits else Condition()
    if need.if_needs == "failed":
        return condition_of((), [need.condition, _unless_skipped(github_key(need.id))])
    return need.condition


def _unless_skipped(key: str) -> Condition:
    return Condition(unless=(Rule(expression=f"needs.{key}.result == 'skipped'"),))
