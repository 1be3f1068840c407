"""The whole quick suite on four ranks, against torchrun doing one all_reduce."""

import json
import sys
import tempfile
from pathlib import Path

from measure import CCLMATRIX, median_seconds, print_ratio

ONE_ALL_REDUCE = """\
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
dist.all_reduce(torch.ones(1024))
dist.destroy_process_group()
"""
TORCHRUN = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=4")
SMOKE = (*CCLMATRIX, "smoke", "--backend=gloo", "--ranks=4", "--json=smoke.json")

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "one.py").write_text(ONE_ALL_REDUCE)
    seconds = median_seconds({"smoke": SMOKE, "torchrun": (*TORCHRUN, "one.py")}, cwd=folder)
    passed = json.loads(Path(folder, "smoke.json").read_text())["cases"]["passed"]

what = f"quick suite, {passed} cases checked / torchrun, one all_reduce"
print_ratio(what, seconds["smoke"], seconds["torchrun"], at_most=0.5)
