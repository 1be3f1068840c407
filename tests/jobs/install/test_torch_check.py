import pytest
from support.projects import plan_of

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.install.interpreter import TorchBuild
from cclmatrix.jobs.install.torch_check import check_build, check_label

URL = "https://example.com/whl"


def check(tmp_path, backend, target, version, toolkits, index):
    text = f"backend: {backend}\non: [push]\ntargets: [{{runner: box, {target}}}]"
    [job] = plan_of(tmp_path, ci=text).jobs.values()
    check_label(job, version, index)
    check_build(job, TorchBuild(version=version, toolkits=toolkits, library=None, devices=0))


@pytest.mark.parametrize(
    "case",
    [
        ("gloo", "torch: 2.13.0", "2.13.0+cpu", {}, URL),
        ("gloo", "torch: 2.13.0", "2.13.0", {"cuda": "13.0"}, "default"),
        ("gloo", "torch: preinstalled", "2.13.0+cu130", {"cuda": "13.0"}, None),
        ("nccl", "cuda: 13.0, torch: 2.13.0", "2.13.0", {"cuda": "13.0"}, "default"),
        ("nccl", "cuda: 12.9, torch: preinstalled", "2.8.0a0+5228.nv25.6", {"cuda": "12.9"}, None),
        ("rccl", "rocm: 6.2.4, torch: stable", "2.6.0+rocm6.2.4", {"hip": "6.2.41134"}, URL),
        ("rccl", "rocm: 7.2, torch: nightly", "2.17.0.dev1+rocm7.2", {"hip": "7.2.26015"}, URL),
    ],
)
def test_the_right_torch_passes(tmp_path, case):
    assert check(tmp_path, *case) is None


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (("gloo", "torch: 2.13.0", "2.12.0+cpu", {}, URL), "needs 2.13.0"),
        (("gloo", "torch: nightly", "2.13.0", {}, "default"), "needs a nightly"),
        (("gloo", "torch: stable", "2.13.0+cu130", {"cuda": "13.0"}, URL), "needs cpu"),
        (("nccl", "cuda: 13.0, torch: stable", "2.13.0+cpu", {}, "default"), "needs cu130"),
        (("nccl", "cuda: 12.6, torch: stable", "2.13.0", {"cuda": "13.0"}, URL), "for CUDA 13.0"),
        (("rccl", "rocm: 7.1, torch: stable", "2.14.0+rocm7.14", {"hip": "7.14"}, URL), "rocm7.1,"),
        (("rccl", "rocm: 7.2, torch: stable", "2.13.0", {"cuda": "13.0"}, URL), "needs ROCm 7.2"),
        (("rccl", "rocm: 7.2, torch: stable", "2.13.0+rocm7.2", {}, URL), "the CPU alone"),
    ],
)
def test_the_wrong_torch_is_named(tmp_path, case, cause):
    with pytest.raises(CheckFailed, match=cause):
        check(tmp_path, *case)
