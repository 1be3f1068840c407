"""What `list` shows: the jobs, and how far each backend is covered on each event."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from cclmatrix.backends import VENDORS
from cclmatrix.matrix.plan import Job, Plan, RawJob
from cclmatrix.report import console
from cclmatrix.workflows.conditions import condition_expression
from cclmatrix.workflows.render import render
from cclmatrix.workflows.rendered_job import RenderedJob

_KINDS = ("tested", "built", "disabled")


@dataclass(frozen=True, kw_only=True)
class _Coverage:
    backend: str
    event: str
    jobs: list[Job]

    @property
    def status(self) -> str:
        kinds = set(map(_kind, self.jobs))
        return next((kind for kind in _KINDS if kind in kinds), "none")

    @property
    def conditional(self) -> bool:
        """Whether a run on this event can start none of the jobs that give the status."""
        deciding = [job for job in self.jobs if _kind(job) == self.status != "disabled"]
        return bool(deciding) and not any(
            job.condition.always_holds(self.event) for job in deciding
        )

    def __str__(self) -> str:
        counts = Counter(map(_kind, self.jobs))
        words = {"built": "only built" if self.status == "built" else "built"}
        cell = ", ".join(f"{counts[k]} {words.get(k, k)}" for k in _KINDS if counts[k]) or "nothing"
        return f"{cell} (some runs)" if self.conditional else cell


def list_jobs(plan: Plan, *, as_json: bool) -> None:
    entries = render(plan).entries
    if as_json:
        console.say(console.json_text(_document(plan, entries)))
        return
    rows = [
        [
            job.id,
            job.runner.name,
            ", ".join(job.events),
            "; ".join(_notes(job, plan, entries[job.id])),
        ]
        for job in plan.jobs.values()
    ]
    rows += (
        [
            job.key,
            "",
            ", ".join(workflow.triggers.events),
            "; ".join(_raw_notes(job, workflow.name)),
        ]
        for workflow in plan.workflows
        for job in workflow.raw_jobs
    )
    console.table(["job", "runner", "events", "notes"], rows)
    console.say()
    cells = ([cell.backend, cell.event, str(cell)] for cell in _coverage(plan))
    console.table(["backend", "event", "gets"], cells)


def _document(plan: Plan, entries: Mapping[str, RenderedJob]) -> dict[str, object]:
    coverage = [
        {
            "backend": cell.backend,
            "event": cell.event,
            "status": cell.status,
            "conditional": cell.conditional,
            "jobs": [job.id for job in cell.jobs],
        }
        for cell in _coverage(plan)
    ]
    return {
        "jobs": [_job_json(job, entries[job.id]) for job in plan.jobs.values()],
        "raw_jobs": [
            {"key": job.key, "workflow": workflow.name, "needs": (*job.needs, *job.raw_needs)}
            for workflow in plan.workflows
            for job in workflow.raw_jobs
        ],
        "coverage": coverage,
    }


def _kind(job: Job) -> str:
    """Only a smoke run proves that a job tests. Without one, any sign of a build decides."""
    if job.disabled:
        return "disabled"
    stage = job.stage.lower()
    # The first such word says what the stage does: test-compile tests, and build-tests builds.
    word = re.search("build|compile|test", stage)
    if (word and word[0] != "test") or (job.artifacts and not word):
        return "tested" if job.smoke else "built"
    return "built" if job.torch.request == "none" and not word else "tested"


def _coverage(plan: Plan) -> list[_Coverage]:
    events = dict.fromkeys(event for flow in plan.workflows for event in flow.triggers.events)
    # A `once` stage with no torch publishes or reports, and covers no backend.
    jobs = [job for job in plan.jobs.values() if not (job.once and job.torch.request == "none")]
    backends = dict.fromkeys(job.backend.name for job in jobs)
    jobs = [job for job in jobs if not job.never_due]
    return [
        _Coverage(
            backend=backend,
            event=event,
            jobs=[job for job in jobs if job.backend.name == backend and event in job.events],
        )
        for backend in backends
        for event in events
    ]


def _notes(job: Job, plan: Plan, entry: RenderedJob) -> Iterator[str]:
    if job.disabled:
        yield f"disabled: {job.disabled}"
    if job.allow_failure:
        yield f"may fail: {job.allow_failure}"
    if job.never_due and not job.disabled:
        yield "never due"
    if job.once:
        yield "once"
    stages = dict.fromkeys(plan.jobs[need].stage for need in (*job.needs, *job.waits_for))
    if stages or job.raw_needs:
        verdict = "" if job.if_needs == "passed" else f" {job.if_needs}"
        yield "after " + ", ".join([*stages, *job.raw_needs]) + verdict
    if "id-token" in entry.access.permissions:
        yield "id-token, not for forks" if entry.guarded else "id-token"
    elif entry.guarded:
        yield "not for forks"


def _raw_notes(job: RawJob, workflow: str) -> Iterator[str]:
    yield f"raw job of {workflow}, on GitHub only"
    if job.disabled:
        yield f"disabled: {job.disabled}"
    if job.stages or job.raw_needs:
        yield "after " + ", ".join([*job.stages, *job.raw_needs])


def _job_json(job: Job, entry: RenderedJob) -> dict[str, object]:
    versions = {job.toolkit.vendor.toolkit: job.toolkit.version or True} if job.toolkit else {}
    return {
        "id": job.id,
        "workflow": job.workflow,
        "stage": job.stage,
        "backend": job.backend.name,
        "python": job.python,
        "torch": job.torch.request,
        "needs": job.needs,
        "waits_for": (*job.waits_for, *job.raw_needs),
        "if_needs": job.if_needs,
        "once": job.once,
        "shard": job.shard and job.shard.number,
        "shards": job.shard.count if job.shard else 1,
        "permissions": entry.access.permissions,
        **{vendor.toolkit: versions.get(vendor.toolkit) for vendor in VENDORS},
        "variant": job.variant,
        "index": job.torch.indexes,
        "runner": job.runner.name,
        "executor": job.runner.executor,
        "container": job.container and job.container.image,
        "ranks": job.ranks,
        "gpus": job.gpus,
        "nodes": job.nodes,
        "timeout": job.timeout,
        "events": job.events,
        "condition": str(condition_expression(job.condition)) or None,
        "never_due": job.never_due,
        "fork_guard": entry.guarded,
        "allow_failure": job.allow_failure,
        "disabled": job.disabled,
    }
