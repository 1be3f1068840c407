"""Binary search for the first bad item, when some items cannot be tried."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

T = TypeVar("T")
Verdict = Literal["good", "bad", "skipped"]


@dataclass(frozen=True, kw_only=True)
class Boundary(Generic[T]):
    last_good: T | None
    skipped: tuple[T, ...]  # all that lie between the two
    first_bad: T | None


def find_boundary(items: Sequence[T], judge: Callable[[T], Verdict]) -> Boundary[T]:
    """Not even the ends are taken on trust: both sides of the answer were really tried."""
    good, bad = -1, len(items)
    skipped: set[int] = set()
    while untried := [at for at in range(good + 1, bad) if at not in skipped]:
        middle = untried[len(untried) // 2]
        match judge(items[middle]):
            case "good":
                good = middle
            case "bad":
                bad = middle
            case "skipped":
                skipped.add(middle)
    return Boundary(
        last_good=items[good] if good >= 0 else None,
        skipped=tuple(items[good + 1 : bad]),
        first_bad=items[bad] if bad < len(items) else None,
    )
