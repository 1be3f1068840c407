"""What to run, on what, and for how long."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cclmatrix.errors import CannotRunHere

AUTO = "auto"
DEFAULT_TIMEOUT = 60.0
SCRIPT_TIMEOUT = 600.0  # as NCCL's own: ranks wait for minutes while one saves a checkpoint
DEFAULT_GRACE = 30.0  # as torchrun's
DEFAULT_RANKS = 4  # where the number of GPUs does not decide


class TooFewDevices(CannotRunHere):
    """The backend needs GPUs that this machine does not show."""


@dataclass(frozen=True)
class Entry:
    """`module:function`, called on each rank as `function(world, **arguments)`."""

    target: str
    arguments: Mapping[str, Any] = field(default_factory=dict)  # JSON


@dataclass(frozen=True, kw_only=True)
class ScriptProgram:
    """A torchrun-style program, which starts its own process group."""

    target: str  # a path, or a module's name
    arguments: tuple[str, ...] = ()
    is_module: bool = False
    spawn: bool = False  # a new interpreter for each rank, not a fork


@dataclass(frozen=True, kw_only=True)
class Limits:
    timeout: float = DEFAULT_TIMEOUT  # seconds inside one operation or the rendezvous
    timeout_given: bool = True  # False lets a timeout that the script gives its group win
    deadline: float | None = None  # seconds for the whole run
    grace: float = DEFAULT_GRACE  # seconds for a script to end after a signal to us
    started: float = field(default_factory=time.monotonic)  # from when the deadline counts

    @property
    def is_past_deadline(self) -> bool:
        return self.deadline is not None and time.monotonic() > self.started + self.deadline


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for. A probe of the machine turns it into a `Setup`."""

    backend: str = AUTO
    device: str | None = None  # torch's device type; None is the backend's own
    ranks: int | None = None  # on this machine; None is one for each GPU, or DEFAULT_RANKS
    imports: tuple[str, ...] = ()  # modules that register backends
    is_binding: bool = True  # False for a script, which may start another backend than this one
    share_gpus: bool = False  # allow more ranks than GPUs
    share_flag: str | None = None  # the flag that sets `share_gpus`, for a refusal to mention


@dataclass(frozen=True, kw_only=True)
class Environment:
    """What one machine runs."""

    host: str
    python: str
    torch: str
    toolkit: str | None = None  # "CUDA 13.0"
    library: str | None = None  # "NCCL 2.30.7"
    library_path: str | None = None  # of the shared object that is really loaded
    devices: tuple[str, ...] = ()

    @property
    def torch_release(self) -> tuple[int, int]:
        major, minor = map(int, self.torch.split(".")[:2])
        return major, minor

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Environment:
        return cls(**{**fields, "devices": tuple(fields["devices"])})


@dataclass(frozen=True, kw_only=True)
class Setup:
    """A backend that is known to be usable here."""

    backend: str  # our name: "rccl"
    torch_backend: str  # torch's name: "nccl"
    device: str
    ranks: int
    reason: str  # why this backend
    environment: Environment
    imports: tuple[str, ...] = ()
    shared_gpus: int = 0  # how many GPUs the ranks of a machine share; 0 if each has its own

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Setup:
        environment = Environment.from_json(fields["environment"])
        return cls(**{**fields, "environment": environment, "imports": tuple(fields["imports"])})


@dataclass(frozen=True, kw_only=True)
class Node:
    """One supervisor and the ranks that it starts. A machine may hold several."""

    first_rank: int
    rank_count: int
    backend: str
    environment: Environment
    shared_gpus: int = 0

    @classmethod
    def of(cls, setup: Setup, *, first_rank: int) -> Node:
        return cls(
            first_rank=first_rank,
            rank_count=setup.ranks,
            backend=setup.backend,
            environment=setup.environment,
            shared_gpus=setup.shared_gpus,
        )

    @property
    def ranks(self) -> range:
        return range(self.first_rank, self.first_rank + self.rank_count)

    @property
    def host(self) -> str:
        return self.environment.host
