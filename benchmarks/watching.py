"""What watching adds to a small collective."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from launch import commands
from measure import CCLMATRIX, print_ratio

# The two take turns in the same processes, in a shuffled order, so that noise hits both alike.
IN_TURNS = """\
import json, random, time
import torch, torch.distributed as dist

dist.init_process_group("gloo")
tensor = torch.zeros(16)
calls = {"watched": dist.all_reduce, "unwatched": dist.all_reduce.__wrapped__}
times = {name: [] for name in calls}
for name in random.Random(0).choices(list(calls), k=24_000 // dist.get_world_size()):
    started = time.perf_counter()
    calls[name](tensor)
    times[name].append((time.perf_counter() - started) * 1e6)
if dist.get_rank() == 0:
    print(json.dumps(times))
"""
# That leaves out the supervisor, which shares the cores. This does not.
STEADY = """\
import time
import torch, torch.distributed as dist

dist.init_process_group("gloo")
tensor = torch.zeros(16)
dist.barrier()
started = time.perf_counter()
for _ in range(2000):
    dist.all_reduce(tensor)
if dist.get_rank() == 0:
    print((time.perf_counter() - started) / 2000 * 1e6)
dist.barrier()
dist.destroy_process_group()
"""


def output_of(command):
    env = {**os.environ, "OMP_NUM_THREADS": "1"}
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout)


def main():
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "all_reduces.py")
        script.write_text(IN_TURNS)
        for ranks in (2, 4):
            times = output_of([*CCLMATRIX, "launch", f"--ranks={ranks}", script])
            for average in (statistics.mean, statistics.median):
                what = (
                    f"all_reduce of 64 bytes, {ranks} ranks, {average.__name__} against unwatched"
                )
                watched, unwatched = average(times["watched"]), average(times["unwatched"])
                print_ratio(what, watched, unwatched, at_most=1.1, unit="us")
        script.write_text(STEADY)
        rounds = [list(map(output_of, commands(script, 4).values())) for _ in range(3)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        what = "all_reduce of 64 bytes, 4 ranks, under launch against under torchrun"
        print_ratio(what, ours, theirs, at_most=1.1, unit="us")


if __name__ == "__main__":
    main()
