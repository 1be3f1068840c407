"""The operations on Python objects. torch picks their device, from the group's backend."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch.distributed as dist

from cclmatrix.smoke.cases import Case
from cclmatrix.smoke.operands import RankGroup
from cclmatrix.smoke.operations import in_safe_order
from cclmatrix.smoke.results import Fault

_UNWRITTEN = "never written"


def check_objects(case: Case, group: RankGroup, seed: int) -> Fault | None:
    exchange = _ObjectExchange(case, group, seed)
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


class _ObjectExchange:
    def __init__(self, case: Case, group: RankGroup, seed: int) -> None:
        self.group = group
        self.root = case.root_among(group.size)
        self.is_root = group.rank == self.root
        self.global_root = group.members[self.root]
        self._count = case.count(group.size)
        self._key = f"{seed} {case.id} {group.members[0]}"

    def sent(self, by: int, part: int = 0) -> object:
        """An object whose pickle has a different length on each rank."""
        if not self._count:
            return ("", None, (), {})[(by + part) % 4]
        noise = hashlib.shake_128(f"{self._key} {by} {part}".encode())
        return {"from": by, "part": (part, "é"), "data": noise.digest(self._count + by + part)}


_GotAndExpected = tuple[list[Any], list[object]]


def _broadcast(exchange: _ObjectExchange) -> _GotAndExpected:
    expected = [exchange.sent(exchange.root, part) for part in range(2)]
    got = list(expected) if exchange.is_root else [_UNWRITTEN] * 2
    dist.broadcast_object_list(got, exchange.global_root, exchange.group.process_group)
    return got, expected


def _all_gather(exchange: _ObjectExchange) -> _GotAndExpected:
    group = exchange.group
    expected = [exchange.sent(rank) for rank in group.ranks]
    got = [_UNWRITTEN] * group.size
    dist.all_gather_object(got, expected[group.rank], group.process_group)
    return got, expected


def _gather(exchange: _ObjectExchange) -> _GotAndExpected:
    group = exchange.group
    expected = [exchange.sent(rank) for rank in group.ranks] if exchange.is_root else []
    got = [_UNWRITTEN] * len(expected)
    dist.gather_object(
        exchange.sent(group.rank), got or None, exchange.global_root, group.process_group
    )
    return got, expected


def _scatter(exchange: _ObjectExchange) -> _GotAndExpected:
    group, root = exchange.group, exchange.root
    sent = [exchange.sent(root, rank) for rank in group.ranks] if exchange.is_root else None
    got = [_UNWRITTEN]
    dist.scatter_object_list(got, sent, exchange.global_root, group.process_group)
    return got, [exchange.sent(root, group.rank)]


def _send_recv(exchange: _ObjectExchange) -> _GotAndExpected:
    group = exchange.group
    sent = [exchange.sent(group.rank, part) for part in range(2)]
    got = [_UNWRITTEN] * 2
    in_safe_order(
        group.rank,
        partial(dist.send_object_list, sent, group.members[group.next], group.process_group),
        partial(dist.recv_object_list, got, group.members[group.previous], group.process_group),
    )
    return got, [exchange.sent(group.previous, part) for part in range(2)]


_OPERATIONS: dict[str, Callable[[_ObjectExchange], _GotAndExpected]] = {
    "broadcast_object_list": _broadcast,
    "all_gather_object": _all_gather,
    "gather_object": _gather,
    "scatter_object_list": _scatter,
    "send_recv_object_list": _send_recv,
}
