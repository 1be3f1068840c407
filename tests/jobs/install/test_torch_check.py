"""The check imports torch only where it must, and no script runs before it has passed."""

import os

import pytest
from support.job_project import write_program

VERSION_FILE = {"torch/version.py": "__version__ = '2.13.0'\ncuda = '13.0'\nhip = None\n"}
BROKEN = VERSION_FILE | {"torch/__init__.py": "raise OSError('libcudnn.so.9 is missing')"}
GPU_JOB = "test-ci-cuda13.0-2.13.0"


@pytest.fixture
def project(project, pypi, tmp_path):
    pypi.add("numpy", "2.0")
    write_program(tmp_path / "bin/nvidia-smi", "echo 'NVIDIA A10G, 580.65.06'\n" * 4)
    project.env["PATH"] = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    return project


def write_gpu_job(project, smoke):
    matrix = f"""
        targets: [{{runner: gpu, cuda: 13.0, torch: 2.13.0, index: default}}]
        stages: {{test: {{gpus: 4, smoke: {smoke}, run: touch ran}}}}
    """
    project.write(matrix, backend="nccl")


def test_a_cpu_target_does_not_import_a_cuda_build(project, pypi):
    pypi.add_torch("2.13.0", files=BROKEN)
    project.write("""
        targets: [{runner: cpu, torch: 2.13.0, index: default}]
        stages: {test: {run: "true"}}
    """)
    assert "torch 2.13.0, built for CUDA 13.0" in project.run("test-ci")


@pytest.mark.parametrize("smoke", ["true", "false"])
def test_gpus_that_torch_does_not_see_fail_the_check(project, pypi, smoke):
    pypi.add_torch("2.13.0", cuda="13.0", devices=3, files=VERSION_FILE)
    write_gpu_job(project, smoke)
    output = project.run(GPU_JOB, status=3)
    assert "needs 4 GPUs; torch 2.13.0 sees 3. Is the driver recent enough for CUDA 13.0?" in output
    assert project.lock(GPU_JOB)["phase"] == "check"
    assert not (project.root / "ran").exists()


def test_a_torch_that_the_suite_cannot_import_leaves_no_finished_environment(project, pypi):
    pypi.add_torch("2.13.0", files=BROKEN)
    write_gpu_job(project, "true")
    output = project.run(GPU_JOB, status=1)
    assert "torch 2.13.0 does not import in " in output and "libcudnn.so.9 is missing" in output
    assert project.lock(GPU_JOB)["phase"] == "check"
    assert not list(project.root.glob(".cclmatrix/work/*/*/installed.json"))
