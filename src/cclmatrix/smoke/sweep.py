"""What the benchmark measures, counted as nccl-tests counts it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from cclmatrix.smoke.cases import DTYPES, REDUCTIONS, Case

CHUNK_ALIGNMENT = 16  # bytes


@dataclass(frozen=True, kw_only=True)
class Collective:
    operation: str  # the suite's name
    is_chunked: bool = False  # its size is one rank's chunk times the ranks
    is_rooted: bool = False
    bus_factor: Callable[[int], float] = lambda ranks: 1.0


def _share_of_peers(ranks: int) -> float:
    return (ranks - 1) / ranks


def _chunked(operation: str, *, is_rooted: bool = False) -> Collective:
    return Collective(
        operation=operation, is_chunked=True, is_rooted=is_rooted, bus_factor=_share_of_peers
    )


COLLECTIVES = {
    "all_reduce": Collective(operation="all_reduce", bus_factor=lambda n: 2 * _share_of_peers(n)),
    "all_gather": _chunked("all_gather_single"),
    "reduce_scatter": _chunked("reduce_scatter_single"),
    "all_to_all": _chunked("all_to_all_single"),
    "gather": _chunked("gather", is_rooted=True),
    "scatter": _chunked("scatter", is_rooted=True),
    "broadcast": Collective(operation="broadcast", is_rooted=True),
    "reduce": Collective(operation="reduce", is_rooted=True),
    "sendrecv": Collective(operation="batch_isend_irecv"),
}


@dataclass(frozen=True, kw_only=True)
class Point:
    """One collective at one size."""

    collective: str
    size: int  # bytes
    count: int  # elements in one rank's chunk
    type: str
    redop: str | None
    root: int | None

    @property
    def case(self) -> Case:
        operation = COLLECTIVES[self.collective].operation
        return Case(operation=operation, dtype=self.type, reduce_op=self.redop)

    def aligned(self) -> Point:
        """With each rank's chunk rounded down to the alignment, as nccl-tests does."""
        if not COLLECTIVES[self.collective].is_chunked or not self.count:
            return self
        count = self.count - self.count % (CHUNK_ALIGNMENT // DTYPES[self.type].itemsize)
        return replace(self, count=count, size=self.size // self.count * count)


@dataclass(frozen=True, kw_only=True)
class Measurement:
    point: Point
    ranks: int
    time_us: float  # of one call, averaged over the iterations and the ranks
    wrong: int  # elements, over all ranks

    @property
    def algbw(self) -> float:
        """GB/s."""
        return self.point.size / self.time_us / 1e3

    @property
    def busbw(self) -> float:
        return self.algbw * COLLECTIVES[self.point.collective].bus_factor(self.ranks)


@dataclass(frozen=True, kw_only=True)
class Sweep:
    collectives: Sequence[str]
    sizes: Sequence[int]
    dtype: str
    reduce_op: str
    root: int
    iterations: int
    warmup: int

    def points(self, ranks: int) -> list[Point]:
        """Sizes are rounded down to whole elements and aligned chunks. Empty ones are dropped."""
        itemsize = DTYPES[self.dtype].itemsize
        points = []
        for name in self.collectives:
            collective = COLLECTIVES[name]
            unit = itemsize * (ranks if collective.is_chunked else 1)
            points += [
                Point(
                    collective=name,
                    size=size // unit * unit,
                    count=size // unit,
                    type=self.dtype,
                    redop=self.reduce_op if collective.operation in REDUCTIONS else None,
                    root=self.root if collective.is_rooted else None,
                ).aligned()
                for size in self.sizes
            ]
        return [point for point in dict.fromkeys(points) if point.count]


def sizes_between(smallest: int, largest: int, *, factor: int, step: int | None) -> list[int]:
    if step:
        return list(range(smallest, largest + 1, step))
    sizes = [smallest]
    while sizes[-1] * factor <= largest:
        sizes.append(sizes[-1] * factor)
    return sizes


class MeasurementCollector:
    """Joins the ranks' times into one measurement for each point."""

    def __init__(self, points: Sequence[Point], ranks: int) -> None:
        self.measurements: list[Measurement] = []
        self._points = points
        self._ranks = ranks
        self._reported: defaultdict[int, list[Mapping[str, Any]]] = defaultdict(list)

    def add(self, event: Mapping[str, Any]) -> Measurement | None:
        """Take one event of `benchmark.main`, and return the measurement if it is complete."""
        reported = self._reported[event["index"]]
        reported.append(event)
        if len(reported) < self._ranks:
            return None
        measurement = Measurement(
            point=self._points[event["index"]],
            ranks=self._ranks,
            time_us=fmean(each["seconds"] for each in reported) * 1e6,
            wrong=sum(each["wrong"] for each in reported),
        )
        self.measurements.append(measurement)
        return measurement
