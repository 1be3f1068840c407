"""Choosing a backend. The machines are described, since there is no GPU to look at."""

from dataclasses import replace

import pytest
from support.ranks import shared_launcher

from cclmatrix.errors import BadInput, CannotRunHere
from cclmatrix.ranks.choice import Machine, choose
from cclmatrix.ranks.spec import Request, TooFewDevices

CPU = Machine(host="h", python="3.12.1", torch="2.13.0+cpu", backends={"gloo": ["cpu", "cuda"]})
NVIDIA = replace(
    CPU,
    torch="2.13.0+cu130",
    vendor="NVIDIA",
    toolkit="CUDA 13.0",
    backends={**CPU.backends, "nccl": ["cuda"]},
    devices={"cuda": ["H100"] * 2},
    shared_memory_bytes=1 << 30,
)
AMD = replace(NVIDIA, vendor="AMD", toolkit="ROCm 7.2")
INTEL = replace(
    CPU, vendor="Intel", backends={**CPU.backends, "xccl": ["xpu"]}, devices={"xpu": ["Max"]}
)
NO_GPU = replace(NVIDIA, devices={"cuda": []}, visibility={"CUDA_VISIBLE_DEVICES": ""})


@pytest.mark.parametrize(
    ("machine", "asked", "chosen", "reason"),
    [
        (CPU, Request(), ("gloo", "gloo", "cpu", 4), "CPU build"),
        (NVIDIA, Request(), ("nccl", "nccl", "cuda", 2), "2 NVIDIA GPUs"),
        (AMD, Request(), ("rccl", "nccl", "cuda", 2), "2 AMD GPUs"),
        (INTEL, Request(), ("xccl", "xccl", "xpu", 1), "1 Intel GPU"),
        (NO_GPU, Request(), ("gloo", "gloo", "cpu", 4), "no GPU is visible"),
        (NVIDIA, Request(device="cpu"), ("gloo", "gloo", "cpu", 4), "CPU"),
        (NVIDIA, Request(backend="gloo", device="cuda", ranks=8), ("gloo", "gloo", "cuda", 8), ""),
    ],
)
def test_what_is_chosen_and_why(machine, asked, chosen, reason):
    setup = choose(asked, machine)
    assert (setup.backend, setup.torch_backend, setup.device, setup.ranks) == chosen
    assert reason in setup.reason


@pytest.mark.parametrize(
    ("machine", "asked", "error", "cause"),
    [
        (CPU, Request(backend="nccl"), CannotRunHere, "is a CPU build"),
        (NO_GPU, Request(backend="nccl"), TooFewDevices, "none is visible.*CUDA_VISIBLE_DEVICES"),
        (NVIDIA, Request(backend="rccl"), CannotRunHere, "built for ROCm.*CUDA 13.0 build"),
        (AMD, Request(backend="nccl"), CannotRunHere, "built for CUDA.*ROCm 7.2 build"),
        (NVIDIA, Request(ranks=4), TooFewDevices, "each of 4 ranks, and only 2"),
        (replace(AMD, shared_memory_bytes=64 << 20), Request(), CannotRunHere, "/dev/shm"),
        (replace(NVIDIA, backends=CPU.backends), Request(), CannotRunHere, "without NCCL"),
        (CPU, Request(backend="gloo", device="cuda"), TooFewDevices, "none is visible"),
        (NVIDIA, Request(backend="nccl", device="cpu"), BadInput, "runs on cuda"),
        (CPU, Request(device="gpu"), BadInput, "unknown device 'gpu'"),
        (CPU, Request(backend="glo"), BadInput, "Did you mean 'gloo'"),
    ],
)
def test_a_backend_never_falls_back(machine, asked, error, cause):
    with pytest.raises(error, match=cause):
        choose(asked, machine)


@pytest.mark.parametrize(
    ("machine", "ranks", "chosen"),
    [
        (replace(NVIDIA, library="NCCL 2.30.7"), 5, (5, 2)),
        (replace(AMD, library="RCCL 2.30.4"), None, (4, 2)),
        (replace(NVIDIA, library="NCCL 2.27.5"), 2, (2, 0)),
        (CPU, None, (4, 0)),
    ],
)
def test_gpus_are_shared_only_when_there_are_too_few(machine, ranks, chosen):
    setup = choose(Request(ranks=ranks, share_gpus=True), machine)
    assert (setup.ranks, setup.shared_gpus) == chosen


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        (replace(NVIDIA, library="NCCL 2.29.7"), "from NCCL 2.30 on, and this torch has 2.29.7"),
        (replace(AMD, library="RCCL 2.27.7"), "from RCCL 2.30 on"),
        (NVIDIA, "an unknown version"),
        (INTEL, "cannot share a GPU with XCCL"),
    ],
)
def test_a_library_that_cannot_share_gpus_is_refused(machine, cause):
    with pytest.raises(CannotRunHere, match=cause):
        choose(Request(ranks=4, share_gpus=True), machine)


def test_the_refusal_for_too_few_gpus_names_the_flag():
    with pytest.raises(TooFewDevices, match=r"only 2 are visible\. --share-gpus lets"):
        choose(Request(ranks=4, share_flag="--share-gpus"), NVIDIA)


def test_a_backend_of_the_users_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "registers_mine.py").write_text(
        "import torch\ntorch.distributed.Backend.register_backend('mine', print, devices=['cpu'])"
    )
    setup = shared_launcher().probe(Request(backend="mine", imports=("registers_mine",)))
    assert (setup.torch_backend, setup.device) == ("mine", "cpu")
    with pytest.raises(BadInput, match="--import absent: ModuleNotFoundError"):
        shared_launcher().probe(Request(imports=("absent",)))
