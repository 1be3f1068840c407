"""Find this rank's process groups, and give each of their backends a lane."""

from __future__ import annotations

import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from cclmatrix.ranks.watch import torch_api
from cclmatrix.ranks.watch.blind_spots import BLIND_SPOTS
from cclmatrix.ranks.watch.calls import DEFAULT_GROUP
from cclmatrix.ranks.watch.device import CallHooks
from cclmatrix.ranks.watch.lanes import BackendLane, Group
from cclmatrix.ranks.watch.sites import Site


class _Origin(NamedTuple):
    created_ns: int = 0
    site: Site | None = None
    timeout: float | None = None  # in seconds, if the script chose one


class Groups:
    """The groups of this rank, as torch's `distributed_c10d` module knows them."""

    def __init__(self, c10d: Any, rank: int, size: int) -> None:
        self._c10d = c10d
        self._rank = rank
        self._size = size
        self._known: dict[Any, Group] = {}
        self._creations: Counter[str] = Counter()  # torch gives a name again after a destroy
        self._origins: dict[str, _Origin] = {}  # by name

    def creating(
        self, name: str, members: tuple[int, ...], site: Site | None, timeout: float | None
    ) -> str:
        """Note a new group, and return its channel."""
        self._creations[f"{name}{members}"] += 1
        self._origins[name] = _Origin(time.time_ns(), site, timeout)
        return self._channel(name, members)

    def can_follow(self, rank: int, size: int) -> bool:
        """A script may leave the last ranks out of a world, but must not renumber its ranks."""
        return rank == self._rank and size <= self._size

    def known(self, group: Any) -> Group | None:
        return self._known.get(self._c10d.GroupMember.WORLD if group is None else group)

    def find(self, group: Any) -> Group | None:
        """None outside the group, and in a world that we cannot follow."""
        default = self._c10d.GroupMember.WORLD
        group = default if group is None else group
        if group not in self._known:
            if default is None or group == self._c10d.GroupMember.NON_GROUP_MEMBER:
                return None
            if (
                not self.can_follow(default.rank(), default.size())
                or self._c10d.get_backend(group) == "fake"
            ):
                return None
            self._known[group] = self._learn(group, is_default=group is default)
            self._tell_apart(self._known[group].members, default)
        return self._known[group]

    def all(self) -> list[Group]:
        if not self._c10d.is_initialized():
            return []
        live = torch_api.find(torch_api.LIVE_GROUPS)
        groups = map(self.find, list([None, *self._known] if live is None else live))
        return list({id(group): group for group in groups if group}.values())

    def forget_destroyed(self) -> None:
        """Our references would keep their connections open."""
        for group in list(self._known):
            try:
                self._c10d.get_backend(group)
            except (ValueError, RuntimeError, TypeError):  # torch no longer knows it
                if hooks := self._known.pop(group).hooks:
                    hooks.close()

    def _channel(self, name: str, members: tuple[int, ...]) -> str:
        return f"{name}.{self._creations[f'{name}{members}']}.{hash(members):x}"

    def _learn(self, group: Any, *, is_default: bool) -> Group:
        name = torch_api.group_name(group)
        members = tuple(map(int, self._c10d.get_process_group_ranks(group)))
        channel = self._channel(name, members)
        by_device: dict[str, BackendLane] = {}
        with BLIND_SPOTS.guard(torch_api.SEE_NATIVE_CALLS):
            by_device = _backend_lanes(group, channel)
        origin, hooks = self._origins.get(name, _Origin()), None
        queueing = [lane.backend for lane in by_device.values() if lane.backend.queues]
        marks_starts = any(backend.is_hooked for backend in queueing)
        if marks_starts or (queueing and hasattr(group, "register_pre_hook")):
            with BLIND_SPOTS.guard(torch_api.SEE_STARTS):
                hooks = CallHooks(group, by_device, marks_starts=marks_starts)
        return Group(
            name=name,
            channel=channel,
            title=DEFAULT_GROUP if is_default else group_title(members, _description(group)),
            members=members,
            created_ns=origin.created_ns,
            timeout=origin.timeout,
            by_device=by_device,
            hooks=hooks,
        )

    def _tell_apart(self, members: tuple[int, ...], default: Any) -> None:
        """Number the groups that would have the same title, and say where each was made."""
        by_title: dict[str, list[Group]] = {}
        for group, known in self._known.items():
            if known.members == members and group is not default:
                by_title.setdefault(group_title(members, _description(group)), []).append(known)
        for title, alike in by_title.items():
            for number, known in enumerate(alike if len(alike) > 1 else (), 1):
                site = self._origins.get(known.name, _Origin()).site
                origin = f" from {Path(site.file).name}:{site.line}" if site else ""
                known.title = f"{title} no. {number}{origin}"


def _backend_lanes(group: Any, channel: str) -> dict[str, BackendLane]:
    """By device type. One backend may serve several."""
    lanes: dict[str, BackendLane | None] = {}
    by_device = {}
    for device, backend in torch_api.backends_of(group).items():
        name = backend.name()
        if name not in lanes:
            lanes[name] = _backend_lane(backend, f"{channel}:{name}")
        if lane := lanes[name]:
            by_device[device] = lane
    return by_device


def _backend_lane(backend: Any, channel: str) -> BackendLane | None:
    traits = torch_api.FOLLOWED_BACKENDS.get(backend.name())
    if traits is None:
        if torch_api.is_torchs_own(backend):
            task = f"{torch_api.SEE_NATIVE_CALLS} with the backend '{backend.name()}'"
            BLIND_SPOTS.add(task, "it does not know that backend")
        return None
    counter = None
    if traits.counts:
        if (counter := torch_api.find(torch_api.SEQUENCE_NUMBER, backend)) is None:
            return None
        counter()  # it may raise, which must not happen first inside the script's own call
    lane = BackendLane(channel, traits, counter)
    if traits.queues:
        if variable := torch_api.recorder_disabled_by():
            BLIND_SPOTS.add(
                torch_api.SEE_NATIVE_CALLS, f"{variable}=0 turns the Flight Recorder off"
            )
        elif traits.name == "nccl":
            with BLIND_SPOTS.guard(torch_api.SEE_STARTS):
                if enable_timing := torch_api.find(torch_api.NCCL_ENABLE_TIMING, backend):
                    enable_timing()
                    lane.reports_starts = True
    return lane


def _description(group: Any) -> str | None:
    try:
        description = str(group.group_desc)
    except (AttributeError, RuntimeError):  # a backend written in Python may have none
        return None
    return None if description in ("", "undefined") else description


def group_title(members: tuple[int, ...], description: str | None = None) -> str:
    shown = [*members[:3], "...", members[-1]] if len(members) > 6 else members
    name = f"group '{description}'" if description else "group"
    return f"{name} [{', '.join(map(str, shown))}]"
