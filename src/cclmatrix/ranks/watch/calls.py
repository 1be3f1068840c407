"""One call of torch.distributed, as ranks describe it to their supervisor."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

DEFAULT_GROUP = "default group"
RENDEZVOUS = "init_process_group"
NEW_GROUP = "new_group"
DESTROY = "destroy_process_group"
SYNCHRONIZE = "synchronize"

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
_STANDARD_LIBRARY = str(Path(threading.__file__).parent)
_TORCH_FILE = re.compile(
    r".*(-packages/torch/|/torch/(distributed|autograd|nn|_dynamo|cuda|utils)/|/torch/_\w+\.py$)"
)
_INTERNAL_FILE = re.compile(r"<.*>$|.*/(typing_extensions\.py$|cclmatrix/ranks/)")


class Site(NamedTuple):
    file: str
    line: int
    function: str


def destroy_channel(channel_of_group: str) -> str:
    return f"{channel_of_group}:{DESTROY}"


def is_torch(file: str) -> bool:
    return _TORCH_FILE.match(file) is not None


def is_standard_library(file: str) -> bool:
    return file.startswith(_STANDARD_LIBRARY) and "-packages" not in file


@cache
def is_internal(file: str) -> bool:
    """Whether a frame is torch's, Python's or ours, and so not the line that a user looks for."""
    return is_standard_library(file) or is_torch(file) or _INTERNAL_FILE.match(file) is not None


def users_site(innermost_first: Iterable[Site]) -> Site | None:
    return next((site for site in innermost_first if not is_internal(site.file)), None)


class Signature(NamedTuple):
    """What torch requires every member of a call to agree on."""

    operation: str
    dtype: str | None
    element_count: int | tuple[int, ...] | None
    reduce_op: str | None
    root: int | None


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
    sends: tuple[int, ...] | None = None  # of an all-to-all: elements, by member
    receives: tuple[int, ...] | None = None
    comparable: bool = True  # False where we cannot know which calls match
    queued: bool = False  # it returns once it is queued on a device
    via: str | None = None  # the function that the user called, where it is another
    site: Site | None = None

    @cached_property
    def signature(self) -> Signature:
        family = _FAMILIES.get(self.name, self.name)
        return Signature(family, self.dtype, self.count, self.reduce_op, self.root)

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
            values["site"] = Site(*values["site"])
        return cls(**values)
