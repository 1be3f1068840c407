"""Every private name of torch that cclmatrix uses, and what it knows of torch's own backends.

Torch may rename these in any release. `find` then returns None and reports a blind spot, and the
caller continues without it. tests/ranks/watch/test_torch_api.py checks each name against the real
torch. Nothing here imports torch: the watch is installed while torch is still being imported.
"""

from __future__ import annotations

import functools
import os
import pickle
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cclmatrix.ranks.watch.blind_spots import BLIND_SPOTS

Release = tuple[int, int]
OLDEST: Release = (2, 6)

C10D = "torch.distributed.distributed_c10d"
COMPILER = "torch._dynamo"
_BINDINGS = "torch._C._distributed_c10d"
GROUP, BACKEND, LOADER = "a process group", "a backend", "a DataLoader's iterator"

SEE_NATIVE_CALLS = "see collectives that are issued from C++ or queued on a GPU"
SEE_STARTS = "tell whether a GPU has started a queued call"
SEE_NEW_GROUPS = "see ranks wait in new_group"


@dataclass(frozen=True)
class PrivateName:
    owner: str  # a module's name, or the kind of object that has the attribute
    path: str
    needed_to: str | None  # completes "The watch cannot ..."; None where nothing is lost
    since: Release = OLDEST  # it is known on every release from this one to 2.16


LIVE_GROUPS = PrivateName(C10D, "_world.pg_group_ranks", "find groups that only C++ uses")
GROUP_NAMES = PrivateName(C10D, "_world.pg_names", None)  # `group_name` is the public spelling
CREATE_GROUP = PrivateName(C10D, "_new_process_group_helper", SEE_NEW_GROUPS)
ABORT_GROUP = PrivateName(C10D, "_abort_process_group", None)
SELF_RECORDING = PrivateName(C10D, "_FR_SELF_RECORDING_BACKENDS", SEE_NATIVE_CALLS, (2, 15))
SET_TIMEOUT = PrivateName(C10D, "_set_pg_timeout", None)  # later `set_timeout`
LOADER_WORKERS = PrivateName(LOADER, "_workers", None)
DEVICE_TYPES = PrivateName(GROUP, "_device_types", SEE_NATIVE_CALLS)
BACKEND_FOR_DEVICE = PrivateName(GROUP, "_get_backend", SEE_NATIVE_CALLS)
SEQUENCE_NUMBER = PrivateName(BACKEND, "_get_sequence_number_for_group", SEE_NATIVE_CALLS)
SKIP_IN_COMPILER = PrivateName(COMPILER, "trace_rules.add", "stay out of torch.compile's graphs")
DUMP = PrivateName(_BINDINGS, "_dump_fr_trace", SEE_NATIVE_CALLS, (2, 8))
# Only a build with the library has these.
NCCL_DUMP = PrivateName(_BINDINGS, "_dump_nccl_trace", SEE_NATIVE_CALLS)
NCCL_ENABLE_TIMING = PrivateName(BACKEND, "_enable_collectives_timing", SEE_STARTS)
XCCL_DUMP = PrivateName(_BINDINGS, "_dump_xccl_trace", SEE_NATIVE_CALLS, (2, 9))
XCCL_VERSION = PrivateName(_BINDINGS, "get_xccl_version", None, (2, 9))
TEST_SKIPS = PrivateName("torch.testing._internal.common_distributed", "TEST_SKIPS", None)
PREMUL_SUM = PrivateName(_BINDINGS, "_make_nccl_premul_sum", None)


def release() -> Release:
    major, minor = sys.modules["torch.version"].__version__.split(".")[:2]
    return int(major), int(minor)


def find(name: PrivateName, owner: object = None) -> Any:
    """What the name stands for, or None. `owner` is the group or backend, if it belongs to one."""
    try:
        start = sys.modules[name.owner] if owner is None else owner
        return functools.reduce(getattr, name.path.split("."), start)
    except (AttributeError, KeyError):
        if name.needed_to and release() >= name.since:
            BLIND_SPOTS.add(name.needed_to, f"{name.owner} has no {name.path}")
        return None


@dataclass(frozen=True, kw_only=True)
class BackendTraits:
    """How one of torch's own backends behaves, as far as the watch has to know."""

    name: str
    queues: bool = True  # a call returns once it is queued on a device
    counts: bool = True  # it numbers its collectives. Where it does not, our hook does
    dump: PrivateName = DUMP

    @property
    def is_hooked(self) -> bool:
        """Whether a hook on the process group records the calls, and not the backend itself."""
        if self.dump is not DUMP:
            return False
        return self.queues or self.name not in (find(SELF_RECORDING) or [self.name])

    def flight_record(self, *, entries: bool) -> dict[str, Any]:
        """The Flight Recorder's content. It is empty where there is no recorder."""
        # To name the frames of a stack torch imports its compiler, which takes seconds.
        has_stacks = entries and "_inductor" in vars(sys.modules["torch"])
        options: dict[str, object] = {
            "includeCollectives": entries,
            "includeStackTraces": has_stacks,
        }
        if self.dump is DUMP and self.queues:
            options["backend"] = self.name
        dump = find(self.dump)
        return dict(pickle.loads(dump(**options))) if dump else {}  # faster than torch's JSON


# By what `name()` returns. From torch 2.15, asking for "nccl" gives "nccl2".
FOLLOWED_BACKENDS = {
    traits.name: traits
    for traits in (
        BackendTraits(name="gloo", queues=False),
        BackendTraits(name="nccl", dump=NCCL_DUMP),
        BackendTraits(name="nccl2"),
        BackendTraits(name="nccl-lazy", counts=False),
        BackendTraits(name="xccl", dump=XCCL_DUMP),
        BackendTraits(name="xccl2"),
    )
}


def backends_of(group: Any) -> dict[str, Any]:
    """By device type. A backend written in Python replaces the whole group, and has none."""
    if type(group) is not sys.modules[C10D].ProcessGroup:
        return {}
    devices, backend_for = find(DEVICE_TYPES, group), find(BACKEND_FOR_DEVICE, group)
    return {device.type: backend_for(device) for device in devices or () if backend_for}


def is_torchs_own(backend: object) -> bool:
    """A user's backend in C++ appears as torch's base class, unless it has bindings of its own."""
    kind = type(backend)
    return kind.__module__.startswith("torch.") and kind.__name__ != "Backend"


def group_name(group: Any) -> str:
    names = find(GROUP_NAMES) or {}  # a backend written in Python may not know its own
    return str(names.get(group) or group.group_name)


_RECORDER_SIZE_VARIABLES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")


def recorder_variables(torch_release: Release, inherited: Mapping[str, str]) -> dict[str, str]:
    """The variables that start the recorder where it may be off, unless the user has chosen."""
    if torch_release >= (2, 13) or any(name in inherited for name in _RECORDER_SIZE_VARIABLES):
        return {}
    newer, older = _RECORDER_SIZE_VARIABLES
    return {newer if torch_release >= (2, 8) else older: "2000"}


def recorder_disabled_by() -> str | None:
    """The variable with which the user turned the Flight Recorder off. The first one set counts."""
    name = next((name for name in _RECORDER_SIZE_VARIABLES if os.environ.get(name)), None)
    return name if name and os.environ[name] == "0" else None
