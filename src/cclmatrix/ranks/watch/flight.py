"""Read torch's Flight Recorder, the backends' own record of their latest calls."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from cclmatrix.ranks.watch import threads, torch_api
from cclmatrix.ranks.watch.calls import Call
from cclmatrix.ranks.watch.lanes import BackendLane, Group
from cclmatrix.ranks.watch.sites import Site, users_site
from cclmatrix.ranks.watch.torch_api import BackendTraits

_OUR_NAMES = {
    "_all_gather_base": "all_gather",
    "_reduce_scatter_base": "reduce_scatter",
    "all_reduce_barrier": "barrier",
    "all_to_all_single": "all_to_all",
    # Functional collectives, and so DTensor, use these even for one tensor.
    "all_gather_into_tensor_coalesced": "all_gather",
    "allgather_into_tensor_coalesced": "all_gather",
    "reduce_scatter_tensor_coalesced": "reduce_scatter",
    "allreduce_coalesced": "all_reduce",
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

_Entry = dict[str, Any]  # as torch writes it


@dataclass(frozen=True, kw_only=True)
class FlightEntry:
    call: Call
    sequence: int  # the recorder's own number, equal on every member
    position: int  # as the journal counts
    created: float  # by the wall clock
    status_key: tuple[str, str]  # its group's key in `queue_status`
    finished: bool
    started: bool  # True where we cannot tell


def is_recorded(lane: BackendLane) -> bool:
    """Gloo has no recorder in older releases of torch, and users can turn each one off."""
    return not torch_api.recorder_disabled_by() and bool(lane.backend.flight_record(entries=False))


def unknown_call(group: Group, lane: BackendLane) -> Call:
    return Call(
        name="a collective",
        channel=lane.channel,
        members=group.members,
        group=group.title,
        timeout=group.timeout,
    )


def queue_status(lanes: Iterable[BackendLane]) -> dict[tuple[str, str], tuple[int, int, int]]:
    """The call that each group last queued, started and completed. It touches no device."""
    return {
        (backend.name, str(group)): (
            status["last_enqueued_collective"],
            status["last_started_collective"],
            status["last_completed_collective"],
        )
        for backend in {lane.backend for lane in lanes if lane.backend.queues}
        for group, status in backend.flight_record(entries=False).get("pg_status", {}).items()
    }


def read(lanes: Iterable[tuple[Group, BackendLane]], rank: int) -> list[FlightEntry]:
    """The recorded calls of the groups that exist now, oldest first for each group.

    On a GPU this queries events, so it must not run during a graph capture.
    """
    by_backend: dict[BackendTraits, dict[str, tuple[Group, BackendLane]]] = {}
    for group, lane in lanes:
        by_backend.setdefault(lane.backend, {})[group.name] = group, lane
    found: list[FlightEntry] = []
    for backend, by_name in by_backend.items():
        entries = backend.flight_record(entries=True).get("entries", [])
        by_group: dict[str, list[_Entry]] = {}
        for entry in entries:
            if entry["profiling_name"].startswith(f"{backend.name}:"):
                by_group.setdefault(entry["process_group"][0], []).append(entry)
        has_overflowed = bool(entries) and _may_follow_a_lost_call(entries[0])
        for name in by_name.keys() & by_group.keys():
            group, lane = by_name[name]
            # An earlier group may have had the same name.
            own = [
                entry for entry in by_group[name] if entry["time_created_ns"] >= group.created_ns
            ]
            found += reversed(list(_newest_first(own, group, lane, rank, has_overflowed)))
    return found


def _may_follow_a_lost_call(oldest: _Entry) -> bool:
    """Whether the host is so far ahead that unfinished calls have left the recorder's ring."""
    return oldest["record_id"] > 0 and not (oldest["retired"] or oldest["is_p2p"])


def _newest_first(
    entries: list[_Entry], group: Group, lane: BackendLane, rank: int, has_overflowed: bool
) -> Iterator[FlightEntry]:
    """Torch does not number the messages between two ranks, so we count back from our latest."""
    backend, is_hooked = lane.backend, lane.backend.is_hooked
    describe = cache(lambda *what: _call(group, lane, rank, *what))
    later_messages: Counter[str] = Counter()
    batch: _Entry = {}
    sites: dict[tuple[int, ...], Site | None] = {}  # equal frames are one object in a dump
    has_later_finished = False
    for index, entry in reversed(list(enumerate(entries))):
        name = entry["profiling_name"].partition(":")[2]
        before = entries[max(index - 1, 0)]
        if name == "coalesced" and before["is_p2p"] and before["op_id"] == entry["op_id"]:
            batch = entry  # it alone has the state of the batch of messages before it
            continue
        dtype = next(iter(entry["input_dtypes"] or entry["output_dtypes"]), None)
        count = _element_count(name, entry)
        if (stack := tuple(map(id, entry.get("frames", ())))) not in sites:
            sites[stack] = _site(entry)
        mark = group.hooks and group.hooks.find(entry["op_id"]) if is_hooked else None
        site = sites[stack]
        if site is None and group.hooks and not entry["is_p2p"]:
            site = group.hooks.backward_site(mark.position if mark else entry["collective_seq_id"])
        call = describe(name, dtype, count, site, int(entry.get("thread_id") or 0))
        progress = entry
        if call.is_message:
            if not backend.queues:  # Gloo blocks in wait(), which the wrappers see
                continue
            sent = group.message_lane(call.members, 0, lane).reached
            position = max(sent - later_messages[call.channel], 1)
            later_messages[call.channel] += 1
            progress = batch if batch.get("p2p_seq_id") == entry["p2p_seq_id"] else entry
        elif mark:
            position = mark.position
        elif backend.queues or is_hooked:
            position = entry["collective_seq_id"]
        else:
            position = entry["op_id"] - lane.messages
        finished = progress["retired"] or progress["state"] == "completed"
        if is_hooked and not call.is_message:  # a call that the backend refused is never retired
            finished = has_later_finished = finished or has_later_finished
        if mark and group.hooks and not finished:
            finished = group.hooks.was_refused(mark)
        if finished or (has_overflowed and index == 0):  # an older one may have started
            started = True
        elif mark and mark.event:
            started = mark.event.query()
        else:
            started = not lane.reports_starts or progress["state"] != "scheduled"
        yield FlightEntry(
            call=call,
            sequence=entry["collective_seq_id"],
            position=position,
            created=entry["time_created_ns"] / 1e9,
            status_key=(backend.name, str(entry["pg_id"])),
            finished=finished,
            started=started,
        )


def _element_count(name: str, entry: _Entry) -> int | None:
    """None where ranks may rightly differ: nccl2 records an uneven all_gather as one call."""
    if name == "all_gather" and len(set(map(math.prod, entry["output_sizes"]))) > 1:
        return None
    return sum(map(math.prod, entry["input_sizes"] or entry["output_sizes"]))


def _site(entry: _Entry) -> Site | None:
    return users_site(
        (frame["filename"], frame["line"], frame["name"]) for frame in entry.get("frames", ())
    )


def _call(
    group: Group,
    lane: BackendLane,
    rank: int,
    name: str,
    dtype: str | None,
    count: int | None,
    site: Site | None,
    thread_id: int,
) -> Call:
    thread = threads.side_thread(thread_id)
    name, members, channel = _OUR_NAMES.get(name, name), group.members, lane.channel
    if message := _MESSAGE.fullmatch(name):
        name, other = message[1], group.members[int(message[2])]
        members = (rank, other) if name == "send" else (other, rank)
        channel = group.message_lane(members, 0, lane).channel
    elif name.startswith("recv"):  # from any source
        name = "recv"
    has_size = name in _SAME_INPUTS or bool(message)
    return Call(
        name=name,
        channel=channel,
        members=members,
        group=group.title,
        dtype=_DTYPES.get(dtype, dtype.lower()) if dtype and has_size else None,
        count=count if has_size else None,
        comparable=name in _COMPARABLE,
        queued=lane.backend.queues,
        site=site or (threads.site_of_thread(thread_id) if thread else None),
        thread=thread.name if thread else None,
        timeout=group.timeout,
    )
