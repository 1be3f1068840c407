"""The cases of each level, and selection among them."""

from __future__ import annotations

import fnmatch
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from cclmatrix.errors import BadInput, did_you_mean
from cclmatrix.smoke.cases import (
    BARRIERS,
    DTYPES,
    GROUPS,
    OBJECT_OPERATIONS,
    POINT_TO_POINT,
    REDUCTIONS,
    ROOTS,
    SIZES,
    TRANSFERS,
    Case,
)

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
_SELDOM_USED = ("all_gather_coalesced", "recv_any_source", "recv_by_tag")  # dtypes only in `full`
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
            raise BadInput(f"--case '{pattern}' selects no case.{_advice(pattern)}")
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


def _advice(pattern: str) -> str:
    everything = catalogue("full")
    if _matching(everything, pattern):
        return " Its cases are in --level full."
    known = {word for case in everything for word in case.words}
    guesses = (did_you_mean(word, known) for word in pattern.split("-") if word not in known)
    return next(filter(None, guesses), "") + " --list shows every case."


def _plainest(operation: str) -> Case:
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
    """Each value of each axis at least once, with the other axes taking turns."""
    plain = _plainest(operation)
    changes = [replace(plain, size=size) for size in _sizes(operation)]
    changes += [replace(plain, group=group) for group in GROUPS[1:]]
    dtypes = (*_QUICK_DTYPES, "complex64", *(() if plain.reduce_op else ("bool",)))
    if operation not in _SELDOM_USED:
        changes += [replace(plain, dtype=dtype) for dtype in dtypes]
    if plain.reduce_op:
        # The one collective that nearly everyone relies on gets the whole table.
        for dtype in _QUICK_DTYPES if operation == "all_reduce" else ("float32",):
            changes += [
                replace(plain, dtype=dtype, reduce_op=op) for op in DTYPES[dtype].reduce_ops
            ]
    yield plain
    others = (case for case in dict.fromkeys(changes) if case != plain)
    for turn, case in enumerate(others, start=1):
        yield replace(case, root=case.root and ROOTS[turn % 3], mode=case.mode and _MODES[turn % 2])


def _full_tensor_cases(operation: str) -> Iterator[Case]:
    """Every dtype with every reduction, and every size with every way to call."""
    plain = _plainest(operation)
    modes = _MODES if plain.mode else (None,)
    roots = ROOTS if plain.root else (None,)
    for dtype in DTYPES.values():
        for op, mode in itertools.product(dtype.reduce_ops if plain.reduce_op else (None,), modes):
            yield replace(plain, dtype=dtype.name, reduce_op=op, mode=mode)
        yield from (replace(plain, dtype=dtype.name, size=size) for size in _sizes(operation))
    for size, root, mode, group in itertools.product(_sizes(operation), roots, modes, GROUPS):
        yield replace(plain, size=size, root=root, mode=mode, group=group)
    yield from (replace(plain, size="huge", mode=mode) for mode in modes)
    yield replace(plain, layout="strided")


def _object_cases(operation: str, level: str) -> Iterator[Case]:
    roots = ROOTS if operation in _ROOTED else (None,)
    if level == "quick":
        shapes = [("empty", "world"), ("odd", "world"), ("odd", "split"), ("one", "subset")]
        for (size, group), root in zip(shapes, itertools.cycle(roots)):
            yield Case(operation=operation, root=root, size=size, group=group)
    else:
        for size, root, group in itertools.product(SIZES, roots, GROUPS):
            yield Case(operation=operation, root=root, size=size, group=group)
