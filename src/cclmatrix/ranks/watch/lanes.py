"""Give each call a channel and a position that are the same on every rank that takes part."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cclmatrix.ranks.watch.arguments import Arguments, seconds_of
from cclmatrix.ranks.watch.calls import Call
from cclmatrix.ranks.watch.device import CallHooks
from cclmatrix.ranks.watch.torch_api import BackendTraits


class BackendLane:
    """Positions from the backend's own counter, which includes collectives issued from C++."""

    def __init__(
        self, channel: str, backend: BackendTraits, counter: Callable[[], int] | None
    ) -> None:
        self.channel = channel
        self.backend = backend
        self.hooked_calls = 0  # the collectives that our hook on the group has seen
        self.counter = counter or (lambda: self.hooked_calls)
        self.reports_starts = False  # whether its recorder says when the device starts a call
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
    hooks: CallHooks | None = None
    timeout: float | None = None  # in seconds, if the script chose one
    _counted: dict[str, CountedLane] = field(default_factory=dict)
    _takes_any_source: set[int] = field(default_factory=set)  # by tag

    def describe(self, name: str, given: Arguments, rank: int) -> tuple[Lane, Call]:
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
            lane = self.counted_lane(name, self._backend_lane(on_cpu=True))
        else:
            lane = backend or self.counted_lane(f"collectives:{self._devices_apart(given)}", None)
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
            queued=bool(backend and backend.backend.queues) and name != "monitored_barrier",
            timeout=seconds_of(given.timeout) or self.timeout,
        )

    def message_lane(self, ends: object, tag: int, backend: BackendLane | None) -> CountedLane:
        return self.counted_lane(f"{ends}:{tag}", backend)

    def counted_positions(self) -> dict[str, int]:
        return {lane.channel: lane.reached for lane in list(self._counted.values())}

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

    def counted_lane(self, key: str, backend: BackendLane | None) -> CountedLane:
        if key not in self._counted:
            disturbed = backend if backend and not backend.backend.queues else None
            self._counted[key] = CountedLane(f"{self.channel}:{key}", disturbed)
        return self._counted[key]

    def _by_member(self, shares: int | tuple[int, ...] | None) -> tuple[int, ...] | None:
        size = len(self.members)
        return (shares // size,) * size if isinstance(shares, int) else shares


def _reduce_op_name(op: Any) -> str | None:
    return op if op is None or isinstance(op, str) else str(getattr(op, "op", op).name)
