"""What this machine has, according to its drivers: torch is not installed yet."""

from __future__ import annotations

import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cclmatrix.backends import AMD, NVIDIA, VENDORS, Vendor
from cclmatrix.errors import CclmatrixError
from cclmatrix.jobs.state.lock import Gpu, Hardware
from cclmatrix.process import capture
from cclmatrix.records import as_line

ENGINE_VARIABLE = "CCLMATRIX_ENGINE"


@dataclass(frozen=True, kw_only=True)
class GpuInventory:
    vendor: Vendor
    usable: tuple[Gpu, ...] = ()
    detail: str | None = None  # why there are not more

    def __str__(self) -> str:
        models = ", ".join(dict.fromkeys(gpu.model for gpu in self.usable))
        details = "; ".join(filter(None, [models, self.detail]))
        return f"{len(self.usable) or 'none'}" + (f" ({details})" if details else "")


@dataclass(frozen=True, kw_only=True)
class Engine:
    program: str | None = None  # None when no engine answers
    detail: str  # its version, or what was tried


class LocalMachine:
    """Each property is looked up once, and only when a job needs it."""

    def __init__(self, filesystem: Path = Path("/")) -> None:
        self._filesystem = filesystem

    @cached_property
    def gpus(self) -> dict[Vendor, GpuInventory]:
        found = {NVIDIA: _nvidia_gpus(), AMD: self._amd_gpus()}
        return {v: _visible(found.get(v) or self._render_nodes(v)) for v in VENDORS}

    @cached_property
    def shared_memory(self) -> int | None:
        try:
            return shutil.disk_usage(self._filesystem / "dev/shm").free
        except OSError:
            return None

    @cached_property
    def engine(self) -> Engine:
        chosen = os.environ.get(ENGINE_VARIABLE)
        tried = []
        for program in [chosen] if chosen else ["docker", "podman"]:
            if not shutil.which(program):
                tried.append(f"{program} is not on PATH")
                continue
            # Docker's client works with no engine behind it, so ask for what only an engine knows.
            field = "Version.Version" if "podman" in program else "ServerVersion"
            with suppress(CclmatrixError):
                answer = capture([program, "info", "--format", "{{." + field + "}}"], timeout=15)
                if answer.returncode == 0 and answer.stdout.strip():
                    return Engine(program=program, detail=f"{program} {answer.stdout.strip()}")
            tried.append(f"`{program} info` fails")
        return Engine(detail="; ".join(tried))

    @property
    def has_slurm(self) -> bool:
        return all(map(shutil.which, ("salloc", "srun", "scancel")))

    @cached_property
    def hardware(self) -> Hardware:
        try:
            system = platform.freedesktop_os_release()["PRETTY_NAME"]
        except OSError:
            system = platform.system()
        return Hardware(
            system=as_line(f"{system}, kernel {platform.release()}"),
            architecture=platform.machine(),
            cpus=os.cpu_count() or 1,
            shared_memory=self.shared_memory,
            gpus=tuple(gpu for inventory in self.gpus.values() for gpu in inventory.usable),
        )

    def _amd_gpus(self) -> GpuInventory:
        kfd = self._filesystem / "dev/kfd"
        if not kfd.exists():
            return GpuInventory(vendor=AMD, detail="no /dev/kfd")
        if not _may_use(kfd):
            detail = "this user may not open /dev/kfd: join the render and video groups"
            return GpuInventory(vendor=AMD, detail=detail)
        driver = _read(self._filesystem / "sys/module/amdgpu/version") or None
        gpus = (Gpu(vendor=AMD.name, model=model, driver=driver) for model in self._amd_models())
        return GpuInventory(vendor=AMD, usable=tuple(gpus))

    def _amd_models(self) -> Iterator[str]:
        # The topology lists CPUs too and, in a container, GPUs that were not passed in.
        nodes = self._filesystem.glob("sys/class/kfd/kfd/topology/nodes/*/properties")
        for path in sorted(nodes):
            words = _read(path).split()
            node = dict(zip(words[::2], words[1::2], strict=False))
            render = f"renderD{node.get('drm_render_minor')}"
            if int(node.get("simd_count", 0)) and _may_use(self._filesystem / "dev/dri" / render):
                target = int(node.get("gfx_target_version", 0))
                name = _read(self._filesystem / "sys/class/drm" / render / "device/product_name")
                yield f"{name} gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}".strip()

    def _render_nodes(self, vendor: Vendor) -> GpuInventory:
        gpus = (
            Gpu(vendor=vendor.name, model=f"device {_read(card / 'device/device')}")
            for card in sorted(self._filesystem.glob("sys/class/drm/renderD*"))
            if _read(card / "device/vendor") == vendor.pci_id
            and _may_use(self._filesystem / "dev/dri" / card.name)
        )
        return GpuInventory(vendor=vendor, usable=tuple(gpus))


def _nvidia_gpus() -> GpuInventory:
    if not shutil.which("nvidia-smi"):
        return GpuInventory(vendor=NVIDIA, detail="no nvidia-smi")
    try:
        answer = capture(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"])
    except CclmatrixError as error:
        return GpuInventory(vendor=NVIDIA, detail=str(error))
    if answer.returncode:
        first_line = (answer.stdout + answer.stderr).strip().partition("\n")[0]
        return GpuInventory(vendor=NVIDIA, detail=f"nvidia-smi fails: {first_line}")
    rows = (as_line(row).rpartition(", ") for row in answer.stdout.splitlines() if ", " in row)
    gpus = (Gpu(vendor=NVIDIA.name, model=model, driver=driver) for model, _, driver in rows)
    return GpuInventory(vendor=NVIDIA, usable=tuple(gpus))


def _visible(inventory: GpuInventory) -> GpuInventory:
    """Narrowed by CUDA_VISIBLE_DEVICES or its like."""
    name = next(
        (name for name in inventory.vendor.visibility_variables if name in os.environ), None
    )
    if name is None or not inventory.usable:
        return inventory
    usable: list[Gpu] = []
    for entry in map(str.strip, os.environ[name].split(",")):
        if entry.isdecimal() and int(entry) < len(inventory.usable):
            usable.append(inventory.usable[int(entry)])
        elif entry.startswith(("GPU-", "MIG-")) or "." in entry:  # by UUID, or one tile of a card
            usable.append(inventory.usable[0])
        else:
            break  # as the runtimes do
    hidden = len(usable) < len(inventory.usable)
    detail = f"{name}={os.environ[name]} hides the rest of {len(inventory.usable)}"
    return GpuInventory(
        vendor=inventory.vendor, usable=tuple(usable), detail=detail if hidden else None
    )


def _may_use(device: Path) -> bool:
    return os.access(device, os.R_OK | os.W_OK)


def _read(path: Path) -> str:
    try:
        return as_line(path.read_text(errors="replace")).strip()
    except OSError:
        return ""
