"""How often a rank that destroys a group too early breaks a peer, with and without --shake."""

import subprocess
import sys
import tempfile
from pathlib import Path

RUNS = 20
RACE = """
import sys
import torch.distributed as dist

dist.init_process_group("gloo")
group = dist.new_group()
if "barrier" in sys.argv:
    dist.barrier()
dist.destroy_process_group(group)
del group
dist.barrier()
dist.destroy_process_group()
"""


def failures(script, *, shake, barrier):
    def fails(seed):
        command = [sys.executable, "-m", "cclmatrix", "launch", "--ranks=4", "--timeout=20"]
        command += [f"--logs={script.parent / 'logs'}", *[f"--shake={seed}"] * shake]
        command += [script, *["barrier"] * barrier]
        return subprocess.run(command, capture_output=True).returncode != 0

    return sum(map(fails, range(RUNS)))


with tempfile.TemporaryDirectory() as folder:
    script = Path(folder, "race.py")
    script.write_text(RACE)
    for title, shake, barrier in [
        ("no barrier, shaken", True, False),
        ("no barrier, plain", False, False),
        ("with the barrier, shaken", True, True),
    ]:
        print(f"{title}: {failures(script, shake=shake, barrier=barrier)} of {RUNS} failed")
