"""The `ranks` marker and its arguments."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pytest

from cclmatrix.errors import BadInput, did_you_mean

if TYPE_CHECKING:
    from cclmatrix.ranks.inside.world import World

MARKER = "ranks"
WORLD: pytest.StashKey[World] = pytest.StashKey()  # set only inside a rank

_SIZE_PARAMETER = "_ranks_size"
_KEYWORDS = ("timeout", "deadline", "backends")
# Base classes that start ranks themselves: torch's, one of them once misspelt, and DeepSpeed's.
_STARTS_OWN_RANKS = (
    *("MultiProcessTestCase", "MultiProcContinuousTest", "MultiProcContinousTest"),
    "DistributedExec",
)


@dataclass(frozen=True, kw_only=True)
class MarkerArguments:
    """What one test asks for. None leaves the choice to the settings."""

    size: int | None
    timeout: float | None
    deadline: float | None
    backends: tuple[str, ...] | None


def parametrize_by_size(metafunc: pytest.Metafunc) -> None:
    mark = metafunc.definition.get_closest_marker(MARKER)
    with contextlib.suppress(BadInput):  # a bad marker fails its own test, not the whole module
        if mark and len(sizes := _sizes(mark)) > 1:
            metafunc.fixturenames.append(_SIZE_PARAMETER)
            metafunc.parametrize(_SIZE_PARAMETER, sizes, ids=[f"{size}ranks" for size in sizes])


def marker_arguments(item: pytest.Item) -> MarkerArguments:
    mark = item.get_closest_marker(MARKER)
    assert mark
    for base in getattr(getattr(item, "cls", None), "__mro__", ()):
        if base.__name__ in _STARTS_OWN_RANKS:
            raise BadInput(
                f"mark.{MARKER} cannot go on a {base.__name__}, which starts ranks of its own: "
                "each of our ranks would start them all again. Remove the marker, and watch "
                "those ranks with `cclmatrix watch -- pytest ...`."
            )
    for keyword in mark.kwargs:
        if keyword not in _KEYWORDS:
            raise BadInput(
                f"mark.{MARKER} takes no '{keyword}'.{did_you_mean(keyword, _KEYWORDS)}"
                f" It takes sizes, then {', '.join(_KEYWORDS)}."
            )
    return MarkerArguments(
        size=_size_of(item, _sizes(mark)),
        timeout=seconds(mark.kwargs.get("timeout"), f"mark.{MARKER}'s timeout"),
        deadline=seconds(mark.kwargs.get("deadline"), f"mark.{MARKER}'s deadline"),
        backends=_backends(mark.kwargs.get("backends")),
    )


def seconds(value: Any, what: str) -> float | None:
    if value is None or value == "":
        return None
    with contextlib.suppress(TypeError, ValueError):
        if 0 < float(value) < float("inf"):
            return float(value)
    raise BadInput(f"{what} must be a positive number of seconds, not {value!r}.")


def _sizes(mark: pytest.Mark) -> list[int]:
    is_listed = len(mark.args) == 1 and isinstance(mark.args[0], list | tuple | range)
    sizes = list(mark.args[0] if is_listed else mark.args)
    if (is_listed and not sizes) or not all(type(size) is int and size > 0 for size in sizes):
        given = ", ".join(map(repr, mark.args))
        raise BadInput(f"mark.{MARKER} takes a positive size or a list of them, not {given}.")
    return list(dict.fromkeys(sizes))


def _size_of(item: pytest.Item, sizes: list[int]) -> int | None:
    if len(sizes) <= 1:
        return sizes[0] if sizes else None
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if _SIZE_PARAMETER not in parameters:
        raise BadInput(f"pytest cannot parametrize this test, so give mark.{MARKER} one size.")
    return int(parameters[_SIZE_PARAMETER])


def _backends(value: Any) -> tuple[str, ...] | None:
    if value is None:
        return None
    names = tuple(value) if isinstance(value, list | tuple | set) else (value,)
    if not names or not all(isinstance(name, str) for name in names):
        raise BadInput(f"mark.{MARKER}'s backends must be a name or a list of them, not {value!r}.")
    return tuple(name.lower() for name in names)
