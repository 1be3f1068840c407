"""Before torch is installed: is there room on the disk, and are the GPUs free?"""

from __future__ import annotations

import time
from collections.abc import Iterable

from cclmatrix.jobs.host.machine import LocalMachine, free_disk
from cclmatrix.jobs.host.slurm import goes_through_slurm
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.lock import GpuProcess, Hardware
from cclmatrix.matrix.plan import Job
from cclmatrix.report import console

GPU_WAIT_SECONDS = 20.0  # enough for the ranks of a cancelled job to exit
_POLL_SECONDS = 1.0
_CPU_TORCH_GIGABYTES = 0.7


def look_at_machine(context: RunContext, machine: LocalMachine, shell: Shell) -> Hardware:
    """Warn of what may fail the job later, and return the hardware as the lock should show it."""
    job, free = context.job, free_disk(context.paths.state)
    if shortage := why_disk_is_short(job, free):
        console.warn(f"{shortage} in {context.paths.state}")
    holders = None if goes_through_slurm(job, machine) else _wait_for_gpus(job, machine, shell)
    processes = None if holders is None else tuple(holders)
    return machine.hardware.model_copy(update={"free_disk": free, "gpu_processes": processes})


def why_disk_is_short(job: Job, free: int) -> str | None:
    needed = job.toolkit.vendor.installed_gigabytes if job.toolkit else _CPU_TORCH_GIGABYTES
    if not job.torch.from_index or free >= needed * 1e9:
        return None
    build = job.toolkit.vendor.toolkit_title if job.toolkit else "CPU"
    return f"torch's {build} build takes {needed} GB or more, and {free / 1e9:.1f} GB is free"


def _wait_for_gpus(job: Job, machine: LocalMachine, shell: Shell) -> list[GpuProcess] | None:
    """Give other processes a short while to leave the job's GPUs, and return those that stay.

    They are never ended: they may be somebody's work.
    """
    if not job.gpus or not job.vendor:
        return None
    seconds = min(GPU_WAIT_SECONDS, shell.supervisor.seconds_left / 10)
    deadline = time.monotonic() + seconds
    if holders := machine.gpu_processes(job.vendor, shell.env):
        console.say(f"waiting up to {seconds:.0f} s for GPU memory: {describe_holders(holders)}")
    elif holders is None:
        console.say(f"{job.vendor.name}'s driver does not say whether these GPUs are in use")
    while holders and time.monotonic() < deadline:
        time.sleep(min(_POLL_SECONDS, seconds))
        holders = machine.gpu_processes(job.vendor, shell.env)
    if holders:
        console.warn(
            f"other processes hold GPU memory, so this job may run out of it: "
            f"{describe_holders(holders)}"
        )
    return holders


def describe_holders(holders: Iterable[GpuProcess]) -> str:
    return "; ".join(
        f"{_who(holder)} holds {holder.memory >> 20} MiB of GPU {holder.gpu}" for holder in holders
    )


def _who(holder: GpuProcess) -> str:
    if holder.pid is None:
        return "a process that cannot be seen from here"
    return f"{holder.name} (PID {holder.pid})" if holder.name else f"PID {holder.pid}"
