"""What a case is, and the words that its id is made of."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Dtype:
    name: str  # torch's
    kind: Literal["float", "complex", "signed", "unsigned", "bool"]
    itemsize: int
    exact_up_to: int  # every whole number of at most this magnitude is representable

    @property
    def is_inexact(self) -> bool:
        return self.kind in ("float", "complex")

    @property
    def reduce_ops(self) -> tuple[str, ...]:
        """The reductions that have one right answer in this type."""
        ordered = ("sum", "product", "min", "max")
        if self.kind == "complex":
            return ("sum", "avg")
        if self.kind == "bool":
            return (*ordered, *BITWISE_OPS)
        if self.kind != "float":
            return (*ordered, "avg", *BITWISE_OPS)
        if self.name in FLOAT8:
            return ordered  # an honest tolerance for AVG would be as large as the values
        return (*ordered, "avg", "premul_sum")


DTYPES = {
    dtype.name: dtype
    for dtype in (
        Dtype(name="float32", kind="float", itemsize=4, exact_up_to=2**24),
        Dtype(name="float64", kind="float", itemsize=8, exact_up_to=2**53),
        Dtype(name="float16", kind="float", itemsize=2, exact_up_to=2**11),
        Dtype(name="bfloat16", kind="float", itemsize=2, exact_up_to=2**8),
        Dtype(name="float8_e4m3fn", kind="float", itemsize=1, exact_up_to=2**4),
        Dtype(name="float8_e5m2", kind="float", itemsize=1, exact_up_to=2**3),
        Dtype(name="complex64", kind="complex", itemsize=8, exact_up_to=2**24),
        Dtype(name="int8", kind="signed", itemsize=1, exact_up_to=2**7 - 1),
        Dtype(name="uint8", kind="unsigned", itemsize=1, exact_up_to=2**8 - 1),
        Dtype(name="int16", kind="signed", itemsize=2, exact_up_to=2**15 - 1),
        Dtype(name="int32", kind="signed", itemsize=4, exact_up_to=2**31 - 1),
        Dtype(name="int64", kind="signed", itemsize=8, exact_up_to=2**62 - 1),
        Dtype(name="bool", kind="bool", itemsize=1, exact_up_to=1),
    )
}
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
BITWISE_OPS = ("band", "bor", "bxor")

REDUCTIONS = (
    "all_reduce",
    "all_reduce_coalesced",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_single",
)
TRANSFERS = (
    "broadcast",
    "all_gather",
    "all_gather_single",
    "all_gather_coalesced",
    "gather",
    "gather_single",
    "scatter",
    "all_to_all",
    "all_to_all_single",
)
POINT_TO_POINT = ("send_recv", "isend_irecv", "batch_isend_irecv", "recv_any_source", "recv_by_tag")
OBJECT_OPERATIONS = (
    "broadcast_object_list",
    "all_gather_object",
    "gather_object",
    "scatter_object_list",
    "send_recv_object_list",
)
NEEDS_A_PEER = (*POINT_TO_POINT, "send_recv_object_list")
BARRIERS = ("barrier", "monitored_barrier")

ROOTS = ("root_first", "root_middle", "root_last")
SIZES = ("empty", "one", "odd", "large")
GROUPS = ("world", "split", "subset")

_ODD_COUNT = 1021
# Backends change protocol with size, and cut a message of megabytes into segments.
_BYTES = {"large": 512 * 1024, "huge": 8 * 1024 * 1024}


@dataclass(frozen=True, kw_only=True)
class Case:
    """One operation with one choice on each axis. An axis that it lacks is None."""

    operation: str
    dtype: str | None = None
    reduce_op: str | None = None
    root: str | None = None
    size: str | None = None
    layout: Literal["strided"] | None = None
    mode: Literal["sync", "async"] | None = None
    group: str = "world"

    @cached_property
    def words(self) -> tuple[str, ...]:
        axes = (self.dtype, self.reduce_op, self.root, self.size, self.layout, self.mode)
        return (self.operation, *filter(None, axes), self.group)

    @cached_property
    def id(self) -> str:
        return "-".join(self.words)

    def root_among(self, group_size: int) -> int:
        """The root's rank in its group."""
        return {"root_middle": group_size // 2, "root_last": group_size - 1}.get(self.root or "", 0)

    def count(self, chunks: int = 1) -> int:
        """Elements in each chunk of a buffer. Large ones shrink as the chunks multiply."""
        if self.size in _BYTES:
            itemsize = DTYPES[self.dtype].itemsize if self.dtype else 1
            return _BYTES[self.size] // itemsize // chunks + 3
        return {"empty": 0, "one": 1}.get(self.size or "", _ODD_COUNT)


def group_members(group: str, world_size: int) -> list[list[int]]:
    """The groups that run a case side by side. In a subgroup, ranks are not the world's."""
    everyone = list(range(world_size))
    if group == "world" or world_size == 1:
        return [everyone]
    return [everyone[0::2], everyone[1::2]] if group == "split" else [everyone[1:]]
