"""This machine's GPUs and who holds their memory, according to the drivers.

torch is not installed yet, so it cannot be asked. NVIDIA's and AMD's drivers have interfaces of
their own. Any other vendor's GPUs are found among the kernel's render nodes.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cclmatrix.backends import AMD, NVIDIA, Vendor
from cclmatrix.errors import CannotRunHere, CclmatrixError
from cclmatrix.jobs.state.lock import Gpu, GpuProcess
from cclmatrix.process import capture
from cclmatrix.records import as_line

# On AMD's Kubernetes runners a pod can open every GPU, and this file lists those that are its own.
POD_DEVICES = "etc/podinfo/gha-render-devices"
_MIB = 1024 * 1024
_LEAST_OF_A_PROCESS = 100 * _MIB  # an idle MPS server holds less, and any CUDA context more
_LEAST_UNEXPLAINED = 1024 * _MIB  # the driver and a desktop hold less
_CORRUPT_INFOROM = 14  # an exit status of nvidia-smi, with which the GPUs still work


@dataclass(frozen=True, kw_only=True)
class GpuDevice:
    gpu: Gpu
    index: int  # as the vendor's tools count, before any variable hides some
    node: Path | None = None  # in AMD's topology
    render_node: str | None = None  # "renderD128"


@dataclass(frozen=True, kw_only=True)
class GpuInventory:
    vendor: Vendor
    devices: tuple[GpuDevice, ...] = ()  # those that a job may use
    detail: str | None = None  # why there are not more

    @property
    def usable(self) -> tuple[Gpu, ...]:
        return tuple(device.gpu for device in self.devices)

    def __str__(self) -> str:
        models = ", ".join(dict.fromkeys(gpu.model for gpu in self.usable))
        details = "; ".join(filter(None, [models, self.detail]))
        return f"{len(self.usable) or 'none'}" + (f" ({details})" if details else "")


class GpuDriver:
    """A vendor's GPUs, as the kernel's render nodes show them."""

    def __init__(self, vendor: Vendor, filesystem: Path) -> None:
        self.vendor = vendor
        self.filesystem = filesystem

    def inventory(self, env: Mapping[str, str]) -> GpuInventory:
        try:
            devices = self.find_devices()
        except CclmatrixError as error:
            return GpuInventory(vendor=self.vendor, detail=str(error))
        reasons = []
        for group in self.vendor.visibility_groups:
            if name := next((name for name in group if name in env), None):
                visible = list(self._select(devices, env[name]))
                if len(visible) < len(devices):
                    reasons.append(f"{name}={env[name]} hides the rest of {len(devices)}")
                devices = visible
        if own := pod_render_nodes(self.filesystem):
            if any(device.render_node not in (None, *own) for device in devices):
                reasons.append(f"/{POD_DEVICES} leaves out the rest of {len(devices)}")
            devices = [device for device in devices if device.render_node in (None, *own)]
        detail = "; ".join(reasons) or None
        return GpuInventory(vendor=self.vendor, devices=tuple(devices), detail=detail)

    def find_devices(self) -> list[GpuDevice]:
        cards = (
            card
            for card in sorted(self.filesystem.glob("sys/class/drm/renderD*"))
            if _read(card / "device/vendor") == self.vendor.pci_id and self._may_open(card.name)
        )
        return [
            GpuDevice(
                gpu=Gpu(vendor=self.vendor.name, model=f"device {_read(card / 'device/device')}"),
                index=index,
                render_node=card.name,
            )
            for index, card in enumerate(cards)
        ]

    def processes(self, devices: tuple[GpuDevice, ...]) -> list[GpuProcess] | None:
        """Those that hold memory on `devices`, or None if the driver does not say."""
        return None

    def uuid_of(self, device: GpuDevice) -> str | None:
        return None

    def _select(self, devices: list[GpuDevice], setting: str) -> Iterator[GpuDevice]:
        for entry in map(str.strip, setting.split(",")):
            number = re.fullmatch(r"([0-9]{1,9})(\.[0-9]+)?", entry)  # "0.1" is a tile of card 0
            if number and int(number[1]) < len(devices):
                yield devices[int(number[1])]
            elif entry.startswith(("GPU-", "MIG-")) and devices:
                named = (each for each in devices if (self.uuid_of(each) or "").startswith(entry))
                yield next(named, replace(devices[0], index=-1))  # we cannot tell which it is
            else:
                return  # like the runtimes, at the first entry that names no GPU

    def _may_open(self, render_node: str) -> bool:
        return os.access(self.filesystem / "dev/dri" / render_node, os.R_OK | os.W_OK)


class _NvidiaDriver(GpuDriver):
    def find_devices(self) -> list[GpuDevice]:
        if not shutil.which("nvidia-smi"):
            raise CannotRunHere("no nvidia-smi")
        return [
            GpuDevice(gpu=Gpu(vendor=self.vendor.name, model=model, driver=driver), index=index)
            for index, (model, driver) in enumerate(_nvidia_smi("gpu", "name,driver_version"))
        ]

    def processes(self, devices: tuple[GpuDevice, ...]) -> list[GpuProcess] | None:
        try:
            gpus = _nvidia_smi("gpu", "uuid,index,memory.used")
            apps = _nvidia_smi("compute-apps", "process_name,gpu_uuid,pid,used_memory")
        except CclmatrixError:
            return None
        used = {index: (uuid, memory) for uuid, index, memory in gpus}
        found: list[GpuProcess] = []
        for index in dict.fromkeys(device.index for device in devices):
            uuid, memory = used.get(str(index), ("", ""))
            if not memory.isdecimal():  # as with MIG
                return None
            holders = [
                GpuProcess(gpu=index, pid=int(pid), name=name, memory=int(held) * _MIB)
                for name, on, pid, held in apps
                if on == uuid and pid.isdecimal() and held.isdecimal()
            ]
            found += _significant(holders, index, int(memory) * _MIB)
        return found

    def uuid_of(self, device: GpuDevice) -> str | None:
        with suppress(CclmatrixError):
            uuids = {index: uuid for uuid, index in _nvidia_smi("gpu", "uuid,index")}
            return uuids.get(str(device.index))
        return None


class _AmdDriver(GpuDriver):
    def find_devices(self) -> list[GpuDevice]:
        if not (self.filesystem / "dev/kfd").exists():
            raise CannotRunHere("no /dev/kfd")
        if not os.access(self.filesystem / "dev/kfd", os.R_OK | os.W_OK):
            raise CannotRunHere("this user may not open /dev/kfd: join the render and video groups")
        driver = _read(self.filesystem / "sys/module/amdgpu/version") or None
        devices: list[GpuDevice] = []
        # The topology lists CPUs too and, in a container, GPUs that were not passed in.
        nodes = self.filesystem.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*")
        for node in sorted(nodes, key=lambda node: int(node.name)):
            properties = _properties(node)
            render = f"renderD{properties.get('drm_render_minor')}"
            if properties.get("simd_count") and self._may_open(render):
                target = properties.get("gfx_target_version", 0)
                name = _read(self.filesystem / "sys/class/drm" / render / "device/product_name")
                model = f"{name} gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}"
                gpu = Gpu(vendor=self.vendor.name, model=model.strip(), driver=driver)
                index = len(devices)
                devices.append(GpuDevice(gpu=gpu, index=index, node=node, render_node=render))
        return devices

    def processes(self, devices: tuple[GpuDevice, ...]) -> list[GpuProcess] | None:
        found: list[GpuProcess] = []
        for device in dict.fromkeys(devices):
            card = self.filesystem / f"sys/class/drm/{device.render_node}/device"
            used = _read(card / "mem_info_vram_used")
            if device.index < 0 or not device.node or not used.isdecimal():
                return None
            pattern = f"sys/class/kfd/kfd/proc/[0-9]*/vram_{_read(device.node / 'gpu_id')}"
            holders = [
                GpuProcess(
                    gpu=device.index,
                    pid=int(path.parent.name),
                    name=_read(self.filesystem / "proc" / path.parent.name / "comm") or None,
                    memory=int(_read(path) or 0),
                )
                for path in sorted(self.filesystem.glob(pattern))
            ]
            found += _significant(holders, device.index, int(used))
        return found

    def uuid_of(self, device: GpuDevice) -> str | None:
        unique = device.node and _properties(device.node).get("unique_id")
        return f"GPU-{unique:016x}" if unique else None


def driver_of(vendor: Vendor, filesystem: Path) -> GpuDriver:
    return {NVIDIA: _NvidiaDriver, AMD: _AmdDriver}.get(vendor, GpuDriver)(vendor, filesystem)


def pod_render_nodes(filesystem: Path) -> list[str]:
    return re.findall(r"renderD[0-9]+", _read(filesystem / POD_DEVICES))


def _significant(holders: list[GpuProcess], gpu: int, used: int) -> Iterator[GpuProcess]:
    yield from (holder for holder in holders if holder.memory >= _LEAST_OF_A_PROCESS)
    # From inside a container, the driver lists no process of another container.
    unexplained = used - sum(holder.memory for holder in holders)
    if unexplained >= _LEAST_UNEXPLAINED:
        yield GpuProcess(gpu=gpu, memory=unexplained)


def _nvidia_smi(subject: str, fields: str) -> list[list[str]]:
    """One row for each GPU or process. Only the first field may hold a comma."""
    answer = capture(["nvidia-smi", f"--query-{subject}={fields}", "--format=csv,noheader,nounits"])
    if answer.returncode not in (0, _CORRUPT_INFOROM):
        first_line = (answer.stdout + answer.stderr).strip().partition("\n")[0]
        raise CannotRunHere(f"nvidia-smi fails: {first_line}")
    lines = (as_line(line) for line in answer.stdout.splitlines() if not line.startswith("WARNING"))
    rows = (line.rsplit(", ", fields.count(",")) for line in lines)
    return [row for row in rows if len(row) > fields.count(",")]


def _properties(node: Path) -> dict[str, int]:
    pairs = re.findall(r"(\w+) ([0-9]+)", _read(node / "properties"))
    return {name: int(value) for name, value in pairs}


def _read(path: Path) -> str:
    try:
        return as_line(path.read_text(errors="replace")).strip()
    except OSError:
        return ""
