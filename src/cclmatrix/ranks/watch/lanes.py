"""Give each call a channel and a position that are the same on every party to it."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cclmatrix.ranks.watch.arguments import Arguments
from cclmatrix.ranks.watch.calls import DEFAULT_GROUP, Call, Site

_BACKENDS_THAT_COUNT = ("gloo", "nccl", "xccl")


class BackendLane:
    """Positions from the backend's own counter, which includes collectives issued from C++."""

    def __init__(self, channel: str, backend: str, counter: Callable[[], int]) -> None:
        self.channel = channel
        self.backend = backend
        self.counter = counter
        self.messages = 0  # Gloo counts them too, though only two ranks take part
        self.accounted = 0  # the counter when we last looked
        self.has_native_calls = False  # calls that we did not see, since the last report

    @property
    def reached(self) -> int:
        return self.counter() - self.messages

    def enter(self) -> int:
        count = self.counter()
        if count != self.accounted:
            self.accounted, self.has_native_calls = count, True
        return count - self.messages + 1

    def leave(self, refused: bool) -> bool:
        """Whether the call reached the backend."""
        before, self.accounted = self.accounted, self.counter()
        return self.accounted != before


class CountedLane:
    """Positions from our own count of the calls that we see."""

    def __init__(self, channel: str, beside: BackendLane | None = None) -> None:
        self.channel = channel
        self.reached = 0
        self._beside = beside  # whose counter these calls disturb

    def enter(self) -> int:
        if self._beside:
            self._beside.enter()
        self.reached += 1
        return self.reached

    def leave(self, refused: bool) -> bool:
        if self._beside:
            before = self._beside.accounted
            self._beside.leave(refused)
            self._beside.messages += self._beside.accounted - before
        self.reached -= refused
        return not refused


Lane = BackendLane | CountedLane


@dataclass(kw_only=True)
class Group:
    """One process group, from its creation to its destruction."""

    name: str  # torch's
    channel: str
    title: str
    members: tuple[int, ...]
    created_ns: int
    by_device: dict[str, BackendLane]
    _counted: dict[str, CountedLane] = field(default_factory=dict)
    _takes_any_source: set[int] = field(default_factory=set)  # by tag

    def describe(
        self, name: str, given: Arguments, rank: int, site: Site | None, via: str | None
    ) -> tuple[Lane, Call]:
        other = given.other_rank
        if given.other_group_rank is not None:
            other = self.members[given.other_group_rank]
        other = None if other is None else int(other)
        backend = self._backend_lane(given.on_cpu)
        members, root, comparable = self.members, other, True
        lane: Lane
        if name in ("send", "recv"):
            tag = int(given.tag) if given.on_cpu else 0  # NCCL ignores tags
            ends = (rank, other) if name == "send" else (other, rank)
            lane = self.message_lane(ends, tag, backend)
            if other is None:
                self._takes_any_source.add(tag)
            else:
                members = (rank, other) if name == "send" else (other, rank)
            root, comparable = None, name == "send" or tag not in self._takes_any_source
        elif name == "monitored_barrier":  # made of messages
            lane = self._counted_lane(name, self._backend_lane(on_cpu=True))
        else:
            lane = backend or self._counted_lane(f"collectives:{self._devices_apart(given)}", None)
        count = given.element_count
        return lane, Call(
            name=name,
            channel=lane.channel,
            members=members,
            group=self.title,
            dtype=given.dtype and str(given.dtype).removeprefix("torch."),
            count=count[0] if isinstance(count, tuple) and len(set(count)) == 1 else count,
            reduce_op=_reduce_op_name(given.reduce_op),
            root=root,
            sends=self._by_member(given.sends),
            receives=self._by_member(given.receives),
            comparable=comparable,
            via=via,
            site=site,
        )

    def message_lane(self, ends: object, tag: int, backend: BackendLane | None) -> CountedLane:
        return self._counted_lane(f"{ends}:{tag}", backend)

    def _backend_lane(self, on_cpu: bool | None) -> BackendLane | None:
        lanes = {
            lane
            for device, lane in self.by_device.items()
            if on_cpu is None or on_cpu == (device == "cpu")
        }
        return lanes.pop() if len(lanes) == 1 else None

    def _devices_apart(self, given: Arguments) -> bool | None:
        """With one backend for each device, only the order on each device has to agree."""
        return given.on_cpu if self.by_device else None

    def _counted_lane(self, key: str, backend: BackendLane | None) -> CountedLane:
        if key not in self._counted:
            disturbed = backend if backend and backend.backend == "gloo" else None
            self._counted[key] = CountedLane(f"{self.channel}:{key}", disturbed)
        return self._counted[key]

    def _by_member(self, shares: int | tuple[int, ...] | None) -> tuple[int, ...] | None:
        size = len(self.members)
        return (shares // size,) * size if isinstance(shares, int) else shares


class Groups:
    """The groups of this rank, as torch's `distributed_c10d` module knows them."""

    def __init__(self, c10d: Any, rank: int, size: int) -> None:
        self._c10d = c10d
        self._rank = rank
        self._size = size
        self._known: dict[Any, Group] = {}
        self._creations: Counter[str] = Counter()  # torch gives a name again after a destroy
        self._created_ns: dict[str, int] = {}

    def creating(self, name: str, members: tuple[int, ...]) -> str:
        """Note a new group, and return its channel."""
        self._creations[f"{name}{members}"] += 1
        self._created_ns[name] = time.time_ns()
        return self._channel(name, members)

    def find(self, group: Any) -> Group | None:
        """None in a world that is not the one we started: torch's fake backend makes those."""
        default = self._c10d._get_default_group()
        group = default if group is None else group
        if group not in self._known:
            ours = (default.rank(), default.size()) == (self._rank, self._size)
            if not ours or self._c10d.get_backend(group) == "fake":
                return None
            self._known[group] = self._learn(group, is_default=group is default)
        return self._known[group]

    def all(self) -> list[Group]:
        if not self._c10d.is_initialized():
            return []
        groups = map(self.find, list(self._c10d._world.pg_group_ranks))
        return [group for group in groups if group]

    def forget_destroyed(self) -> None:
        """Our references would keep their connections open."""
        alive = self._c10d._world.pg_map
        self._known = {group: known for group, known in self._known.items() if group in alive}

    def _channel(self, name: str, members: tuple[int, ...]) -> str:
        return f"{name}.{self._creations[f'{name}{members}']}.{hash(members):x}"

    def _learn(self, group: Any, *, is_default: bool) -> Group:
        name = self._c10d._world.pg_names[group]
        members = tuple(map(int, self._c10d.get_process_group_ranks(group)))
        channel = self._channel(name, members)
        lanes: dict[str, BackendLane] = {}
        by_device = {}
        # A backend written in Python replaces the whole group, and has no devices.
        for device in group._device_types:
            backend = group._get_backend(device)
            kind = backend.name()
            if kind in _BACKENDS_THAT_COUNT and type(group) is self._c10d.ProcessGroup:
                lane = BackendLane(
                    f"{channel}:{kind}", kind, backend._get_sequence_number_for_group
                )
                by_device[device.type] = lanes.setdefault(kind, lane)
        return Group(
            name=name,
            channel=channel,
            title=DEFAULT_GROUP if is_default else group_title(members),
            members=members,
            created_ns=self._created_ns.get(name, 0),
            by_device=by_device,
        )


def group_title(members: tuple[int, ...]) -> str:
    shown = [*members[:3], "...", members[-1]] if len(members) > 6 else members
    return f"group [{', '.join(map(str, shown))}]"


def _reduce_op_name(op: Any) -> str | None:
    return op if op is None or isinstance(op, str) else str(getattr(op, "op", op).name)
