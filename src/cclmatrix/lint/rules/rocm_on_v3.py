"""test-infra's linux_job_v3 hands its container NVIDIA GPUs only."""

from __future__ import annotations

from collections.abc import Iterator

from cclmatrix.gha.model import child
from cclmatrix.lint.finding import Finding, Rule
from cclmatrix.lint.hardware import spelled
from cclmatrix.lint.subject import Subject


def _check(subject: Subject) -> Iterator[Finding]:
    for job in subject.workflow.jobs.values():
        arch = child(job.node, "with", "gpu-arch-type")
        if not arch or "/linux_job_v3.yml" not in job.uses:
            continue
        if any(spelled(arch, context).lower() == "rocm" for context in subject.rows(job)):
            yield RULE.finding(
                arch.place,
                f"job '{job.name}' asks linux_job_v3 for ROCm, but that passes no AMD device to "
                "its container. Call linux_job_v2 for ROCm.",
                job=job.name,
                fix=f"uses: {job.uses.replace('linux_job_v3', 'linux_job_v2')}",
            )


RULE = Rule(
    id="rocm-on-v3",
    severity="warning",
    summary="A ROCm job calls linux_job_v3",
    check=_check,
)
