"""More ranks than GPUs, with only the first GPU visible."""

import os
import sys
from pathlib import Path

import pytest
from support.job_project import JobProject

pytestmark = pytest.mark.gpu

JOB = "test-ci-preinstalled"
PROGRAM = """\
import os, pytest, torch, torch.distributed as dist

def check_sum(device):
    tensor = torch.tensor([1.0]).to(device)
    dist.all_reduce(tensor)
    assert tensor.cpu().item() == 3

@pytest.mark.ranks
def test_sum(world):
    check_sum(world.device)

if __name__ == "__main__":
    local_rank = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(local_rank)
    dist.init_process_group("nccl")
    check_sum(local_rank)
    dist.destroy_process_group()
    print("a rank summed\\n", end="")
"""


def test_a_job_for_three_gpus_runs_on_one(tmp_path):
    import torch

    if torch.cuda.nccl.version() < (2, 30):
        pytest.skip("ranks can share a GPU only from NCCL 2.30 on")
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    project = JobProject(tmp_path, {"PATH": path, "CUDA_VISIBLE_DEVICES": first_gpu})
    project.write(
        """
        targets: [{runner: gpu, torch: preinstalled}]
        stages:
          test:
            smoke: {ranks: 3, cases: all_reduce-float32}
            run: |
              pytest test_sum.py --junitxml=junit.xml
              cclmatrix launch test_sum.py
              PYTHONPATH=src python -m torch.distributed.run --standalone \\
                --nproc-per-node "$CCL_RANKS" test_sum.py
        """,
        backend="rccl" if torch.version.hip else "nccl",
    )
    (tmp_path / "test_sum.py").write_text(PROGRAM)

    assert "--share-gpus" in project.run(JOB, status=3)
    output = project.run(JOB, "--share-gpus")

    assert "3 ranks sharing 1 GPU" in output
    assert output.count("a rank summed") == 6
    assert '<property name="shared_gpus" value="1"' in (tmp_path / "junit.xml").read_text()
    assert (project.lock(JOB)["ranks"], project.lock(JOB)["shared_gpus"]) == (3, 1)
