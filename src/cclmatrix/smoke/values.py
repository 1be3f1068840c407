"""What each rank sends and must receive, worked out by every rank alone.

Values are kept as bytes: preparing and comparing them then costs a copy, in any dtype.
"""

from __future__ import annotations

import functools
import hashlib
from dataclasses import dataclass

import torch

from cclmatrix.smoke.cases import Dtype
from cclmatrix.smoke.tables import COLUMNS, distinct_values, reduction_table

_BLOCKS_IN_PERIOD = 4099
_TURN_FOR_BYTE = bytes(byte % COLUMNS for byte in range(256))


def bytes_of(tensor: torch.Tensor) -> bytearray:
    """A flat, non-empty tensor's memory. NumPy would do this, but torch does not require it."""
    copied = bytearray(tensor.nbytes)
    torch.frombuffer(copied, dtype=torch.uint8).copy_(tensor.view(torch.uint8))
    return copied


class Row(dict[int, bytes]):
    """One row of a table, and its rotations as they are asked for."""

    def __init__(self, values: torch.Tensor) -> None:
        super().__init__({0: bytes(bytes_of(values))})
        self.itemsize = values.element_size()

    def __missing__(self, turn: int) -> bytes:
        cut = turn % COLUMNS * self.itemsize
        rotated = self[turn] = self[0][cut:] + self[0][:cut]
        return rotated


@dataclass(frozen=True, kw_only=True, slots=True)
class Chunk:
    """`count` elements: a row over and over, each time rotated by a different amount.

    Two chunks of one row and key whose offsets differ are different at every position.
    """

    row: Row
    key: bytes
    offset: int
    count: int

    def period(self) -> bytes:
        """The chunk's first megabytes. A longer chunk repeats them."""
        blocks = min(-(-self.count // COLUMNS), _BLOCKS_IN_PERIOD)
        turns = hashlib.shake_128(self.key).digest(blocks).translate(_TURN_FOR_BYTE)
        row, offset = self.row, self.offset % COLUMNS
        return b"".join([row[turn + offset] for turn in turns])[: self.count * row.itemsize]

    def to_bytes(self) -> bytes:
        period, size = self.period(), self.count * self.row.itemsize
        return period if len(period) == size else (period * (size // len(period) + 1))[:size]


@dataclass(frozen=True, kw_only=True)
class _Reduction:
    own: Row
    result: Row
    tolerance: float


@functools.cache
def _transfer_row(dtype: Dtype, seed: int) -> Row:
    return Row(distinct_values(dtype, seed))


@functools.cache
def _reduction(dtype: Dtype, reduce_op: str, rank: int, ranks: int, seed: int) -> _Reduction:
    table = reduction_table(dtype, reduce_op, ranks, seed)
    return _Reduction(
        own=Row(table.inputs[rank]), result=Row(table.result), tolerance=table.tolerance
    )


class Values:
    """The chunks of one case, as the member `rank` of a group of `ranks` sees them."""

    def __init__(
        self, *, name: str, dtype: Dtype, reduce_op: str | None, rank: int, ranks: int, seed: int
    ) -> None:
        self._key = f"{seed} {name}".encode()
        self._dtype = dtype
        self._seed = seed
        self._ranks = ranks
        self._reduction = _reduction(dtype, reduce_op, rank, ranks, seed) if reduce_op else None
        self.tolerance = self._reduction.tolerance if self._reduction else 0.0

    def sent(self, count: int, *, by: int, part: int = 0) -> Chunk:
        """What a rank sends as its `part`: the receiver's rank, where each gets its own."""
        row = _transfer_row(self._dtype, self._seed)
        return Chunk(row=row, key=self._key, offset=by * self._ranks + part + by, count=count)

    def contribution(self, count: int, part: int = 0) -> Chunk:
        assert self._reduction
        return Chunk(row=self._reduction.own, key=self._key, offset=part, count=count)

    def reduced(self, count: int, part: int = 0) -> Chunk:
        assert self._reduction
        return Chunk(row=self._reduction.result, key=self._key, offset=part, count=count)
