"""What each rank sends and must receive. Every rank works this out without communicating.

The inputs of a reduction come from a table, with a row for each rank and a row for the result.
They are chosen so that the result is exact in whatever order a backend combines them. In every
column one rank is *decisive*: without its input the result differs, even for MIN, MAX and the
bitwise operations. A tensor of any size is one row repeated, and is kept as bytes, so that
preparing and comparing it costs only a copy, in any dtype.
"""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from cclmatrix.smoke.cases import DTYPES, Dtype

# A prime, so that no power-of-two chunk lines up with it, and few enough that every one-byte
# type but bool has this many different finite values.
COLUMNS = 241
PREMUL_FACTOR = 2
_BLOCKS_IN_PERIOD = 4099
_ROTATION_FOR_BYTE = bytes(byte % COLUMNS for byte in range(256))


@dataclass(frozen=True, kw_only=True)
class ReductionTable:
    inputs: torch.Tensor  # [ranks, COLUMNS]
    result: torch.Tensor  # [COLUMNS]
    tolerance: float = 0.0


def distinct_values(dtype: Dtype, seed: int) -> torch.Tensor:
    """Finite values that use all of the type's bits, so that a lossy transfer shows."""
    generator = torch.Generator().manual_seed(seed)
    if dtype.kind == "bool":
        return torch.randperm(COLUMNS, generator=generator) % 2 == 0
    first_bytes = torch.randperm(256, generator=generator)
    if dtype.itemsize == 1 and dtype.is_inexact:
        first_bytes = first_bytes[first_bytes & 0x7C != 0x7C]  # not infinity or NaN
    # A top byte of 0x20 to 0x5F gives an ordinary exponent in every wider float.
    raw = torch.randint(0x20, 0x60, (COLUMNS, dtype.itemsize), generator=generator)
    raw[:, 0] = first_bytes[:COLUMNS]
    if dtype.itemsize > 1:
        raw[::2, -1] |= 0x80
    return raw.to(torch.uint8).view(getattr(torch, dtype.name)).flatten()


def reduction_table(dtype: Dtype, reduce_op: str, ranks: int, seed: int) -> ReductionTable:
    if dtype.kind == "complex":
        real, imaginary = (
            reduction_table(DTYPES["float32"], reduce_op, ranks, seed + part) for part in (0, 1)
        )
        return ReductionTable(
            inputs=torch.complex(real.inputs, imaginary.inputs),
            result=torch.complex(real.result, imaginary.result),
            tolerance=real.tolerance * math.sqrt(2),
        )
    rng = _RandomIntegers(dtype, ranks, seed)
    inputs, result = (_BOOLEAN if dtype.kind == "bool" else _NUMERIC)[reduce_op](rng)
    # A backend may round each rank's share and each partial sum, by half a unit in the last place.
    tolerance = (ranks + 2) / ranks if reduce_op == "avg" and dtype.is_inexact else 0.0
    torch_dtype = getattr(torch, dtype.name)
    return ReductionTable(
        inputs=inputs.to(torch_dtype), result=result.to(torch_dtype), tolerance=tolerance
    )


class _RandomIntegers:
    """Random whole numbers, one for each rank and column."""

    def __init__(self, dtype: Dtype, ranks: int, seed: int) -> None:
        self.dtype = dtype
        self.ranks = ranks
        self.limit = dtype.exact_up_to
        self.columns = torch.arange(COLUMNS)
        # How many places each rank comes after the column's decisive one.
        self.place = (torch.arange(ranks).unsqueeze(1) - self.columns) % ranks
        self.decisive = self.place == 0
        self._generator = torch.Generator().manual_seed(seed)

    def between(self, low: int, high: int) -> torch.Tensor:
        return torch.randint(low, high + 1, (self.ranks, COLUMNS), generator=self._generator)

    def signs(self) -> torch.Tensor | int:
        return 1 if self.dtype.kind == "unsigned" else self.between(0, 1) * 2 - 1

    def addends(self, budget: int) -> torch.Tensor:
        """Magnitudes that add up to at most `budget`; none is zero unless the type is too small."""
        contributors = min(self.ranks, budget)
        return self.between(1, budget // contributors) * (self.place < contributors) * self.signs()


_InputsAndResult = tuple[torch.Tensor, torch.Tensor]


def _sum(rng: _RandomIntegers) -> _InputsAndResult:
    inputs = rng.addends(rng.limit)
    return inputs, inputs.sum(0)


def _premul_sum(rng: _RandomIntegers) -> _InputsAndResult:
    inputs = rng.addends(rng.limit // PREMUL_FACTOR)
    return inputs, inputs.sum(0) * PREMUL_FACTOR


def _average(rng: _RandomIntegers) -> _InputsAndResult:
    if rng.dtype.is_inexact:
        # The decisive rank holds at least half of the total, so its loss exceeds the tolerance.
        inputs = rng.addends(rng.limit // 4)
        inputs += rng.decisive * inputs.sign() * (rng.limit * 3 // 4)
        return inputs, inputs.sum(0).double() / rng.ranks
    # The total divides evenly, so the backend's way of rounding does not matter.
    inputs = rng.addends(max(rng.limit - rng.ranks + 1, 1))
    inputs += rng.decisive * (-inputs.sum(0) % rng.ranks)
    return inputs, inputs.sum(0) // rng.ranks


def _product(rng: _RandomIntegers) -> _InputsAndResult:
    factors_that_fit = int(math.log(rng.limit, 3))
    inputs = torch.where(rng.place < factors_that_fit, rng.between(2, 3), 1) * rng.signs()
    return inputs, inputs.prod(0)


def _maximum(rng: _RandomIntegers) -> _InputsAndResult:
    low = 0 if rng.dtype.kind == "unsigned" else -rng.limit
    winners = rng.between(low + 1, rng.limit)[0]
    losers = low + rng.between(0, rng.limit - low) % (winners - low)
    return torch.where(rng.decisive, winners, losers), winners


def _minimum(rng: _RandomIntegers) -> _InputsAndResult:
    mirror = rng.limit if rng.dtype.kind == "unsigned" else 0
    inputs, result = _maximum(rng)
    return mirror - inputs, mirror - result


def _bitwise_or(rng: _RandomIntegers) -> _InputsAndResult:
    own_bit = 1 << rng.columns % rng.limit.bit_length()
    shared_bits = rng.between(0, rng.limit)[0] & ~own_bit  # the rest stay clear in the result
    inputs = rng.between(0, rng.limit) & shared_bits | own_bit * rng.decisive
    return inputs, functools.reduce(torch.bitwise_or, inputs)


def _bitwise_and(rng: _RandomIntegers) -> _InputsAndResult:
    inputs, result = _bitwise_or(rng)
    return inputs ^ rng.limit, result ^ rng.limit


def _bitwise_xor(rng: _RandomIntegers) -> _InputsAndResult:
    inputs = rng.between(0, rng.limit) | rng.decisive
    return inputs, functools.reduce(torch.bitwise_xor, inputs)


def _any(rng: _RandomIntegers) -> _InputsAndResult:
    """Columns have three patterns: only the decisive rank is true, none is, or several are."""
    pattern = rng.columns // rng.ranks % 3
    inputs = (pattern == 0) * rng.decisive + (pattern == 2) * rng.between(0, 1)
    return inputs, inputs.amax(0)


def _all(rng: _RandomIntegers) -> _InputsAndResult:
    inputs, result = _any(rng)
    return 1 - inputs, 1 - result


def _parity(rng: _RandomIntegers) -> _InputsAndResult:
    inputs, _ = _any(rng)
    return inputs, inputs.sum(0) % 2


_NUMERIC: dict[str, Callable[[_RandomIntegers], _InputsAndResult]] = {
    "sum": _sum,
    "premul_sum": _premul_sum,
    "avg": _average,
    "product": _product,
    "min": _minimum,
    "max": _maximum,
    "band": _bitwise_and,
    "bor": _bitwise_or,
    "bxor": _bitwise_xor,
}
_BOOLEAN: dict[str, Callable[[_RandomIntegers], _InputsAndResult]] = {
    **dict.fromkeys(("sum", "max", "bor"), _any),
    **dict.fromkeys(("product", "min", "band"), _all),
    "bxor": _parity,
}


def bytes_of(tensor: torch.Tensor) -> bytearray:
    """A flat, non-empty tensor's memory. NumPy would do this, but torch does not require it."""
    copied = bytearray(tensor.nbytes)
    torch.frombuffer(copied, dtype=torch.uint8).copy_(tensor.view(torch.uint8))
    return copied


class _TableRow(dict[int, bytes]):
    """One row of a table, and its rotations as they are asked for."""

    def __init__(self, values: torch.Tensor) -> None:
        super().__init__({0: bytes(bytes_of(values))})
        self.itemsize = values.element_size()

    def __missing__(self, rotation: int) -> bytes:
        cut = rotation % COLUMNS * self.itemsize
        rotated = self[rotation] = self[0][cut:] + self[0][:cut]
        return rotated


@dataclass(frozen=True, kw_only=True, slots=True)
class Chunk:
    """`count` elements: a row over and over, each time rotated by a different amount.

    Two chunks of one row and key whose offsets differ are different at every position.
    """

    row: _TableRow
    key: bytes
    offset: int
    count: int

    def period(self) -> bytes:
        """The chunk's first megabytes. A longer chunk repeats them."""
        blocks = min(-(-self.count // COLUMNS), _BLOCKS_IN_PERIOD)
        rotations = hashlib.shake_128(self.key).digest(blocks).translate(_ROTATION_FOR_BYTE)
        row, offset = self.row, self.offset % COLUMNS
        return b"".join([row[rotation + offset] for rotation in rotations])[
            : self.count * row.itemsize
        ]

    def to_bytes(self) -> bytes:
        period, size = self.period(), self.count * self.row.itemsize
        return period if len(period) == size else (period * (size // len(period) + 1))[:size]


@dataclass(frozen=True, kw_only=True)
class _ReductionRows:
    own: _TableRow
    result: _TableRow
    tolerance: float


@functools.cache
def _transfer_row(dtype: Dtype, seed: int) -> _TableRow:
    return _TableRow(distinct_values(dtype, seed))


@functools.cache
def _reduction(dtype: Dtype, reduce_op: str, rank: int, ranks: int, seed: int) -> _ReductionRows:
    table = reduction_table(dtype, reduce_op, ranks, seed)
    return _ReductionRows(
        own=_TableRow(table.inputs[rank]), result=_TableRow(table.result), tolerance=table.tolerance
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
