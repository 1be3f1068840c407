"""Match each rank's call with those of its peers, and keep the sets that disagree."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from cclmatrix.ranks.watch.calls import UNNUMBERED, Call

_MOST_UNMATCHED = 100_000  # some are never matched: messages to a rank that takes any source
_MOST_DIVERGENCES = 1000


class RankCall(NamedTuple):
    """One rank's part in one operation."""

    call: Call
    position: int
    label: str | None = None

    @property
    def place(self) -> tuple[str, int, str]:
        """Equal for ranks that are in the same operation."""
        return self.call.channel, self.position, self.call.signature.operation


MatchingCalls = dict[int, RankCall]  # by rank


class CallMatcher:
    def __init__(self) -> None:
        self._open: dict[Hashable, MatchingCalls] = {}
        # Calls that agree but came from different lines: the first set for each choice of lines.
        self.divergences: dict[Hashable, MatchingCalls] = {}
        self.mismatches: dict[Hashable, MatchingCalls] = {}  # in the order found

    def enter(self, key: Hashable, rank: int, op: RankCall) -> None:
        call = op.call
        matching = self._open.get(key)
        if matching is None:
            matching = self._open[key] = {rank: op}
            if len(self._open) > _MOST_UNMATCHED:
                self._open = dict(list(self._open.items())[_MOST_UNMATCHED // 2 :])
        else:
            matching[rank] = op
            if call.signature != next(iter(matching.values())).call.signature:
                self.mismatches[key] = matching
        if len(matching) == len(call.members) and key not in self.mismatches:
            if call.sends is not None and unequal_shares(matching):
                self.mismatches[key] = matching
            else:
                self._open.pop(key, None)
                self._compare_lines(matching, call)

    def _compare_lines(self, matching: MatchingCalls, call: Call) -> None:
        if call.is_message or call.name in UNNUMBERED or len(self.divergences) >= _MOST_DIVERGENCES:
            return
        path = call.path
        if any(op.call.path != path for op in matching.values()) and all(
            op.call.site for op in matching.values()
        ):
            paths = frozenset((rank, op.call.path) for rank, op in matching.items())
            self.divergences.setdefault((call.channel, call.root, paths), matching)

    def withdraw(self, key: Hashable, rank: int) -> None:
        matching = self._open.get(key, {})
        matching.pop(rank, None)
        if len({op.call.signature for op in matching.values()}) <= 1:
            self.mismatches.pop(key, None)
        if not matching:
            self._open.pop(key, None)


def unequal_shares(matching: Mapping[int, RankCall]) -> list[tuple[int, int]]:
    """In an all-to-all, each (sender, receiver) where one sends what the other does not expect."""
    members = next(iter(matching.values())).call.members
    sends = [matching[rank].call.sends or () for rank in members]
    receives = [matching[rank].call.receives or () for rank in members]
    if any(len(shares) != len(members) for shares in sends + receives):
        return []  # torch refuses these itself
    return [
        (members[sender], members[receiver])
        for receiver, offered in enumerate(zip(*sends, strict=True))
        if offered != receives[receiver]
        for sender, share in enumerate(offered)
        if share != receives[receiver][sender]
    ]
