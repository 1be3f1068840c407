"""Choose a backend for a machine, or say exactly why the one asked for cannot run."""

from __future__ import annotations

from dataclasses import dataclass, field

from cclmatrix.backends import BACKENDS, GLOO, VENDORS, Backend
from cclmatrix.errors import BadInput, CannotRunHere, did_you_mean
from cclmatrix.ranks.sharing import check_can_share
from cclmatrix.ranks.spec import AUTO, DEFAULT_RANKS, Environment, Request, Setup, TooFewDevices

_MIB = 1024 * 1024


@dataclass(frozen=True, kw_only=True)
class Machine:
    """What the probe saw."""

    host: str
    python: str
    torch: str
    vendor: str | None = None  # whose GPUs this torch was built for
    toolkit: str | None = None
    library: str | None = None
    library_path: str | None = None
    backends: dict[str, list[str]]  # by torch's name: the device types that it takes
    devices: dict[str, list[str]] = field(default_factory=dict)  # by type: the visible ones
    visibility: dict[str, str] = field(default_factory=dict)  # variables that hide devices
    shared_memory_bytes: int | None = None  # None where it does not matter

    @property
    def build(self) -> str:
        return f"torch {self.torch} is a {self.toolkit or 'CPU'} build"


def shared_memory_needed(ranks: int) -> int:
    """Bytes of /dev/shm for NCCL or RCCL. Docker's default of 64 MiB is too little for two."""
    return 64 * _MIB * ranks if ranks > 1 else 0


def choose(request: Request, machine: Machine) -> Setup:
    name, reason = request.backend, "asked for by name"
    if name == AUTO:
        name, reason = _detect(request, machine)
    known = BACKENDS.get(name)
    if known:
        _check_build(known, machine)
    elif name not in machine.backends:
        hint = did_you_mean(name, [*BACKENDS, *machine.backends])
        raise BadInput(
            f"unknown backend '{name}'.{hint} Torch has {', '.join(machine.backends)} here; "
            "--import MODULE loads one of your own."
        )
    title = known.title if known else name
    device = request.device or (known.device if known else _usual_device(name, machine))
    if known and known.vendor and device != known.device:
        raise BadInput(f"{title} runs on {known.device}, not on {device}; leave out --device")
    if device not in (types := ["cpu", *(v.device for v in VENDORS), *machine.devices]):
        raise BadInput(
            f"unknown device '{device}'. It is a type without an index: "
            f"{', '.join(dict.fromkeys(types))}."
        )
    devices = machine.devices.get(device, [])
    if device != "cpu" and not devices:
        raise TooFewDevices(
            f"{title} on {device} needs a GPU, and none is visible: "
            f"{machine.build}{_hidden_by(machine)}"
        )
    ranks = request.ranks or max(len(devices), request.share_gpus * DEFAULT_RANKS) or DEFAULT_RANKS
    shares_gpus = request.share_gpus and 0 < len(devices) < ranks
    if known and shares_gpus:
        check_can_share(known, machine.library)
    if known and known.vendor and request.is_binding:
        _check_room(known, ranks, machine, request)
    return Setup(
        backend=name,
        torch_backend=known.torch_name if known else name,
        device=device,
        ranks=ranks,
        reason=reason,
        imports=request.imports,
        shared_gpus=len(devices) if shares_gpus else 0,
        environment=Environment(
            host=machine.host,
            python=machine.python,
            torch=machine.torch,
            toolkit=machine.toolkit,
            library=machine.library,
            library_path=machine.library_path,
            devices=tuple(name for names in machine.devices.values() for name in names),
        ),
    )


def _detect(request: Request, machine: Machine) -> tuple[str, str]:
    if request.device == "cpu":
        return GLOO.name, "the device asked for is the CPU"
    for backend in BACKENDS.values():
        if backend.vendor and backend.vendor.name == machine.vendor:
            count = len(machine.devices.get(backend.device, []))
            if not count:
                return GLOO.name, f"{machine.build}, but no GPU is visible{_hidden_by(machine)}"
            return backend.name, f"found {count} {machine.vendor} GPU{'s' * (count > 1)}"
    return GLOO.name, machine.build


def _usual_device(backend: str, machine: Machine) -> str:
    kinds = machine.backends[backend]
    present = [kind for kind in kinds if machine.devices.get(kind)]
    return next(iter(present or (["cpu"] if "cpu" in kinds else kinds)), "cpu")


def _check_build(backend: Backend, machine: Machine) -> None:
    if backend.vendor and backend.vendor.name != machine.vendor:
        raise CannotRunHere(
            f"{backend.title} needs torch built for {backend.vendor.toolkit_title}, "
            f"but {machine.build}"
        )
    if backend.torch_name not in machine.backends:
        raise CannotRunHere(f"torch {machine.torch} was built without {backend.title}")


def _check_room(backend: Backend, ranks: int, machine: Machine, request: Request) -> None:
    visible = len(machine.devices[backend.device])
    if visible < ranks and not request.share_gpus:
        can_share = request.share_flag and backend.torch_name == "nccl"
        hint = f". {request.share_flag} lets ranks share a GPU." if can_share else ""
        raise TooFewDevices(
            f"{backend.title} needs a GPU for each of {ranks} ranks, and only {visible} "
            f"{'is' if visible == 1 else 'are'} visible{_hidden_by(machine)}{hint}"
        )
    needed, free = shared_memory_needed(ranks), machine.shared_memory_bytes
    if backend.torch_name == "nccl" and free is not None and free < needed:
        raise CannotRunHere(
            f"{backend.title} needs {needed // _MIB} MiB of /dev/shm for {ranks} ranks, and "
            f"{free // _MIB} MiB is free. Give the container --shm-size=2g or --ipc=host."
        )


def _hidden_by(machine: Machine) -> str:
    settings = ", ".join(f"{name}={value!r}" for name, value in machine.visibility.items())
    return f" ({settings})" if settings else ""
