"""Small torchrun-style scripts, and running them on the shared fork server."""

import textwrap
from importlib.metadata import version

from packaging.version import Version
from support.ranks import shared_launcher

from cclmatrix.ranks.spec import Limits, Request, ScriptProgram
from cclmatrix.ranks.watch import torch_api

IMPORTS = """\
import os, signal, sys, time
import torch, torch.distributed as dist
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
t = torch.ones(8)
"""
JOIN = 'dist.init_process_group("gloo")\n'
SHORT = 1.0  # a timeout for what is meant to hang
LONG = 60.0
# Without it the watch counts Gloo's calls from C++, but cannot name or compare them.
HAS_RECORDER = Version(version("torch")).release >= torch_api.DUMP.since


def write_script(folder, body, *, join=True, name="train.py"):
    path = folder / name
    path.write_text(IMPORTS + JOIN * join + textwrap.dedent(body), encoding="utf-8")
    return path


def run_script(
    folder, body, *, ranks=4, timeout=LONG, deadline=90, join=True, timeout_given=True, **script
):
    launcher = shared_launcher()
    return launcher.run(
        ScriptProgram(target=str(write_script(folder, body, join=join)), **script),
        launcher.probe(Request(backend="gloo", ranks=ranks)),
        Limits(timeout=timeout, deadline=deadline, timeout_given=timeout_given),
        logs=folder / "logs",
        env={"GLOO_SOCKET_IFNAME": "lo"},
    )


def verdict(outcome):
    diagnosis = outcome.diagnosis
    return diagnosis and (diagnosis.kind, list(diagnosis.culprits), diagnosis.tie)


def line_of(folder, text):
    lines = (folder / "train.py").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)
