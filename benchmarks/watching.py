"""What watching adds: to a small collective, to torchrun, and to a Python without torch."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from launch import ONE_ALL_REDUCE, commands
from measure import CCLMATRIX, median_seconds, print_ratio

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
# The interpreter's start is timed from below the command, so `watch`'s own start is left out.
STARTS = """\
import json, os, statistics, subprocess, sys, time

envs = {"watched": dict(os.environ), "unwatched": dict(os.environ)}
del envs["unwatched"]["PYTHONPATH"]
times = {name: [] for name in envs}
for name in list(envs) * 100:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import json, argparse"], env=envs[name], check=True)
    times[name].append((time.perf_counter() - started) * 1000)
print(json.dumps({name: statistics.median(each) for name, each in times.items()}))
"""
WATCH = (*CCLMATRIX, "watch", "--")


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
        ways = commands(script, 4)
        ways["watch"] = [*WATCH, *ways["torchrun"]]
        rounds = [{name: output_of(command) for name, command in ways.items()} for _ in range(3)]
        call = {name: statistics.median(each[name] for each in rounds) for name in ways}
        for name in ("launch", "watch"):
            what = f"all_reduce of 64 bytes, 4 ranks, under {name} against under torchrun"
            print_ratio(what, call[name], call["torchrun"], at_most=1.1, unit="us")

        script.write_text(ONE_ALL_REDUCE)
        seconds = median_seconds({name: ways[name] for name in ("watch", "torchrun")})
        what = "watch -- torchrun, 4 ranks, against torchrun"
        print_ratio(what, seconds["watch"], seconds["torchrun"], at_most=1.1)

        starts = output_of([*WATCH, sys.executable, "-c", STARTS])
        watched, unwatched = starts["watched"], starts["unwatched"]
        what = f"a Python without torch, {watched - unwatched:.2f} ms more under watch (5 allowed)"
        print_ratio(what, watched, unwatched, at_most=1 + 5 / unwatched, unit="ms")


if __name__ == "__main__":
    main()
