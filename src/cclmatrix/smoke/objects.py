"""The operations on Python objects. torch picks their device, from the group's backend."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch.distributed as dist

from cclmatrix.smoke.cases import Case
from cclmatrix.smoke.operations import in_safe_order
from cclmatrix.smoke.results import Fault
from cclmatrix.smoke.trial import Team

_UNWRITTEN = "never written"


def check_objects(case: Case, team: Team, seed: int) -> Fault | None:
    exchange = _Exchange(case, team, seed)
    got, expected = _OPERATIONS[case.operation](exchange)
    wrong = [index for index, wanted in enumerate(expected) if got[index] != wanted]
    if not wrong:
        return None
    first = wrong[0]
    return Fault(
        kind="values",
        wrong=len(wrong),
        first=first,
        message=f"{len(wrong)} of {len(expected)} objects wrong; first at [{first}]:"
        f" got {got[first]!r:.80}, expected {expected[first]!r:.80}",
    )


class _Exchange:
    def __init__(self, case: Case, team: Team, seed: int) -> None:
        self.team = team
        self.root = case.root_among(team.size)
        self.is_root = team.rank == self.root
        self.world_root = team.members[self.root]
        self._count = case.count(team.size)
        self._key = f"{seed} {case.id} {team.members[0]}"

    def sent(self, by: int, part: int = 0) -> object:
        """An object whose pickle has a different length on each rank."""
        if not self._count:
            return ("", None, (), {})[(by + part) % 4]
        noise = hashlib.shake_128(f"{self._key} {by} {part}".encode())
        return {"from": by, "part": (part, "é"), "data": noise.digest(self._count + by + part)}


_GotAndExpected = tuple[list[Any], list[object]]


def _broadcast(exchange: _Exchange) -> _GotAndExpected:
    expected = [exchange.sent(exchange.root, part) for part in range(2)]
    got = list(expected) if exchange.is_root else [_UNWRITTEN] * 2
    dist.broadcast_object_list(got, exchange.world_root, exchange.team.group)
    return got, expected


def _all_gather(exchange: _Exchange) -> _GotAndExpected:
    team = exchange.team
    expected = [exchange.sent(rank) for rank in team.ranks]
    got = [_UNWRITTEN] * team.size
    dist.all_gather_object(got, expected[team.rank], team.group)
    return got, expected


def _gather(exchange: _Exchange) -> _GotAndExpected:
    team = exchange.team
    expected = [exchange.sent(rank) for rank in team.ranks] if exchange.is_root else []
    got = [_UNWRITTEN] * len(expected)
    dist.gather_object(exchange.sent(team.rank), got or None, exchange.world_root, team.group)
    return got, expected


def _scatter(exchange: _Exchange) -> _GotAndExpected:
    team, root = exchange.team, exchange.root
    sent = [exchange.sent(root, rank) for rank in team.ranks] if exchange.is_root else None
    got = [_UNWRITTEN]
    dist.scatter_object_list(got, sent, exchange.world_root, team.group)
    return got, [exchange.sent(root, team.rank)]


def _send_recv(exchange: _Exchange) -> _GotAndExpected:
    team = exchange.team
    sent = [exchange.sent(team.rank, part) for part in range(2)]
    got = [_UNWRITTEN] * 2
    in_safe_order(
        team.rank,
        partial(dist.send_object_list, sent, team.members[team.next], team.group),
        partial(dist.recv_object_list, got, team.members[team.previous], team.group),
    )
    return got, [exchange.sent(team.previous, part) for part in range(2)]


_OPERATIONS: dict[str, Callable[[_Exchange], _GotAndExpected]] = {
    "broadcast_object_list": _broadcast,
    "all_gather_object": _all_gather,
    "gather_object": _gather,
    "scatter_object_list": _scatter,
    "send_recv_object_list": _send_recv,
}
