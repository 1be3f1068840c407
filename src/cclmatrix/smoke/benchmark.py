"""The benchmark, as each rank runs it."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from cclmatrix.ranks.inside.world import World
from cclmatrix.smoke.operands import Operands, default_group, wrong_elements
from cclmatrix.smoke.operations import OPERATIONS, PreparedCall, finish
from cclmatrix.smoke.sweep import Point, Sweep
from cclmatrix.smoke.values import Chunk


def main(world: World, **settings: Any) -> None:
    """Send each point's time and count of wrong elements, which a `MeasurementCollector` reads."""
    sweep = Sweep(**settings)
    for index, point in enumerate(sweep.points(world.size)):
        world.label(f"{point.collective} of {point.size} bytes")
        seconds = _seconds_per_call(world, point, sweep)
        world.send({"index": index, "seconds": seconds, "wrong": _count_wrong(world, point)})


def _seconds_per_call(world: World, point: Point, sweep: Sweep) -> float:
    call = _DeviceOperands(world, point).prepare()
    for _ in range(sweep.warmup):
        finish(call)
    world.synchronize()
    if world.device.type == "cpu":
        started = time.perf_counter()
        for _ in range(sweep.iterations):
            finish(call)
        return (time.perf_counter() - started) / sweep.iterations
    # A call returns once it is queued, so only the device knows how long it took.
    start, end = (torch.get_device_module(world.device).Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(sweep.iterations):
        finish(call)
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / sweep.iterations


def _count_wrong(world: World, point: Point) -> int:
    """One more call, on fresh tensors: the timed ones have been reduced over and over."""
    operands = _DeviceOperands(world, point)
    finish(operands.prepare())
    return operands.count_wrong()


class _DeviceOperands(Operands):
    """Fills and checks tensors on their device, in pieces, so that gigabytes need no host copy."""

    def __init__(self, world: World, point: Point) -> None:
        super().__init__(point.case, default_group(world), device=world.device, seed=0)
        self.root = point.root or 0
        self._count = point.count
        self._torch_dtype: torch.dtype = getattr(torch, point.type)
        self._results: list[tuple[torch.Tensor, Sequence[Chunk]]] = []

    def prepare(self) -> PreparedCall:
        return OPERATIONS[self.case.operation](self)

    def count(self, chunks: int = 1) -> int:
        return self._count

    def tensor(
        self, role: str, *, initial: Sequence[Chunk] | None, expected: Sequence[Chunk] | None
    ) -> torch.Tensor:
        chunks = initial or expected or ()
        count = sum(chunk.count for chunk in chunks)
        tensor = torch.empty(count, dtype=self._torch_dtype, device=self.device)
        for piece, values in self._pieces(tensor, chunks):
            piece.copy_(values)
        if initial is None:
            tensor.view(torch.uint8).bitwise_xor_(1)  # wrong in every element
        if expected and role != "input":
            self._results.append((tensor, expected))
        return tensor

    def count_wrong(self) -> int:
        return int(
            sum(
                wrong_elements(piece, values, self.values.tolerance).sum()
                for tensor, chunks in self._results
                for piece, values in self._pieces(tensor, chunks)
            )
        )

    def _pieces(
        self, tensor: torch.Tensor, chunks: Sequence[Chunk]
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for part, chunk in zip(torch.split(tensor, [c.count for c in chunks]), chunks, strict=True):
            period = torch.frombuffer(bytearray(chunk.period()), dtype=self._torch_dtype)
            period = period.to(self.device)
            for piece in torch.split(part, len(period)):
                yield piece, period[: len(piece)]
