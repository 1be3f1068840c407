"""The one table in which backends and GPU vendors differ."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Vendor:
    name: str
    toolkit: str  # the matrix key, the job id's part and test-infra's gpu-arch-type
    toolkit_title: str
    device: str  # torch's device type
    version_attribute: str  # of torch.version; set only in this vendor's builds
    wheel_prefix: str
    wheel_tag_has_dots: bool
    visibility_variables: tuple[str, ...]
    container_flags: tuple[str, ...]

    def wheel_tag(self, toolkit_version: str) -> str:
        """The index folder and local version label: `cu130`, `rocm7.2`."""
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
    device="cuda",
    version_attribute="cuda",
    wheel_prefix="cu",
    wheel_tag_has_dots=False,
    visibility_variables=("CUDA_VISIBLE_DEVICES",),
    container_flags=("--gpus=all", "--env=NVIDIA_DRIVER_CAPABILITIES=all"),
)
AMD = Vendor(
    name="AMD",
    toolkit="rocm",
    toolkit_title="ROCm",
    device="cuda",
    version_attribute="hip",
    wheel_prefix="rocm",
    wheel_tag_has_dots=True,
    visibility_variables=("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    container_flags=(
        "--device=/dev/kfd",
        "--device=/dev/dri",
        "--group-add=video",
        "--security-opt=seccomp=unconfined",
    ),
)
INTEL = Vendor(
    name="Intel",
    toolkit="xpu",
    toolkit_title="XPU",
    device="xpu",
    version_attribute="xpu",
    wheel_prefix="xpu",
    wheel_tag_has_dots=True,
    visibility_variables=("ZE_AFFINITY_MASK",),
    container_flags=("--device=/dev/dri", "--group-add=video"),
)
VENDORS = (NVIDIA, AMD, INTEL)

GLOO = Backend(name="gloo", title="Gloo", torch_name="gloo", vendor=None, library=None)
NCCL = Backend(name="nccl", title="NCCL", torch_name="nccl", vendor=NVIDIA, library="libnccl")
RCCL = Backend(name="rccl", title="RCCL", torch_name="nccl", vendor=AMD, library="librccl")
XCCL = Backend(name="xccl", title="XCCL", torch_name="xccl", vendor=INTEL, library="libccl")
BACKENDS = {backend.name: backend for backend in (GLOO, NCCL, RCCL, XCCL)}
