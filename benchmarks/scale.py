"""How starting, watching and diagnosing grow with ranks, up to 64 on one machine."""

import tempfile
import time
from pathlib import Path

from cclmatrix.ranks.diagnosis.state import WorldState
from cclmatrix.ranks.launcher import Launcher
from cclmatrix.ranks.spec import Limits, Request, ScriptProgram
from cclmatrix.ranks.watch import journal
from cclmatrix.ranks.watch.calls import Call
from cclmatrix.report import console

SIZES = (4, 16, 64)
COLLECTIVES = 2000
TIMEOUT = 10
IDLE_SECONDS = 5
JOIN = """\
import sys, time
import torch, torch.distributed as dist

dist.init_process_group("gloo")
tensor = torch.zeros(16)
dist.all_reduce(tensor)
"""
IDLE = f"time.sleep({IDLE_SECONDS})"
HANG = """\
if dist.get_rank() == 2:
    open(sys.argv[1], "w").write(str(time.time()))
    time.sleep(999)
dist.all_reduce(tensor)
"""


def seconds_to_compare(ranks):
    """For one collective. The words are replayed: real ranks would swamp a small machine."""
    world = WorldState(ranks)
    call = Call(name="all_reduce", channel="0", members=tuple(range(ranks)), group="", count=16)
    words = [
        position << journal.POSITION_SHIFT | step
        for position in range(1, COLLECTIVES + 1)
        for step in (journal.ENTERED, journal.FINISHED)
    ]
    started = time.process_time()
    for rank in range(ranks):
        world.apply(rank, {"type": "call", "number": 0, "call": call.to_json()}, 0)
        world.apply(rank, {"type": "journal", "words": words}, 0)
    assert world.operations == ranks * COLLECTIVES
    return (time.process_time() - started) / COLLECTIVES


def measure(launcher, folder, ranks):
    setup = launcher.probe(Request(backend="gloo", ranks=ranks))
    script, hung_at = folder / "script.py", folder / "hung-at"

    def run(body, timeout=600):
        """The outcome, and the processor time of the supervisor, which is this process."""
        script.write_text(JOIN + body)
        before = time.process_time()
        program = ScriptProgram(target=str(script), arguments=(str(hung_at),))
        outcome = launcher.run(program, setup, Limits(timeout=timeout))
        assert bool(outcome.diagnosis) == (body == HANG), outcome.diagnosis
        return outcome, time.process_time() - before

    bare, base = run("")
    idle_share = (run(IDLE)[1] - base) / IDLE_SECONDS
    diagnosis = run(HANG, TIMEOUT)[0].diagnosis
    late = time.time() - float(hung_at.read_text()) - TIMEOUT
    assert diagnosis.culprits == (2,)
    return (
        str(ranks),
        f"{bare.seconds:.2f} s",
        f"{idle_share:.1%} of a core",
        f"{seconds_to_compare(ranks) * 1e6:.0f} us",
        f"{late:.2f} s",
        str(len(diagnosis.text.splitlines())),
    )


def main():
    header = (
        "ranks",
        "fork to exit",
        "supervisor at rest",
        "and for a collective",
        "timeout to last exit",
        "lines",
    )
    with Launcher() as launcher, tempfile.TemporaryDirectory() as folder:
        console.table(header, [measure(launcher, Path(folder), ranks) for ranks in SIZES])


if __name__ == "__main__":
    main()
