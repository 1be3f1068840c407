"""Ten trivial four-rank tests, whole process, against torch's two multi-process test classes.

Those need the `benchmark` dependency group.
"""

import sys
import tempfile
from pathlib import Path

from measure import median_seconds, print_ratio

HEADER = """\
import pytest
import torch
import torch.distributed as dist

def check():
    t = torch.ones(8)
    dist.all_reduce(t)
    assert t.eq(4).all()

"""
PLUGIN = """\
@pytest.mark.ranks(4)
@pytest.mark.parametrize("turn", range(10))
def test_sum(world, turn):
    check()
"""
TEN_METHODS = "".join(f"    def test_{turn}(self): self.body()\n" for turn in range(10))
ONE_WORLD_EACH = """\
from torch.testing._internal.common_distributed import MultiProcessTestCase

class TestSum(MultiProcessTestCase):
    world_size = 4

    def setUp(self):
        super().setUp()
        self._spawn_processes()

    def body(self):
        store = dist.FileStore(self.file_name, 4)
        dist.init_process_group("gloo", store=store, rank=self.rank, world_size=4)
        check()
        dist.destroy_process_group()

"""
ONE_WORLD_FOR_ALL = """\
from torch.testing._internal.common_distributed import MultiProcContinuousTest

class TestSum(MultiProcContinuousTest):
    world_size = 4

    @classmethod
    def backend_str(cls):
        return "gloo"

    def body(self):
        check()

"""
SOURCES = {
    "plugin": PLUGIN,
    "MultiProcessTestCase": ONE_WORLD_EACH + TEN_METHODS,
    "MultiProcContinuousTest": ONE_WORLD_FOR_ALL + TEN_METHODS,
}
PYTEST = (sys.executable, "-m", "pytest", "-q", "--ranks-backend=gloo")

with tempfile.TemporaryDirectory() as folder:
    for name, source in SOURCES.items():
        Path(folder, f"test_{name}.py").write_text(HEADER + source)
    commands = {name: (*PYTEST, f"test_{name}.py") for name in SOURCES}
    slowest = {"MultiProcessTestCase": commands.pop("MultiProcessTestCase")}  # minutes a round
    seconds = median_seconds(commands, rounds=3, cwd=folder)
    seconds |= median_seconds(slowest, rounds=1, cwd=folder)

for peer, at_most in (("MultiProcessTestCase", 1 / 15), ("MultiProcContinuousTest", 1 / 2)):
    print_ratio(f"ten tests, plugin / {peer}", seconds["plugin"], seconds[peer], at_most=at_most)
