"""Run by a job's Python, to describe itself as one line of JSON."""

import sys

if __name__ == "__main__":
    del sys.path[0]  # our own modules' names would shadow the standard library's

import contextlib
import gc
import importlib.util
import json
import os
import runpy
import sysconfig
from typing import Any


def interpreter() -> "dict[str, object]":
    free_threaded = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    torch = importlib.util.find_spec("torch")
    return {
        "executable": sys.executable,
        "version": ".".join(map(str, sys.version_info[:3])) + free_threaded,
        "prefix": sys.prefix,
        "scripts": sysconfig.get_path("scripts"),
        "site_packages": sysconfig.get_path("purelib"),
        "site_folders": [path for path in sys.path if path.endswith("-packages")],
        "has_pip": importlib.util.find_spec("pip") is not None,
        "has_torch": bool(torch and torch.origin),
    }


def packages() -> "list[dict[str, object]]":
    import importlib.metadata

    return [
        {
            "name": name,
            "version": metadata["Version"] or "",
            "requires": metadata.get_all("Requires-Dist") or [],
            "extras": metadata.get_all("Provides-Extra") or [],
            "origin": package.read_text("direct_url.json"),
            "installer": (package.read_text("INSTALLER") or "").strip(),
        }
        for package in importlib.metadata.distributions()
        for metadata in [package.metadata]  # it is parsed again at each use
        for name in metadata.get_all("Name") or []
    ]


def torch_build_from_import(*vendors: str) -> "dict[str, object]":
    """Each of `vendors` is an attribute of torch.version and a device type, as in `hip:cuda`."""
    gc.disable()  # a quarter of the import's time
    torch = importlib.import_module("torch")
    devices = dict(vendor.split(":") for vendor in vendors)
    toolkits = {name: getattr(torch.version, name, None) for name in devices}
    device = next((devices[name] for name in devices if toolkits[name]), None)
    try:
        library = ".".join(map(str, torch.cuda.nccl.version()))
    except Exception:
        library = None
    return {
        "version": str(torch.__version__),
        "toolkits": {name: str(version) for name, version in toolkits.items() if version},
        "library": library,
        "devices": _usable_devices(getattr(torch, device)) if device else 0,
    }


def torch_build_from_files(*vendors: str) -> "dict[str, object]":
    """The import takes seconds, and the version and the toolkits are in one file."""
    found = importlib.util.find_spec("torch")
    version = {}
    if found and found.origin:
        with contextlib.suppress(OSError):
            version = runpy.run_path(found.origin.replace("__init__.py", "version.py"))
    if not version.get("__version__"):
        return torch_build_from_import(*vendors)
    names = (vendor.partition(":")[0] for vendor in vendors)
    return {
        "version": version["__version__"],
        "toolkits": {name: str(version[name]) for name in names if version.get(name)},
        "library": None,
        "devices": None,
    }


def torch_build_from_libraries(*vendors: str) -> "dict[str, object]":
    """Load torch's C++ libraries without its Python modules, in a third of the time.

    This takes private names, which only CUDA and ROCm builds have. On a failure the caller imports.
    """
    import ctypes

    build = torch_build_from_files(*vendors)
    found = importlib.util.find_spec("torch")
    assert found and found.origin
    sys.modules["torch"] = importlib.util.module_from_spec(found)  # __init__.py does not run
    dependencies = found.origin.replace("__init__.py", "lib/libtorch_global_deps.so")
    ctypes.CDLL(dependencies, ctypes.RTLD_GLOBAL)
    native = importlib.import_module("torch._C")
    nccl = native._nccl_version()
    library = f"{nccl >> 32}.{nccl >> 16 & 0xFFFF}.{nccl & 0xFFFF}"
    return {**build, "library": library, "devices": native._cuda_getDeviceCount()}


def _usable_devices(module: Any) -> int:
    """Under MIG, the count is too high until the runtime has started."""
    if module.device_count() and hasattr(module, "init"):
        try:
            module.init()
        except Exception:  # such as a driver that is too old
            return 0
    return int(module.device_count())


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
    os._exit(0)  # torch takes half a second to unload
