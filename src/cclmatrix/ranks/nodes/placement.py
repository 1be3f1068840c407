"""Read this process's place in a world that torchrun or srun started."""

from __future__ import annotations

import re
import shutil
import subprocess
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from cclmatrix.errors import BadInput

_DERIVED_PORTS = range(20_000, 30_000)  # below those that the kernel hands out


@dataclass(frozen=True, kw_only=True)
class Placement:
    """This process is one of several tasks, each of which starts an equal share of the ranks."""

    engine: str
    task: int
    tasks: int
    local_task: int
    local_tasks: int  # on this machine
    address: str  # of the first task's machine
    port: int
    port_has_a_store: bool = False  # torchrun's agent listens there
    run: str = ""  # tells this world's tasks from another's
    owns_its_devices: bool = False  # Slurm shows it only its own GPUs

    def ranks_for_each_task(self, world_size: int | None) -> int | None:
        """None means one for each GPU of the machine."""
        if world_size is None:
            return None if self.engine == "srun" and self.local_tasks == 1 else 1
        if world_size % self.tasks:
            raise BadInput(
                f"--ranks is the size of the whole world, and {world_size} ranks cannot be shared "
                f"among the {self.tasks} tasks that {self.engine} started"
            )
        return world_size // self.tasks


def detect(env: Mapping[str, str]) -> Placement | None:
    """None when this process is on its own."""
    if all(name in env for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")):
        placement = _under_torchrun(env)
    elif "SLURM_STEP_NUM_TASKS" in env and "SLURM_PROCID" in env:  # not so in a batch script
        if _number(env, "SLURM_STEP_NUM_TASKS") == 1:
            return None
        placement = _under_srun(env)
    else:
        return None
    if not 0 <= placement.task < placement.tasks:
        raise BadInput(f"the environment makes this task {placement.task} of {placement.tasks}")
    return placement if placement.tasks > 1 or "TORCHELASTIC_RUN_ID" in env else None


def _under_torchrun(env: Mapping[str, str]) -> Placement:
    return Placement(
        engine="torchrun",
        task=_number(env, "RANK"),
        tasks=_number(env, "WORLD_SIZE"),
        local_task=_number(env, "LOCAL_RANK", 0),
        local_tasks=_number(env, "LOCAL_WORLD_SIZE", 1),
        address=env["MASTER_ADDR"],
        port=_number(env, "MASTER_PORT"),
        port_has_a_store=env.get("TORCHELASTIC_USE_AGENT_STORE") == "True",
        run=env.get("TORCHELASTIC_RUN_ID", ""),
    )


def _under_srun(env: Mapping[str, str]) -> Placement:
    run = f"{env.get('SLURM_JOB_ID')}.{env.get('SLURM_STEP_ID')}"
    return Placement(
        engine="srun",
        task=_number(env, "SLURM_PROCID"),
        tasks=_number(env, "SLURM_STEP_NUM_TASKS"),
        local_task=_number(env, "SLURM_LOCALID", 0),
        local_tasks=_local_tasks(env),
        address=env.get("MASTER_ADDR")
        or _address_of(first_host(env.get("SLURM_STEP_NODELIST", ""))),
        port=_number(env, "MASTER_PORT", derived_port(run)),
        run=run,
        owns_its_devices=_is_bound_to_gpus(env),
    )


def derived_port(run: str) -> int:
    """A port on which the tasks of one run agree without talking to each other."""
    return _DERIVED_PORTS[zlib.crc32(run.encode()) % len(_DERIVED_PORTS)]


def _local_tasks(env: Mapping[str, str]) -> int:
    """From a list such as `2(x3),1`: two tasks on each of three nodes, and one on the fourth."""
    listed, node = env.get("SLURM_STEP_TASKS_PER_NODE", ""), _number(env, "SLURM_NODEID", 0)
    nodes_so_far = 0
    for entry in listed.split(","):
        found = re.fullmatch(r"([1-9][0-9]{0,8})(?:\(x([0-9]{1,9})\))?", entry)
        if not found:
            break
        nodes_so_far += int(found[2] or 1)
        if 0 <= node < nodes_so_far:
            return int(found[1])
    raise BadInput(
        f"SLURM_STEP_TASKS_PER_NODE is {listed!r} in the environment, "
        f"which gives no count for node {node}"
    )


def _is_bound_to_gpus(env: Mapping[str, str]) -> bool:
    """salloc and sbatch export the first two. srun exports one of the rest, by its release."""
    if "SLURM_GPUS_PER_TASK" in env or env.get("SLURM_GPU_BIND", "none") != "none":
        return True
    names = ("SLURMD_TRES_BIND", "SLURM_TRES_BIND", "SLURM_TRES_PER_TASK")
    return any(re.search(r"\bgpu[:=](?!(verbose,)?none)", env.get(name, "")) for name in names)


def first_host(hostlist: str) -> str:
    """`gpu[07-09,12],cpu1` begins with `gpu07`."""
    first = re.sub(r"\[([0-9]+)(?:[-,][0-9]+)*\]", r"\1", hostlist).partition(",")[0]
    if not re.fullmatch(r"\w[\w.-]*", first, re.ASCII):
        raise BadInput(f"SLURM_STEP_NODELIST is {hostlist!r} in the environment, not a host list")
    return first


def _address_of(node: str) -> str:
    """Slurm's name for a node need not be its name on the network. Containers lack scontrol."""
    if not shutil.which("scontrol"):
        return node
    try:
        shown = subprocess.check_output(["scontrol", "show", "node", node], text=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return node
    address = re.search(r"\bNodeAddr=(\S+)", shown)
    return address[1] if address else node


def _number(env: Mapping[str, str], name: str, default: int | None = None) -> int:
    try:
        return int(env.get(name, str(default)))
    except ValueError:
        raise BadInput(f"{name} is {env.get(name)!r} in the environment, not a number") from None
