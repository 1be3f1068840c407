"""Hold a Slurm allocation for the length of a job."""

from __future__ import annotations

import math
import os
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.host.machine import LocalMachine
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.matrix.plan import Job
from cclmatrix.process import capture

_SLURM_SETTINGS = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS")
_GPU_REQUEST = re.compile(
    r"(?:^| )(?:--gpus|-G|--(?:gres|tres-per-task)[= ](?:\S*,)?(?:gres[:/])?gpu\b)"
)
# salloc exports the task counts only to a command, and not with --no-shell. So it runs one in the
# background, which writes them to the file $1 and then waits for the end of the job.
_HOLD_ALLOCATION = """
file=$1; shift
"$@" bash -c 'env -0 >"$0.part" && mv "$0.part" "$0" && exec sleep infinity' "$file" &
until [[ -e $file ]]; do kill -0 $! 2>/dev/null || { wait $!; exit; }; sleep 0.1; done
"""
# Without this, a script's own srun would take our one task for the size of the allocation.
_AS_BATCH_SCRIPT = """
for name in "${!SLURM_@}" "${!SRUN_@}" SLURMD_TRES_BIND; do
  [[ $name == SLURM_[CG]PUS_ON_NODE ]] || unset "$name"
done
exec env "$@"
"""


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
    if job.gpus and not _GPU_REQUEST.search(" ".join(slurm.flags)):
        one_for_each_rank = min(job.ranks // job.nodes, job.runner.gpus)
        flags.append(f"--gpus-per-node={max(job.gpus, one_for_each_rank)}")
    return [*flags, *slurm.flags]


def allocate(job: Job, shell: Shell) -> Allocation:
    # The runner may itself be a Slurm job, whose variables would affect our allocation.
    settings = {name: shell.env[name] for name in _SLURM_SETTINGS if name in shell.env}
    shell.env = {n: v for n, v in shell.env.items() if not n.startswith("SLURM_")} | settings
    exported = _run_salloc(job, shell, settings)
    number = exported["SLURM_JOB_ID"]
    gpus = _gpus_by_node(number, shell.env)
    if gpus and min(gpus) < job.gpus:
        raise CheckFailed(
            f"the job needs {job.gpus} GPUs on each node, and Slurm gave one node {min(gpus)}. "
            f"Put --gpus-per-node={job.gpus} in `launcher-flags`."
        )
    variables = settings | exported | {"SLURM_OVERLAP": "1"}
    shell.env |= variables

    def step(nodes: int, gpus: Sequence[int]) -> tuple[str, ...]:
        """One task on each node, with all of that node's GPUs, whatever the allocation's shape."""
        return (
            *("env", *(f"--unset={name}" for name in exported), "srun", f"--jobid={number}"),
            *(f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--export=ALL"),
            # A step would inherit the job's --gpus, which it cannot fit, or its --gpus-per-task.
            *([f"--gpus-per-node={min(gpus)}"] if gpus and min(gpus) else []),
            # These keep the other nodes running, so that they can report a lost node.
            *("--no-kill", "--kill-on-bad-exit=0"),
        )

    as_batch_script = ("bash", "-c", _AS_BATCH_SCRIPT, "bash", *_assignments(variables))
    return Allocation(
        on_every_node=step(job.nodes, gpus), on_first_node=(*step(1, gpus[:1]), *as_batch_script)
    )


def _run_salloc(job: Job, shell: Shell, settings: Mapping[str, str]) -> dict[str, str]:
    """Wait for the nodes, and return the variables that describe them."""
    # Cancelled by name, which unlike the number is known while the job is still queued.
    name = f"{job.id}-{uuid.uuid4().hex[:8]}"
    scancel = ["env", *_assignments(settings), shell.which("scancel") or "scancel"]
    shell.supervisor.at_end([*scancel, f"--name={name}"])
    # Slurm's own limit releases the nodes should this whole machine be lost.
    minutes = math.ceil(min(shell.supervisor.seconds_left, job.timeout) / 60)
    salloc = ["salloc", f"--time={minutes}", *allocation_flags(job), "--no-kill"]
    file = shell.scratch / "allocation"
    finished = shell.run(
        ["bash", "-c", _HOLD_ALLOCATION, "bash", file, *salloc, f"--job-name={name}"]
    )
    if not file.exists():
        raise CheckFailed(f"Slurm gave no allocation: {finished.last_line or finished}")
    entries = (entry.partition("=") for entry in os.fsdecode(file.read_bytes()).split("\0"))
    return {
        name: value
        for name, _, value in entries
        if name.startswith("SLURM_") and name not in shell.env
    }


def _gpus_by_node(job_number: str, env: Mapping[str, str]) -> list[int]:
    """One count for each run of nodes that got the same, in the nodes' order."""
    shown = capture(["scontrol", "--details", "show", "job", job_number], env=env).stdout
    return [
        sum(map(int, re.findall(r"\bgpu(?::[^:(,]+|:\(null\))?:(\d+)\(", resources)))
        for resources in re.findall(r"^\s+Nodes=\S+ .*\bGRES=(\S*)", shown, re.MULTILINE)
    ]


def _assignments(variables: Mapping[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in variables.items()]
