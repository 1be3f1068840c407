"""What a job needs that this machine lacks. It is checked before any download."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator

from cclmatrix.jobs.host.machine import LocalMachine
from cclmatrix.jobs.host.slurm import goes_through_slurm
from cclmatrix.jobs.install.pythons import NoSuchPython, python_with_torch
from cclmatrix.matrix.plan import Job
from cclmatrix.ranks.choice import shared_memory_needed
from cclmatrix.report import console


def what_is_lacking(job: Job, machine: LocalMachine, *, container: bool = True) -> list[str]:
    """Each reason has the form "needs this; found that"."""
    return list(_lacks(job, machine, container and job.container is not None))


def _lacks(job: Job, machine: LocalMachine, in_container: bool) -> Iterator[str]:
    if not (job.smoke or job.run or console.on_github()):
        yield "needs GitHub, since it has no steps but `first`, `before` and `after`"
    if goes_through_slurm(job, machine):
        if not machine.has_slurm:
            yield f"needs Slurm for its {job.nodes} nodes; found no salloc, srun and scancel"
    elif job.gpus and (vendor := job.vendor):
        inventory = machine.gpus[vendor]
        if len(inventory.usable) < job.gpus:
            others = (s for s in machine.gpus.values() if s.usable and s.vendor != vendor)
            found = ", and ".join([str(inventory), *(f"of {s.vendor.name}'s {s}" for s in others)])
            hint = f". Try --ranks {len(inventory.usable)}" if inventory.usable else ""
            if hint and job.nodes == 1 and job.backend.torch_name in ("nccl", "gloo"):
                hint += ", or --share-gpus"
            yield f"needs {job.gpus} {vendor.name} GPU{'s' * (job.gpus > 1)}; found {found}{hint}"
            return
    if in_container:
        if not machine.engine.program:
            yield (
                f"needs docker or podman for its image; {machine.engine.detail}. "
                "--no-container runs it on the host"
            )
        return
    yield from _lack_of_shared_memory(job, machine)
    if not shutil.which("bash"):
        yield "needs bash; found none on PATH"
    if job.torch.request == "preinstalled" and not job.prepare:  # which may bring one
        try:
            python_with_torch(job.python, os.environ)
        except NoSuchPython as error:
            yield str(error)


def _lack_of_shared_memory(job: Job, machine: LocalMachine) -> Iterator[str]:
    disabled = job.env.get("NCCL_SHM_DISABLE", os.environ.get("NCCL_SHM_DISABLE")) == "1"
    if disabled or job.backend.torch_name != "nccl" or goes_through_slurm(job, machine):
        return
    needed, free = shared_memory_needed(job.gpus), machine.shared_memory
    if free is not None and free < needed:
        yield (
            f"needs {needed >> 20} MiB of /dev/shm; found {free >> 20} MiB free. "
            "A container gets more with --shm-size"
        )
