"""A verdict before it is put into words, and the vote by which a minority is found."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from cclmatrix.ranks.diagnosis.matching import MatchingCalls, RankCall
from cclmatrix.ranks.outcome import Kind
from cclmatrix.ranks.watch.failures import RankError
from cclmatrix.ranks.watch.sites import Site


@dataclass(frozen=True, kw_only=True)
class Verdict:
    kind: Kind
    culprits: list[int]
    summary: str
    tie: bool = False
    op: RankCall | None = None  # the operation that the summary names
    matching: MatchingCalls = field(default_factory=dict)  # of a mismatch: what each rank called
    # An error that the culprits caught or were handling, and that led to the symptom. By rank.
    errors: Mapping[int, RankError] = field(default_factory=dict)
    label: str | None = None  # the test in which that happened
    notes: tuple[str, ...] = ()  # lines to print below the rows
    site: Site | None = None  # the faulty line, where it is not where the culprit is now


def sides(values: Mapping[int, Hashable]) -> list[list[int]]:
    """Ranks grouped by their value, the largest group first."""
    by_value: dict[Hashable, list[int]] = {}
    for rank in sorted(values):
        by_value.setdefault(values[rank], []).append(rank)
    return sorted(by_value.values(), key=len, reverse=True)


def minority(values: Mapping[int, Hashable]) -> tuple[list[int], bool]:
    """Those outside the largest side, and False; or, where none is largest, everyone and True."""
    largest, *others = sides(values)
    if not others or len(others[0]) == len(largest):
        return sorted(values), len(values) > 1
    return sorted(rank for side in others for rank in side), False
