"""A container sees no GPU unless it is given the devices."""

from __future__ import annotations

from collections.abc import Iterator

from cclmatrix.lint.finding import Finding, Rule
from cclmatrix.lint.hardware import gpu_containers
from cclmatrix.lint.subject import Subject


def _check(subject: Subject) -> Iterator[Finding]:
    for container in gpu_containers(subject):
        if not container.has_devices:
            yield RULE.finding(
                container.place,
                f"the {container.vendor.toolkit_title} container of job '{container.job.name}' "
                "is not given its GPU devices. Unless the runner adds them, GPU tests will skip.",
                job=container.job.name,
                fix=container.with_flags(" ".join(container.vendor.container_flags)),
            )


RULE = Rule(
    id="missing-gpu-devices",
    severity="warning",
    summary="A GPU container is not given its devices",
    check=_check,
)
