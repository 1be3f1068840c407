"""`nox -s test-nccl`, as a user runs it: the full suite, and a test on ranks."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.gpu_plugin import gpus_here
from support.job_project import PROJECT
from support.projects import write_project

from cclmatrix.jobs.install.interpreter import describe

MATRIX = """\
backend: {backend}
on: [pull_request]
targets: [{{runner: gpu, torch: preinstalled}}]
stages:
  test:
    smoke: {{level: full}}
    run: pytest test_ranks.py
"""
NOXFILE = "from cclmatrix.nox import register\n\nregister()\n"
RANKS_TEST = """\
import pytest, torch, torch.distributed as dist

@pytest.mark.ranks
def test_sum(world):
    tensor = torch.full([8], world.rank + 1.0, device=world.device)
    dist.all_reduce(tensor)
    assert (dist.get_backend(), tensor.is_cuda, world.size) == ("nccl", True, 4)
    assert tensor.eq(10).all()
"""


@pytest.mark.gpu(4)
def test_the_nox_session_passes_with_nothing_unwatched(tmp_path, share_gpus):
    backend = gpus_here().backend
    write_project(tmp_path, PROJECT, **{backend: MATRIX.format(backend=backend)})
    (tmp_path / "noxfile.py").write_text(NOXFILE)
    (tmp_path / "test_ranks.py").write_text(RANKS_TEST)

    flags = ["--share-gpus"] if share_gpus else []
    result = subprocess.run(
        [sys.executable, "-m", "nox", "-s", f"test-{backend}", "--", "--ranks=4", *flags],
        cwd=tmp_path,
        env={**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1800,
    )

    assert result.returncode == 0, result.stdout
    assert " 1 passed" in result.stdout
    results = tmp_path / f".cclmatrix/test-{backend}-preinstalled"
    report = json.loads((results / "reports/smoke.json").read_text())
    assert (report["backend"], report["level"], report["ranks"]) == (backend, "full", 4)
    assert report["environment"]["torch"] == gpus_here().torch
    assert report["cases"]["passed"] > 1800
    assert report["blind_spots"] == []
    lock = json.loads((results / "lock.json").read_text())
    assert lock["torch"]["library"].startswith("2.")
    if not share_gpus:  # the check took it from the suite, and did not import torch itself
        assert report["environment"]["library"].endswith(lock["torch"]["library"])


@pytest.mark.gpu(1)
def test_the_check_learns_as_much_from_torchs_libraries_as_from_an_import():
    python = describe(sys.executable, os.environ)
    build = python.torch_build(os.environ, "libraries")
    assert build.devices and build == python.torch_build(os.environ, "import")
