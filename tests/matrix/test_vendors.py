"""A vendor is one row of the table in backends.py."""

import subprocess
import sys

import pytest
import yaml
from support.projects import plan_of, write_project

from cclmatrix.backends import backend_of_job
from cclmatrix.errors import BadFile

RUNNERS = """
tool: "."
runners:
  pvc: {labels: pvc, gpus: 2, container: "example.com/ci"}
  idc: {executor: test-infra-v2, labels: linux.idc.xpu, gpus: 2}
  osdc: {executor: test-infra-v3, labels: osdc, gpus: 2}
"""
# Adds a row before anything has read the table, and generates.
WITH_A_NEW_VENDOR = """
from dataclasses import replace
from cclmatrix import backends
new = replace(
    backends.INTEL, name="Acme", toolkit="zpu", toolkit_title="ZPU", example_version="1.0",
    device="zpu", wheel_prefix="zpu", container_flags=("--device=/dev/zpu",),
)
backends.VENDORS += (new,)
backends.BACKENDS["zccl"] = replace(backends.XCCL, name="zccl", title="ZCCL", vendor=new)
from cclmatrix.cli import main
main(["run", "--dry-run", "test-ci-zpu2.5-stable"])
"""


def jobs_of(tmp_path, target, backend="xccl", more=""):
    text = f"backend: {backend}\non: [push]\ntargets: [{{{target}}}]\n{more}"
    return list(plan_of(tmp_path, RUNNERS, ci=text).jobs.values())


def test_a_new_row_gives_a_key_an_id_an_index_container_flags_and_detection(tmp_path):
    write_project(tmp_path, RUNNERS, ci="backend: zccl\non: push\ntargets: {runner: pvc, zpu: 2.5}")
    command = [sys.executable, "-c", WITH_A_NEW_VENDOR]
    shown = subprocess.check_output(command, cwd=tmp_path, text=True)
    for part in ("/whl/zpu2.5", "--device=/dev/zpu", "--backend=zccl --device=zpu", "2 Acme GPUs"):
        assert part in shown


@pytest.mark.parametrize("backend", ["xccl", "auto"])
def test_an_xpu_target(tmp_path, backend):
    [job] = jobs_of(tmp_path, "runner: pvc, xpu: true, torch: nightly", backend)
    assert (job.id, job.backend.name) == ("test-ci-xpu-nightly", "xccl")
    assert job.torch.indexes == ("https://download.pytorch.org/whl/nightly/xpu",)
    assert {"--device=/dev/dri", "--env=ZE_AFFINITY_MASK"} <= set(job.container.flags)
    assert (job.smoke[0].device, job.gpus) == ("xpu", 2)


def test_test_infra_is_told_an_image_since_its_default_has_no_xpu_tag(tmp_path):
    jobs_of(tmp_path, "runner: idc, xpu: true")
    subprocess.run([sys.executable, "-m", "cclmatrix", "generate"], cwd=tmp_path, check=True)
    workflow = yaml.safe_load((tmp_path / ".github/workflows/ci.yml").read_text())
    inputs = workflow["jobs"]["test-ci-xpu-stable"]["with"]
    assert inputs["gpu-arch-type"] == "xpu"
    assert inputs["docker-image"] == "pytorch/manylinux2_28-builder:xpu"


@pytest.mark.parametrize(
    ("target", "backend", "more", "cause"),
    [
        ("runner: pvc", "xccl", "", "this XCCL target needs `xpu`"),
        ("runner: pvc, xpu: 2025.3", "xccl", "", "Write `xpu: true`"),
        ("runner: pvc, xpu: true", "nccl", "", "`xpu` cannot work here"),
        ("runner: pvc, xpu: true, cuda: 13.0", "gloo", "", "`cuda` or `xpu`, not both"),
        ("runner: osdc, xpu: true", "xccl", "", "passes no Intel device"),
        ("runner: pvc, xpu: true", "xccl", "env: {CCL_BACKEND: gloo}", "set by the job"),
        ("runner: pvc, cuda: 13.0", "gloo", "stages: {t: {smoke: {device: xpu}}}", "with `xpu`"),
    ],
)
def test_refusals(tmp_path, target, backend, more, cause):
    with pytest.raises(BadFile, match=cause):
        jobs_of(tmp_path, target, backend, more)


def test_oneccls_own_value_may_be_set_and_names_no_backend(tmp_path):
    [job] = jobs_of(tmp_path, "runner: pvc, xpu: true", more="env: {CCL_BACKEND: native}")
    assert backend_of_job({**job.env, "CCLMATRIX_BACKEND": "gloo"}) == "gloo"
