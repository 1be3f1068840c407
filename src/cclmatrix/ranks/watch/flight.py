"""Read torch's Flight Recorder, the backends' own record of their latest collectives."""

from __future__ import annotations

import json
import math
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from cclmatrix.ranks.watch.calls import Call
from cclmatrix.ranks.watch.lanes import BackendLane, Group

_DUMPERS = {
    "gloo": "_dump_fr_trace_json",
    "nccl": "_dump_nccl_trace_json",
    "xccl": "_dump_xccl_trace_json",
}
_SIZE_VARIABLES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_OUR_NAMES = {
    "_all_gather_base": "all_gather",
    "_reduce_scatter_base": "reduce_scatter",
    "all_reduce_barrier": "barrier",
}
_SAME_INPUTS = ("all_reduce", "broadcast", "reduce", "all_gather", "reduce_scatter")
_COMPARABLE = (*_SAME_INPUTS, "barrier", "gather", "scatter", "all_to_all")
_DTYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
}
_MESSAGE = re.compile(r"(send|recv) \d+(?:->|<-)(\d+)")


@dataclass(frozen=True, kw_only=True)
class Record:
    call: Call
    turn: int  # the recorder's own number, equal on every member
    position: int  # as the journal counts
    finished: bool
    on_device: bool


def switched_on(torch_release: tuple[int, int], inherited: Mapping[str, str]) -> dict[str, str]:
    """The variables that start the recorder where it may be off, unless the user has chosen."""
    if torch_release >= (2, 13) or any(name in inherited for name in _SIZE_VARIABLES):
        return {}
    newer, older = _SIZE_VARIABLES
    return {newer if torch_release >= (2, 8) else older: "2000"}


def is_recorded(lane: BackendLane) -> bool:
    """Gloo has no recorder in older releases of torch, and users can turn each one off."""
    is_off = any(os.environ.get(name) == "0" for name in _SIZE_VARIABLES)
    return not is_off and bool(_dump(lane.backend, entries=False))


def unknown_call(group: Group, lane: BackendLane) -> Call:
    return Call(name="a collective", channel=lane.channel, members=group.members, group=group.title)


def device_backlog(lanes: Iterable[BackendLane]) -> list[tuple[str, str]] | None:
    """What each group last completed, of those that have more queued. It touches no device."""
    return [
        (group, status["last_completed_collective"])
        for backend in sorted({lane.backend for lane in lanes} - {"gloo"})
        for group, status in _dump(backend, entries=False).get("pg_status", {}).items()
        if status["last_completed_collective"] != status["last_enqueued_collective"]
    ] or None


def read(lanes: Iterable[tuple[Group, BackendLane]], rank: int) -> list[Record]:
    """The recorded calls of the groups that exist now, oldest first."""
    by_name = {(lane.backend, group.name): (group, lane) for group, lane in lanes}
    records = []
    describe = cache(lambda key, *what: _call(*by_name[key], rank, *what))
    for backend in {backend for backend, _ in by_name}:
        for entry in _dump(backend, entries=True).get("entries", ()):
            owner, _, name = entry["profiling_name"].partition(":")
            key = (backend, entry["process_group"][0])
            if owner != backend or key not in by_name:
                continue
            group, lane = by_name[key]
            if entry["time_created_ns"] < group.created_ns:  # an earlier group of the same name
                continue
            dtype = next(iter(entry["input_dtypes"]), None)
            turn, on_device = entry["collective_seq_id"], backend != "gloo"
            call = describe(key, name, dtype, sum(map(math.prod, entry["input_sizes"])))
            position = turn if on_device else entry["op_id"] - lane.messages
            if call.is_message:  # we cannot tell which, but the latest cannot have finished either
                position = max(group.message_lane(call.members, 0, lane).reached, 1)
            finished = entry["retired"] or entry["state"] == "completed"
            records.append(
                Record(
                    call=call, turn=turn, position=position, finished=finished, on_device=on_device
                )
            )
    return records


def _call(
    group: Group, lane: BackendLane, rank: int, name: str, dtype: str | None, count: int
) -> Call:
    name, members, channel = _OUR_NAMES.get(name, name), group.members, lane.channel
    if message := _MESSAGE.fullmatch(name):
        name, other = message[1], group.members[int(message[2])]
        members = (rank, other) if name == "send" else (other, rank)
        channel = group.message_lane(members, 0, lane).channel
    return Call(
        name=name,
        channel=channel,
        members=members,
        group=group.title,
        dtype=_DTYPES.get(dtype, dtype.lower()) if dtype and name in _SAME_INPUTS else None,
        count=count if name in _SAME_INPUTS else None,
        comparable=name in _COMPARABLE,
    )


def _dump(backend: str, *, entries: bool) -> dict[str, Any]:
    dumper = getattr(sys.modules["torch._C._distributed_c10d"], _DUMPERS[backend], None)
    dumped: dict[str, Any] = json.loads(dumper(includeCollectives=entries)) if dumper else {}
    return dumped
