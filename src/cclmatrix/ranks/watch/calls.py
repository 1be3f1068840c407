"""One call of torch.distributed, as ranks describe it to their supervisor."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from cclmatrix.ranks.watch.failures import RankError
from cclmatrix.ranks.watch.sites import Site

DEFAULT_GROUP = "default group"
RENDEZVOUS = "init_process_group"
NEW_GROUP = "new_group"
DESTROY = "destroy_process_group"
SYNCHRONIZE = "synchronize"
UNNUMBERED = (RENDEZVOUS, SYNCHRONIZE, DESTROY, NEW_GROUP)  # not calls on a group

# Calls that may match each other under different names.
_FAMILIES = {
    "send": "recv",
    "all_gather_single": "all_gather",
    "all_gather_into_tensor": "all_gather",
    "reduce_scatter_single": "reduce_scatter",
    "reduce_scatter_tensor": "reduce_scatter",
    "all_to_all_single": "all_to_all",
    "gather_single": "gather",
}


def destroy_channel(channel_of_group: str) -> str:
    return f"{channel_of_group}:{DESTROY}"


class Signature(NamedTuple):
    """What torch requires every member of a call to agree on."""

    operation: str
    dtype: str | None
    element_count: int | tuple[int, ...] | None
    reduce_op: str | None
    root: int | None
    ranks: tuple[int, ...] | None


@dataclass(frozen=True, kw_only=True)
class Call:
    name: str
    channel: str  # the members issue the calls of one channel in the same order
    members: tuple[int, ...]  # as global ranks; sender, then receiver, for a message
    group: str  # as a person would name it
    dtype: str | None = None
    count: int | tuple[int, ...] | None = None
    reduce_op: str | None = None
    root: int | None = None
    ranks: tuple[int, ...] | None = None  # of the group that new_group is to make
    sends: tuple[int, ...] | None = None  # of an all-to-all: elements, by member
    receives: tuple[int, ...] | None = None
    comparable: bool = True  # False where we cannot know which calls match
    queued: bool = False  # it returns once it is queued on a device
    via: str | None = None  # the function that the user called, where it is another
    site: Site | None = None
    thread: str | None = None  # its name, unless it is the main thread
    handling: RankError | None = None  # the error in whose `except` or `finally` it was made
    timeout: float | None = None  # in seconds, if the script chose one

    @cached_property
    def signature(self) -> Signature:
        family = _FAMILIES.get(self.name, self.name)
        return Signature(family, self.dtype, self.count, self.reduce_op, self.root, self.ranks)

    @cached_property
    def path(self) -> tuple[tuple[str, int], ...]:
        return self.site.path if self.site else ()

    @property
    def is_message(self) -> bool:
        return self.name in ("send", "recv")

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Call:
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in fields.items()
        }
        if "site" in values:
            values["site"] = Site.from_json(values["site"])
        if "handling" in values:
            values["handling"] = RankError.from_json(values["handling"])
        return cls(**values)
