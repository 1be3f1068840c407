"""How starting, watching and diagnosing grow with ranks, up to 64 on one machine."""

import tempfile
import time
from pathlib import Path

from cclmatrix.ranks.launcher import Launcher
from cclmatrix.ranks.spec import Limits, Request, Script
from cclmatrix.report import console

SIZES = (4, 16, 64)
CALLS = 100_000  # over all ranks
TIMEOUT = 10
IDLE_SECONDS = 5
JOIN = """\
import sys, time
import torch, torch.distributed as dist

dist.init_process_group("gloo")
tensor = torch.zeros(16)
dist.all_reduce(tensor)
"""
# Empty tensors cost the supervisor as much as any, and Gloo next to nothing.
BUSY = f"for _ in range({CALLS} // dist.get_world_size()): dist.all_reduce(tensor[:0])"
IDLE = f"time.sleep({IDLE_SECONDS})"
HANG = """\
if dist.get_rank() == 2:
    open(sys.argv[1], "w").write(str(time.time()))
    time.sleep(999)
dist.all_reduce(tensor)
"""


def measure(launcher, folder, ranks):
    setup = launcher.probe(Request(backend="gloo", ranks=ranks))
    script, hung_at = folder / "script.py", folder / "hung-at"

    def run(body, timeout=600):
        """The outcome, and the processor time of the supervisor, which is this process."""
        script.write_text(JOIN + body)
        before = time.process_time()
        program = Script(target=str(script), arguments=(str(hung_at),))
        outcome = launcher.run(program, setup, Limits(timeout=timeout))
        assert bool(outcome.diagnosis) == (body == HANG), outcome.diagnosis
        return outcome, time.process_time() - before

    bare, base = run("")
    idle_share = (run(IDLE)[1] - base) / IDLE_SECONDS
    busy, busy_seconds = run(BUSY)
    for_calls = busy_seconds - base - idle_share * (busy.seconds - bare.seconds)
    diagnosis = run(HANG, TIMEOUT)[0].diagnosis
    late = time.time() - float(hung_at.read_text()) - TIMEOUT
    assert diagnosis.culprits == (2,)
    return (
        str(ranks),
        f"{bare.seconds:.2f} s",
        f"{idle_share:.1%} of a core",
        f"{for_calls / CALLS * 1e6:.1f} us",
        f"{late:.2f} s",
        str(len(diagnosis.text.splitlines())),
    )


def main():
    header = (
        "ranks",
        "fork to exit",
        "supervisor at rest",
        "and for each rank's call",
        "timeout to last exit",
        "lines",
    )
    with Launcher() as launcher, tempfile.TemporaryDirectory() as folder:
        console.table(header, [measure(launcher, Path(folder), ranks) for ranks in SIZES])


if __name__ == "__main__":
    main()
