"""The phrases from which a diagnosis is made."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from cclmatrix.ranks.diagnosis.matching import RankCall
from cclmatrix.ranks.spec import Node
from cclmatrix.ranks.watch.calls import RENDEZVOUS, SYNCHRONIZE, UNNUMBERED, Call
from cclmatrix.ranks.watch.sites import Site

_MOST_RUNS = 8


class RankNames:
    """Names ranks, with their hosts when a world has several nodes."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        several = len(nodes) > 1
        self._hosts = {rank: node.host for node in nodes for rank in node.ranks if several}

    def __call__(self, ranks: Iterable[int]) -> str:
        ordered = sorted(ranks)
        hosts = list(dict.fromkeys(self._hosts[rank] for rank in ordered if rank in self._hosts))
        place = ", ".join(hosts) if len(hosts) <= 2 else f"{len(hosts)} hosts"
        return f"rank{'s' * (len(ordered) > 1)} {numbers(ordered)}" + f" on {place}" * bool(hosts)


def numbers(ordered: Sequence[int]) -> str:
    """`0, 1, 3` or `0-16, 18-63`."""
    parts: list[str] = []
    for _, pairs in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 3 else map(str, run)
    if len(parts) > _MOST_RUNS:
        return f"{', '.join(parts[:_MOST_RUNS])}, ... ({len(ordered)} in all)"
    return ", ".join(parts)


def verb(ranks: Sequence[int], one: str, several: str) -> str:
    return one if len(ranks) == 1 else several


def short_name(op: RankCall) -> str:
    """`all_reduce #41`."""
    call = op.call
    name = call.name
    if call.is_message and len(call.members) == 2:
        sender, receiver = call.members
        name = f"send to rank {receiver}" if name == "send" else f"recv from rank {sender}"
    if call.name not in UNNUMBERED and op.position:
        name = f"{name} #{op.position}"
    return f"{name} of {call.via}" if call.via and call.via != call.name else name


def arguments(call: Call) -> list[str]:
    count = ", ".join(map(str, call.count)) if isinstance(call.count, tuple) else call.count
    parts = [
        call.dtype and call.dtype + (f"[{count}]" if count is not None else ""),
        call.reduce_op,
        f"root {call.root}" if call.root is not None else None,
        f"ranks {list(call.ranks)}" if call.ranks is not None else None,
    ]
    return [part for part in parts if part]


def full_name(op: RankCall) -> str:
    """`all_reduce #41 (float32[1024], SUM, default group)`."""
    if op.call.name in (RENDEZVOUS, SYNCHRONIZE) or not op.call.group:
        return short_name(op)
    return f"{short_name(op)} ({', '.join([*arguments(op.call), op.call.group])})"


def shown_path(file: str) -> str:
    path = Path(file)
    if path.is_relative_to(Path.cwd()) and "-packages" not in file:
        return str(path.relative_to(Path.cwd()))
    return file.rpartition("-packages/")[2]


def line_of(site: Site) -> str:
    return f"{shown_path(site.file)}:{site.line}"


def at(site: Site | None) -> str:
    """` at train.py:88 in step (through Accelerator.reduce)`."""
    if site is None:
        return ""
    through = f" (through {site.through})" if site.through else ""
    return f" at {line_of(site)} in {site.function}{through}"


def where_called(call: Call) -> str:
    place = at(call.site)
    if call.thread is None:
        return place
    return f" in thread '{call.thread}'{',' * bool(place)}{place}"


def size(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"
