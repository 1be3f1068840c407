"""The suite's cases: the words of their ids, the cases of each level, and selection among them."""

from __future__ import annotations

import fnmatch
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from cclmatrix.errors import BadInput, did_you_mean


@dataclass(frozen=True, kw_only=True)
class Dtype:
    name: str  # as in torch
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
            return ordered  # a correct tolerance for AVG would be as large as the values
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
    """One operation with one choice on each axis. An axis that does not apply is None."""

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
    """The groups that run a case side by side. Their ranks differ from the global ranks."""
    everyone = list(range(world_size))
    if group == "world" or world_size == 1:
        return [everyone]
    return [everyone[0::2], everyone[1::2]] if group == "split" else [everyone[1:]]


LEVELS = ("quick", "full")

_MODES: tuple[Literal["sync", "async"], ...] = ("sync", "async")
_ROOTED = (
    "reduce",
    "broadcast",
    "gather",
    "gather_single",
    "scatter",
    "broadcast_object_list",
    "gather_object",
    "scatter_object_list",
)
_MAY_BE_UNEVEN = ("all_gather", "reduce_scatter", "all_to_all", "all_to_all_single")
_RARELY_USED = ("all_gather_coalesced", "recv_any_source", "recv_by_tag")  # dtypes only in `full`
_QUICK_DTYPES = ("float32", "float64", "float16", "bfloat16", "int8", "uint8", "int32", "int64")
_NEWER_NAMES = {
    "all_gather_into_tensor": "all_gather_single",
    "gather_into_tensor": "gather_single",
    "reduce_scatter_tensor": "reduce_scatter_single",
}


@functools.cache
def catalogue(level: str) -> tuple[Case, ...]:
    """Every case of a level, in the order in which they run. `full` holds all of `quick`."""
    cases: list[Case] = []
    for operation in (*REDUCTIONS, *TRANSFERS, *POINT_TO_POINT):
        cases += _quick_tensor_cases(operation)
        if level == "full":
            cases += _full_tensor_cases(operation)
    for operation in OBJECT_OPERATIONS:
        cases += _object_cases(operation, level)
    for operation, group in itertools.product(BARRIERS, GROUPS):
        modes = _MODES if operation == "barrier" else (None,)
        cases += [Case(operation=operation, mode=mode, group=group) for mode in modes]
    if level == "full":
        cases += [Case(operation="ddp_step", dtype="float32", group=group) for group in GROUPS]
        cases.append(Case(operation="group_churn", size="long"))
    cases.append(Case(operation="group_churn", size="short"))
    return tuple(dict.fromkeys(cases))


def select(level: str, wanted: Sequence[str] = (), skipped: Sequence[str] = ()) -> list[Case]:
    """The cases that match any of `wanted` and none of `skipped`."""
    cases = catalogue(level)
    chosen = set() if wanted else set(cases)
    for pattern in wanted:
        if not (found := _matching(cases, pattern)):
            raise BadInput(f"--case '{pattern}' selects no case.{_hint(pattern)}")
        chosen.update(found)
    for pattern in skipped:
        chosen.difference_update(_matching(cases, pattern))
    if not chosen:
        raise BadInput("--skip leaves no case to run.")
    return [case for case in cases if case in chosen]


def _matching(cases: Sequence[Case], pattern: str) -> list[Case]:
    """The case with this id, or else those that have every word of the pattern, globs allowed."""
    globs = [_NEWER_NAMES.get(word, word) for word in pattern.split("-")]
    return [case for case in cases if case.id == pattern] or [
        case for case in cases if all(fnmatch.filter(case.words, glob) for glob in globs)
    ]


def _hint(pattern: str) -> str:
    everything = catalogue("full")
    if _matching(everything, pattern):
        return " Its cases are in --level full."
    known = {word for case in everything for word in case.words}
    guesses = (did_you_mean(word, known) for word in pattern.split("-") if word not in known)
    return next(filter(None, guesses), "") + " --list shows every case."


def _base_case(operation: str) -> Case:
    return Case(
        operation=operation,
        dtype="float32",
        reduce_op="sum" if operation in REDUCTIONS else None,
        root=ROOTS[0] if operation in _ROOTED else None,
        size="odd",
        mode=None if operation in POINT_TO_POINT else "sync",
    )


def _sizes(operation: str) -> tuple[str, ...]:
    return (*SIZES, "uneven") if operation in _MAY_BE_UNEVEN else SIZES


def _quick_tensor_cases(operation: str) -> Iterator[Case]:
    """Each value of each axis at least once, while the root and the mode alternate."""
    base = _base_case(operation)
    changes = [replace(base, size=size) for size in _sizes(operation)]
    changes += [replace(base, group=group) for group in GROUPS[1:]]
    dtypes = (*_QUICK_DTYPES, "complex64", *(() if base.reduce_op else ("bool",)))
    if operation not in _RARELY_USED:
        changes += [replace(base, dtype=dtype) for dtype in dtypes]
    if base.reduce_op:
        # all_reduce is the most used, so it gets every dtype with every reduce op.
        for dtype in _QUICK_DTYPES if operation == "all_reduce" else ("float32",):
            changes += [replace(base, dtype=dtype, reduce_op=op) for op in DTYPES[dtype].reduce_ops]
    yield base
    others = (case for case in dict.fromkeys(changes) if case != base)
    for index, case in enumerate(others, start=1):
        yield replace(
            case, root=case.root and ROOTS[index % 3], mode=case.mode and _MODES[index % 2]
        )


def _full_tensor_cases(operation: str) -> Iterator[Case]:
    """Every dtype with every reduction, and every size with every root, mode and group."""
    base = _base_case(operation)
    modes = _MODES if base.mode else (None,)
    roots = ROOTS if base.root else (None,)
    for dtype in DTYPES.values():
        for op, mode in itertools.product(dtype.reduce_ops if base.reduce_op else (None,), modes):
            yield replace(base, dtype=dtype.name, reduce_op=op, mode=mode)
        yield from (replace(base, dtype=dtype.name, size=size) for size in _sizes(operation))
    for size, root, mode, group in itertools.product(_sizes(operation), roots, modes, GROUPS):
        yield replace(base, size=size, root=root, mode=mode, group=group)
    yield from (replace(base, size="huge", mode=mode) for mode in modes)
    yield replace(base, layout="strided")


def _object_cases(operation: str, level: str) -> Iterator[Case]:
    roots = ROOTS if operation in _ROOTED else (None,)
    if level == "quick":
        shapes = [("empty", "world"), ("odd", "world"), ("odd", "split"), ("one", "subset")]
        for (size, group), root in zip(shapes, itertools.cycle(roots)):
            yield Case(operation=operation, root=root, size=size, group=group)
    else:
        for size, root, group in itertools.product(SIZES, roots, GROUPS):
            yield Case(operation=operation, root=root, size=size, group=group)
