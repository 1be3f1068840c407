"""NCCL, RCCL and DataLoader workers outgrow a container's default /dev/shm."""

from __future__ import annotations

import re
from collections.abc import Iterator

from cclmatrix.lint.finding import Finding, Rule
from cclmatrix.lint.hardware import gpu_containers
from cclmatrix.lint.subject import Subject

_SETS_IT = re.compile(r"""--shm-size|--ipc[= ]+["']?host|/dev/shm""")


def _check(subject: Subject) -> Iterator[Finding]:
    for container in gpu_containers(subject):
        if not _SETS_IT.search(container.flags):
            yield RULE.finding(
                container.place,
                f"the {container.vendor.toolkit_title} container of job '{container.job.name}' "
                "has the default 64 MB of shared memory, too little for collectives.",
                job=container.job.name,
                fix=container.with_flags("--shm-size=8g"),
            )


RULE = Rule(
    id="default-shared-memory",
    severity="warning",
    summary="A GPU container keeps the default shared memory",
    check=_check,
)
