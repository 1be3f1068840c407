"""The one table in which backends and GPU vendors differ.

A new vendor is one `Vendor` in `VENDORS` and one `Backend` in `BACKENDS`. The matrix key, the job
id, torch's index, the container's flags, the detection of GPUs and the lint rules follow from them.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

# A job names its backend in both, except for one that its vendor reserves.
BACKEND_VARIABLES = ("CCL_BACKEND", "CCLMATRIX_BACKEND")
ONECCL_BACKENDS = ("native", "stub")


@dataclass(frozen=True, kw_only=True)
class Vendor:
    name: str
    toolkit: str  # the matrix key, the job id's part and test-infra's gpu-arch-type
    toolkit_title: str
    example_version: str | None  # None: torch has one build, so the matrix key is just `true`

    # Its torch
    device: str  # torch's device type
    version_attribute: str  # of torch.version; set only in this vendor's builds
    wheel_prefix: str
    wheel_tag_has_dots: bool = True
    runtime_packages: tuple[str, ...]  # how the names of the libraries that torch pins begin
    installed_gigabytes: int  # the least that torch and those libraries take on disk

    # Its GPUs and their settings
    pci_id: str
    # The runtime applies each group in turn. In a group, the first variable that is set counts.
    visibility_groups: tuple[tuple[str, ...], ...]
    setting_prefixes: tuple[str, ...]  # of the variables that a lock records
    reserved_variables: tuple[str, ...] = ()  # ours, but with another meaning to its libraries

    # Its containers
    container_flags: tuple[str, ...]
    device_flag_pattern: str  # finds any flag that passes its GPUs to a container
    image_pattern: str  # finds its toolkit in an image's name
    image_version_pattern: str | None = None  # its last group that matches is the version
    test_infra_image: str | None = None  # where the callee's default image has no such tag
    on_test_infra_v3: bool = False  # whether that callee passes its GPUs to the container

    @property
    def visibility_variables(self) -> tuple[str, ...]:
        return tuple(name for group in self.visibility_groups for name in group)

    @property
    def gpu_flags(self) -> tuple[str, ...]:
        """A container inherits no variable. With no value, `--env` passes the runner's own."""
        return (*self.container_flags, *(f"--env={name}" for name in self.visibility_variables))

    def wheel_tag(self, toolkit_version: str) -> str:
        """The index folder and local version label: `cu130`, `rocm7.2`, `xpu`."""
        digits = toolkit_version if self.wheel_tag_has_dots else toolkit_version.replace(".", "")
        return self.wheel_prefix + digits


@dataclass(frozen=True, kw_only=True)
class Backend:
    name: str
    title: str
    torch_name: str  # what init_process_group takes
    vendor: Vendor | None  # None: runs on the CPU, and on any vendor's GPU when asked
    library: str | None  # the shared object that does the work

    @property
    def device(self) -> str:
        return self.vendor.device if self.vendor else "cpu"


NVIDIA = Vendor(
    name="NVIDIA",
    toolkit="cuda",
    toolkit_title="CUDA",
    example_version="13.2",
    device="cuda",
    version_attribute="cuda",
    wheel_prefix="cu",
    wheel_tag_has_dots=False,
    runtime_packages=("nvidia-", "cuda-"),
    installed_gigabytes=4,
    pci_id="0x10de",
    visibility_groups=(("CUDA_VISIBLE_DEVICES",),),
    setting_prefixes=("NCCL_", "TORCH_NCCL_", "CUDA_VISIBLE_", "CUDA_DEVICE_", "CUDA_LAUNCH_"),
    container_flags=("--gpus=all", "--env=NVIDIA_DRIVER_CAPABILITIES=all"),
    device_flag_pattern=r"--gpus|--runtime[= ]nvidia|nvidia\.com/gpu|NVIDIA_VISIBLE|/dev/nvidia",
    image_pattern=r"cuda|nvidia|nvcr\.io|cu1\d\d",
    image_version_pattern=r"cuda[-_:]?(\d+\.\d+)",
    on_test_infra_v3=True,
)
AMD = Vendor(
    name="AMD",
    toolkit="rocm",
    toolkit_title="ROCm",
    example_version="7.14",
    device="cuda",
    version_attribute="hip",
    wheel_prefix="rocm",
    runtime_packages=("rocm", "amd-torch"),
    installed_gigabytes=4,
    pci_id="0x1002",
    visibility_groups=(("ROCR_VISIBLE_DEVICES",), ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")),
    setting_prefixes=("RCCL_", "HSA_", "HIP_VISIBLE_", "ROCR_VISIBLE_"),
    container_flags=(
        "--device=/dev/kfd",
        "--device=/dev/dri",
        "--group-add=video",
        "--security-opt=seccomp=unconfined",
    ),
    device_flag_pattern=r"/dev/kfd|amd\.com/gpu|--runtime[= ]amd|--privileged",
    image_pattern=r"rocm",
    image_version_pattern=r"rocm[-_]?(\d+\.\d+)|^rocm/dev-[^:]*:(\d+\.\d+)",
)
INTEL = Vendor(
    name="Intel",
    toolkit="xpu",
    toolkit_title="XPU",
    example_version=None,
    device="xpu",
    version_attribute="xpu",
    wheel_prefix="xpu",
    runtime_packages=("intel-", "onemkl-", "oneccl"),
    installed_gigabytes=4,
    pci_id="0x8086",
    visibility_groups=(("ZE_AFFINITY_MASK",),),
    setting_prefixes=("ZE_", "ONEAPI_DEVICE_", "CCL_ATL_", "CCL_TOPO_", "CCL_WORKER_", "CCL_ZE_"),
    reserved_variables=("CCL_BACKEND",),
    container_flags=("--device=/dev/dri", "--group-add=video"),
    device_flag_pattern=r"/dev/dri|gpu\.intel\.com|--privileged",
    image_pattern=r"xpu|oneapi",
    test_infra_image="pytorch/manylinux2_28-builder:xpu",
)
# A ROCm build of torch may name a CUDA version too, and AMD's images and flags may look like the
# others', so whoever looks for one vendor asks in the order of `MOST_SPECIFIC_FIRST`.
VENDORS = (NVIDIA, AMD, INTEL)
MOST_SPECIFIC_FIRST = tuple(dict.fromkeys((AMD, *VENDORS)))
WHEEL_TAG = re.compile(
    "|".join(["cpu", *(v.wheel_prefix + r"[\d.]*\d" * bool(v.example_version) for v in VENDORS)])
)

GLOO = Backend(name="gloo", title="Gloo", torch_name="gloo", vendor=None, library=None)
NCCL = Backend(name="nccl", title="NCCL", torch_name="nccl", vendor=NVIDIA, library="libnccl")
RCCL = Backend(name="rccl", title="RCCL", torch_name="nccl", vendor=AMD, library="librccl")
XCCL = Backend(name="xccl", title="XCCL", torch_name="xccl", vendor=INTEL, library="libccl")
BACKENDS = {backend.name: backend for backend in (GLOO, NCCL, RCCL, XCCL)}


def toolkit_keys(vendors: Iterable[Vendor] = VENDORS) -> str:
    """For a message: "`cuda`, `rocm` or `xpu`"."""
    *others, last = (f"`{vendor.toolkit}`" for vendor in vendors)
    return f"{', '.join(others)} or {last}" if others else last


def backend_of_job(env: Mapping[str, str]) -> str | None:
    """The backend that the environment names. oneCCL's own values of CCL_BACKEND name none."""
    named = (env.get(name, "").lower() for name in BACKEND_VARIABLES)
    return next((name for name in named if name and name not in ONECCL_BACKENDS), None)
