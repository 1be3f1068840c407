"""A verdict before it is put into words, and the vote by which a minority is found."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from cclmatrix.ranks.diagnosis.ledger import Turn, Visit
from cclmatrix.ranks.outcome import Kind


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: Kind
    culprits: list[int]
    summary: str
    tie: bool = False
    visit: Visit | None = None  # the operation that the summary names
    turn: Turn = field(default_factory=dict)  # of a mismatch: what each rank called


def sides(opinions: Mapping[int, Hashable]) -> list[list[int]]:
    """Ranks grouped by what they hold, the largest side first."""
    by_opinion: dict[Hashable, list[int]] = {}
    for rank in sorted(opinions):
        by_opinion.setdefault(opinions[rank], []).append(rank)
    return sorted(by_opinion.values(), key=len, reverse=True)


def minority(opinions: Mapping[int, Hashable]) -> tuple[list[int], bool]:
    """Those outside the largest side, and False; or, where none is largest, everyone and True."""
    largest, *others = sides(opinions)
    if not others or len(others[0]) == len(largest):
        return sorted(opinions), len(opinions) > 1
    return sorted(rank for side in others for rank in side), False
