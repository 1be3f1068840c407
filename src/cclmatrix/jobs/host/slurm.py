"""Hold a Slurm allocation for the length of a job."""

from __future__ import annotations

import math
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.host.machine import LocalMachine
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.matrix.plan import Job
from cclmatrix.process import capture

_SLURM_SETTINGS = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS")
# Without this, a script's own srun would take our one task for the size of the allocation.
_UNSET_STEP_VARIABLES = 'unset "${!SLURM_@}" "${!SRUN_@}"; exec env "$@"'


@dataclass(frozen=True, kw_only=True)
class Allocation:
    on_every_node: tuple[str, ...] = ()  # what to put before a command; nothing without Slurm
    on_first_node: tuple[str, ...] = ()


def goes_through_slurm(job: Job, machine: LocalMachine) -> bool:
    """A job for one node also runs on a machine that has no Slurm."""
    return job.runner.slurm is not None and (job.nodes > 1 or machine.has_slurm)


def allocation_flags(job: Job) -> list[str]:
    slurm = job.runner.slurm
    assert slurm
    flags = [f"--nodes={job.nodes}"]
    flags += [f"--partition={slurm.partition}"] if slurm.partition else []
    flags += [f"--account={slurm.account}"] if slurm.account else []
    if job.gpus and not any(flag.startswith(("--gpus", "--gres", "-G")) for flag in slurm.flags):
        one_for_each_rank = min(job.ranks // job.nodes, job.runner.gpus)
        flags.append(f"--gpus-per-node={max(job.gpus, one_for_each_rank)}")
    return [*flags, *slurm.flags]


def allocate(job: Job, shell: Shell) -> Allocation:
    # The runner may itself be a Slurm job, whose variables would affect our allocation.
    settings = {name: shell.env[name] for name in _SLURM_SETTINGS if name in shell.env}
    shell.env = {n: v for n, v in shell.env.items() if not n.startswith("SLURM_")} | settings
    scancel = ["env", *_assignments(settings), shell.which("scancel") or "scancel"]
    # By name, which unlike the number is known while the job is still queued.
    name = f"{job.id}-{uuid.uuid4().hex[:8]}"
    shell.supervisor.at_end([*scancel, f"--name={name}"])
    # Slurm's own limit releases the nodes should this whole machine be lost.
    minutes = math.ceil(min(shell.supervisor.seconds_left, job.timeout) / 60)
    command = ["salloc", f"--time={minutes}", *allocation_flags(job), "--no-shell", "--no-kill"]
    finished = shell.run([*command, f"--job-name={name}"])
    granted = re.search(r"Granted job allocation (\d+)", finished.tail)
    if finished.status or not granted:
        raise CheckFailed(f"Slurm gave no allocation: {finished.last_line or finished}")

    nodes = capture(["squeue", "--noheader", f"--jobs={granted[1]}", "--format=%N"], env=shell.env)
    variables = settings | {
        "SLURM_JOB_ID": granted[1],
        "SLURM_JOB_NODELIST": nodes.stdout.strip(),
        "SLURM_NODELIST": nodes.stdout.strip(),
        "SLURM_JOB_NUM_NODES": str(job.nodes),
        "SLURM_NNODES": str(job.nodes),
        "SLURM_OVERLAP": "1",
    }
    shell.env |= variables
    # The last two flags keep the other nodes running, so that they can report a lost node.
    srun = ("srun", f"--jobid={granted[1]}", "--export=ALL", "--no-kill", "--kill-on-bad-exit=0")
    every_node = (f"--nodes={job.nodes}", f"--ntasks={job.nodes}", "--ntasks-per-node=1")
    as_batch_script = ("bash", "-c", _UNSET_STEP_VARIABLES, "bash", *_assignments(variables))
    return Allocation(
        on_every_node=(*srun, *every_node),
        on_first_node=(*srun, "--nodes=1", "--ntasks=1", *as_batch_script),
    )


def _assignments(variables: Mapping[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in variables.items()]
