"""What this machine has: GPUs, shared memory, disk, a container engine and Slurm."""

from __future__ import annotations

import os
import platform
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cclmatrix.backends import AMD, VENDORS, Vendor
from cclmatrix.errors import CclmatrixError
from cclmatrix.jobs.host.gpus import GpuInventory, driver_of, pod_render_nodes
from cclmatrix.jobs.state.lock import GpuProcess, Hardware
from cclmatrix.process import capture
from cclmatrix.records import as_line

ENGINE_VARIABLE = "CCLMATRIX_ENGINE"


@dataclass(frozen=True, kw_only=True)
class Engine:
    program: str | None = None  # None when no engine answers
    detail: str  # its version, or what was tried
    is_podman: bool = False


class LocalMachine:
    """Each property is looked up once, and only when a job needs it."""

    def __init__(self, filesystem: Path = Path("/")) -> None:
        self._filesystem = filesystem

    @cached_property
    def gpus(self) -> dict[Vendor, GpuInventory]:
        return {v: driver_of(v, self._filesystem).inventory(os.environ) for v in VENDORS}

    def gpu_processes(self, vendor: Vendor, env: Mapping[str, str]) -> list[GpuProcess] | None:
        """Who holds memory now on the GPUs that `env` shows. None if the driver does not say."""
        driver = driver_of(vendor, self._filesystem)
        devices = driver.inventory(env).devices
        return driver.processes(devices) if devices else []

    @cached_property
    def pod_render_nodes(self) -> list[str]:
        return pod_render_nodes(self._filesystem)

    @property
    def pod_variables(self) -> dict[str, str]:
        """What keeps a job on its pod's own AMD GPUs, where it could open the other pods' too."""
        if not self.pod_render_nodes or not self.gpus[AMD].detail:
            return {}
        first, *others = AMD.visibility_variables
        indexes = [device.index for device in self.gpus[AMD].devices]
        renumbered = ",".join(map(str, range(len(indexes))))
        return {first: ",".join(map(str, indexes))} | {
            name: renumbered for name in others if name in os.environ
        }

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
            with suppress(CclmatrixError):
                # A `docker` may be podman under another name.
                is_podman = "podman" in Path(program).name or "podman" in (
                    capture([program, "--version"], timeout=15).stdout
                )
                # Docker's client works without an engine, so ask for what only an engine knows.
                field = "Version.Version" if is_podman else "ServerVersion"
                answer = capture([program, "info", "--format", "{{." + field + "}}"], timeout=15)
                if answer.returncode == 0 and answer.stdout.strip():
                    detail = f"{program} {answer.stdout.strip()}"
                    return Engine(program=program, detail=detail, is_podman=is_podman)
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


def free_disk(folder: Path) -> int:
    """In bytes, on the file system that holds `folder` or will hold it."""
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
