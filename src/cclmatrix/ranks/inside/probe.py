"""Look at the machine through torch. This runs in a child that is then thrown away, because
a process that has asked about devices cannot fork safely."""

from __future__ import annotations

import functools
import importlib
import os
import platform
import shutil
import socket
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cclmatrix.backends import BACKENDS, MOST_SPECIFIC_FIRST, Vendor
from cclmatrix.ranks.choice import Machine
from cclmatrix.ranks.link import Outbox
from cclmatrix.ranks.spec import Environment
from cclmatrix.ranks.watch import torch_api


def main(outbox: Outbox, imports: list[str], device: str | None) -> None:
    try:
        import torch
        import torch.distributed as dist
    except Exception as error:
        hint = "Install torch there, or name another Python with --python."
        outbox.send({"cannot_run": f"{sys.executable} cannot import torch: {error}. {hint}"})
        return
    if not dist.is_available():
        outbox.send({"cannot_run": f"torch {torch.__version__} was built without distributed"})
        return
    sys.path.insert(0, str(Path.cwd()))
    for name in imports:
        try:
            importlib.import_module(name)
        except Exception as error:
            outbox.send({"bad_input": f"--import {name}: {type(error).__name__}: {error}"})
            return
    outbox.send({"machine": asdict(_inspect(torch, device))})


@functools.cache
def software_of(torch: Any) -> Environment:
    """This touches no device, so any process may call it."""
    vendor = _vendor(torch)
    library = next((b for b in BACKENDS.values() if vendor and b.vendor is vendor), None)
    is_built = library and getattr(torch.distributed, f"is_{library.torch_name}_available", bool)()
    version = library and is_built and _library_version(torch, library.name)
    return Environment(
        host=os.environ.get("SLURMD_NODENAME") or socket.gethostname(),
        python=platform.python_version(),
        torch=str(torch.__version__),
        toolkit=f"{vendor.toolkit_title} {_toolkit_version(torch, vendor)}" if vendor else None,
        library=f"{library.title} {version}" if library and version else None,
        library_path=_loaded(library.library) if library and library.library else None,
    )


def _vendor(torch: Any) -> Vendor | None:
    return next((v for v in MOST_SPECIFIC_FIRST if _toolkit_version(torch, v)), None)


def _inspect(torch: Any, device: str | None) -> Machine:
    dist = torch.distributed
    vendor, software = _vendor(torch), software_of(torch)
    built = {"mpi", "ucc", *(backend.torch_name for backend in BACKENDS.values())}
    backends = {
        name: list(dist.Backend.backend_capability.get(name, ()))
        for name in dist.Backend.backend_list
        if name not in ("undefined", "fake")
        if name not in built or getattr(dist, f"is_{name}_available", bool)()
    }
    kinds = {
        device if hasattr(torch, device or "") else None,
        *(kind for each in backends.values() for kind in each),
    }
    return Machine(
        host=software.host,
        python=software.python,
        torch=software.torch,
        vendor=vendor.name if vendor else None,
        toolkit=software.toolkit,
        library=software.library,
        library_path=software.library_path,
        backends=backends,
        devices={kind: _devices(torch, kind) for kind in sorted(filter(None, kinds - {"cpu"}))},
        visibility={
            name: os.environ[name]
            for name in (vendor.visibility_variables if vendor else ())
            if name in os.environ
        },
        shared_memory_bytes=_free_shared_memory(),
    )


def _toolkit_version(torch: Any, vendor: Vendor) -> str | None:
    return getattr(torch.version, vendor.version_attribute, None)


def _devices(torch: Any, kind: str) -> list[str]:
    module: Any = getattr(torch, kind, None)
    # is_available() alone has been true with no device.
    if not hasattr(module, "device_count") or not module.is_available():
        return []
    name_of = getattr(module, "get_device_name", lambda index: f"{kind}:{index}")
    names: list[str] = []
    # Under MIG the count is too high until the runtime has started, as the first name makes it.
    while len(names) < module.device_count():
        names.append(name_of(len(names)))
    return names


def _library_version(torch: Any, backend: str) -> str | None:
    if backend == "xccl":
        version = torch_api.find(torch_api.XCCL_VERSION)
        with suppress(RuntimeError):
            return str(version()) if version else None
        return None
    # The library that is loaded may be another than the one that torch was built with.
    loaded = getattr(torch.distributed.ProcessGroupNCCL, "get_runtime_nccl_version", None)
    return ".".join(map(str, (loaded or torch.cuda.nccl.version)()))


def _loaded(library: str) -> str | None:
    with suppress(OSError):
        for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
            path = line.split(maxsplit=5)[-1]
            if Path(path).name.startswith(f"{library}.so"):
                return path
    return None


def _free_shared_memory() -> int | None:
    if os.environ.get("NCCL_SHM_DISABLE") == "1" or not Path("/dev/shm").is_dir():
        return None
    return shutil.disk_usage("/dev/shm").free
