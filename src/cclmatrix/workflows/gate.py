"""What the gate's template is told: each job's result, whether it was due, and any excuse."""

from __future__ import annotations

from collections.abc import Mapping

from cclmatrix.matrix.plan import Job, RawJob, Workflow
from cclmatrix.workflows import conditions, raw_jobs
from cclmatrix.workflows.rendered_job import RenderedJob
from cclmatrix.workflows.results import AnyJob, Results, key_of
from cclmatrix.workflows.yamltext import Evaluated, as_text

_RAW_EXCUSE = "it has continue-on-error"


def gate_values(
    workflow: Workflow, results: Results, inspect: list[RenderedJob], jobs: list[RenderedJob]
) -> dict[str, object]:
    """`jobs` are those that are not disabled, and `inspect` holds that job if there is one."""
    entries = {entry.key: entry for entry in jobs}
    enabled = [job for job in workflow.jobs if not job.disabled]
    every_job: list[AnyJob] = [*workflow.jobs, *workflow.raw_jobs]
    rows = [f"{entry.name} ${{{{ {entry.result} }}}} true -" for entry in inspect]
    rows += (_row(job, entries, results) for job in every_job)
    rows += (_check_row(*each, entries, results) for each in results.shard_checks.items())
    titles = (job.backend.title for job in enabled if entries[key_of(job)].guarded)
    withheld = {what for e in jobs if e.guarded for what in e.access.withheld_from_forks}
    return {
        "workflow": workflow,
        "guarded_backends": " and ".join(dict.fromkeys(titles)) or workflow.backend.title,
        "sharded": {},  # a copy of an earlier gate.yml.j2 reads it
        "tokenless": conditions.untrusted_author(workflow) if withheld else "",
        "withheld": " or ".join(sorted(withheld)),
        "rows": {
            f"CCL_ROW_{number:0{len(str(len(rows)))}}": Evaluated(row)
            for number, row in enumerate(rows, 1)
        },
    }


def _row(job: AnyJob, entries: Mapping[str, RenderedJob], results: Results) -> str:
    name = job.id if isinstance(job, Job) else job.key
    if job.disabled:
        return f"{name} disabled false - {as_text(job.disabled)}"
    entry = entries[key_of(job)]
    if isinstance(job, Job):
        result, excuse = entry.result, str(as_text(job.allow_failure or ""))
        due = conditions.is_due(job.condition, results.is_triggered(job))
        chain = [job, *results.ancestors_of(job)]
    else:
        result, excuse = _raw_result(job, entry)
        due, chain = raw_jobs.raw_job_is_due(job, results), [job]
    token = "token" if any(entries[key_of(each)].guarded for each in chain) else "-"
    return f"{name} ${{{{ {result} }}}} {due} {token} {excuse}".strip()


def _raw_result(job: RawJob, entry: RenderedJob) -> tuple[str, str]:
    """The expression for a raw job's result, and the excuse for one that is not 'success'."""
    result = f"needs.{job.key}.result"
    if raw_jobs.reports_its_status(job):
        return entry.result, _RAW_EXCUSE
    if not entry.hides_failure:
        return result, ""
    excuse = f"${{{{ {result} == 'success' && '{_RAW_EXCUSE}' || '' }}}}"
    return f"{result} == 'success' && 'unknown' || {result}", excuse


def _check_row(
    target: str, check: Job, entries: Mapping[str, RenderedJob], results: Results
) -> str:
    result, due = entries[check.id].result, results.shards_passed(check).evaluated
    return f"{target} ${{{{ {result} }}}} {due} - {as_text(check.allow_failure or '')}".strip()
