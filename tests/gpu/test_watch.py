"""`cclmatrix watch` around ranks whose calls are queued on GPUs."""

import sys

import pytest
from support.watching import FAULT, run_watch

HEALTHY_THEN_HUNG = f"""
import os, time, torch, torch.distributed as dist

rank = int(os.environ["RANK"])
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
store = dist.TCPStore("localhost", int(os.environ["MASTER_PORT"]))
for world in ("healthy", "hung"):
    dist.init_process_group("nccl", store=dist.PrefixStore(world, store), rank=rank, world_size=2)
    tensor = torch.ones(4, device="cuda")
    dist.all_reduce(tensor)
    if world == "hung" and rank == 1:
        time.sleep(999)  {FAULT}
    dist.all_reduce(tensor)
    assert tensor.cpu().eq(4).all()
    dist.destroy_process_group()
"""


@pytest.mark.gpu(2, shared=False)
def test_a_hang_in_the_second_world_of_torchruns_ranks(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    files = {"train.py": HEALTHY_THEN_HUNG}
    run = run_watch(tmp_path, files, "--timeout=10", "--", *torchrun, "train.py")
    assert run.verdicts == [None, ("hang", [1])]
    assert run.blamed_line().endswith(FAULT)
    assert (run.report["device"], run.report["blind_spots"]) == ("cuda", [])
