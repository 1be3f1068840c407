"""`cclmatrix launch` against torchrun: 16 ranks, one all_reduce, whole process."""

import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from measure import CCLMATRIX, median_seconds, print_ratio

RANKS = 16
ONE_ALL_REDUCE = """\
import os, sys, time
import torch, torch.distributed as dist

dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
assert total.item() == dist.get_world_size()
if len(sys.argv) > 1:  # stand still while memory is measured
    if dist.get_rank() == 0:
        print("ready", flush=True)
    while os.path.exists(sys.argv[1]):
        time.sleep(0.1)
dist.destroy_process_group()
"""


def commands(script, ranks):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    return {
        "launch": [*CCLMATRIX, "launch", f"--ranks={ranks}", script],
        "torchrun": [*torchrun, f"--nproc-per-node={ranks}", script],
    }


def family(root):
    """A process and all its descendants."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    members = [root]
    for member in members:
        members += [pid for pid, parent in parents.items() if parent == member]
    return members


def mebibytes(command):
    """Proportional set size, which counts a shared page once, while every rank is up."""
    with tempfile.NamedTemporaryFile() as hold:
        run = subprocess.Popen(
            [*command, hold.name], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        assert run.stdout.readline().startswith(b"ready")
        rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in family(run.pid))
        total = sum(int(rollup.split("Pss:")[1].split()[0]) for rollup in rollups) / 1024
    run.communicate()
    return total


def main():
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "one_all_reduce.py")
        script.write_text(ONE_ALL_REDUCE)
        both = commands(str(script), RANKS)
        seconds = median_seconds(both, rounds=3)
        memory = {name: mebibytes(command) for name, command in both.items()}
    what = f"launch, {RANKS} ranks, against torchrun"
    print_ratio(f"{what}: time", seconds["launch"], seconds["torchrun"], at_most=0.15)
    print_ratio(f"{what}: memory", memory["launch"], memory["torchrun"], at_most=0.25, unit="MiB")


if __name__ == "__main__":
    main()
