"""Lay the calls that face each other side by side, and keep those that disagree."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from cclmatrix.ranks.watch.calls import Call

_MOST_OPEN_TURNS = 100_000  # some turns never fill: messages to a rank that takes any source


class Visit(NamedTuple):
    """One rank's part in one operation."""

    call: Call
    position: int
    label: str | None = None

    @property
    def place(self) -> tuple[str, int, str]:
        """Equal for ranks that are in the same operation."""
        return self.call.channel, self.position, self.call.terms.operation


Turn = dict[int, Visit]  # by rank


class Ledger:
    def __init__(self) -> None:
        self._open: dict[Hashable, Turn] = {}
        self.disputes: dict[Hashable, Turn] = {}  # in the order found

    def enter(self, key: Hashable, rank: int, visit: Visit) -> None:
        call = visit.call
        turn = self._open.get(key)
        if turn is None:
            turn = self._open[key] = {rank: visit}
            if len(self._open) > _MOST_OPEN_TURNS:
                self._open = dict(list(self._open.items())[_MOST_OPEN_TURNS // 2 :])
        else:
            turn[rank] = visit
            if call.terms != next(iter(turn.values())).call.terms:
                self.disputes[key] = turn
        if len(turn) == len(call.members) and key not in self.disputes:
            if call.sends is not None and unequal_shares(turn):
                self.disputes[key] = turn
            else:
                self._open.pop(key, None)

    def withdraw(self, key: Hashable, rank: int) -> None:
        turn = self._open.get(key, {})
        turn.pop(rank, None)
        if len({visit.call.terms for visit in turn.values()}) <= 1:
            self.disputes.pop(key, None)
        if not turn:
            self._open.pop(key, None)


def unequal_shares(turn: Mapping[int, Visit]) -> list[tuple[int, int]]:
    """In an all-to-all, each (sender, receiver) where one sends what the other does not expect."""
    members = next(iter(turn.values())).call.members
    sends = [turn[rank].call.sends or () for rank in members]
    receives = [turn[rank].call.receives or () for rank in members]
    if any(len(shares) != len(members) for shares in sends + receives):
        return []  # torch refuses these itself
    return [
        (members[sender], members[receiver])
        for receiver, offered in enumerate(zip(*sends, strict=True))
        if offered != receives[receiver]
        for sender, share in enumerate(offered)
        if share != receives[receiver][sender]
    ]
