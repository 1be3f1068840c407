"""Inputs whose reduction is exact, whatever the order in which a backend combines them.

A table has a row for each rank, and a result. In every column one rank is *decisive*: without
its contribution the result differs, even for MIN, MAX and the bitwise operations.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from cclmatrix.smoke.cases import DTYPES, Dtype

# A prime, so that no power-of-two chunk lines up with it, and few enough that every one-byte
# type but bool has this many different finite values.
COLUMNS = 241
PREMUL_FACTOR = 2


@dataclass(frozen=True, kw_only=True)
class Table:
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


def reduction_table(dtype: Dtype, reduce_op: str, ranks: int, seed: int) -> Table:
    if dtype.kind == "complex":
        real, imaginary = (
            reduction_table(DTYPES["float32"], reduce_op, ranks, seed + part) for part in (0, 1)
        )
        return Table(
            inputs=torch.complex(real.inputs, imaginary.inputs),
            result=torch.complex(real.result, imaginary.result),
            tolerance=real.tolerance * math.sqrt(2),
        )
    draw = _Draw(dtype, ranks, seed)
    inputs, result = (_BOOLEAN if dtype.kind == "bool" else _NUMERIC)[reduce_op](draw)
    # A backend may round each rank's share and each partial sum, by half a unit in the last place.
    tolerance = (ranks + 2) / ranks if reduce_op == "avg" and dtype.is_inexact else 0.0
    torch_dtype = getattr(torch, dtype.name)
    return Table(inputs=inputs.to(torch_dtype), result=result.to(torch_dtype), tolerance=tolerance)


class _Draw:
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


_Reduction = tuple[torch.Tensor, torch.Tensor]


def _sum(draw: _Draw) -> _Reduction:
    inputs = draw.addends(draw.limit)
    return inputs, inputs.sum(0)


def _premul_sum(draw: _Draw) -> _Reduction:
    inputs = draw.addends(draw.limit // PREMUL_FACTOR)
    return inputs, inputs.sum(0) * PREMUL_FACTOR


def _average(draw: _Draw) -> _Reduction:
    if draw.dtype.is_inexact:
        # The decisive rank holds at least half of the total, so its loss exceeds the tolerance.
        inputs = draw.addends(draw.limit // 4)
        inputs += draw.decisive * inputs.sign() * (draw.limit * 3 // 4)
        return inputs, inputs.sum(0).double() / draw.ranks
    # The total divides evenly, so the backend's way of rounding does not matter.
    inputs = draw.addends(max(draw.limit - draw.ranks + 1, 1))
    inputs += draw.decisive * (-inputs.sum(0) % draw.ranks)
    return inputs, inputs.sum(0) // draw.ranks


def _product(draw: _Draw) -> _Reduction:
    factors_that_fit = int(math.log(draw.limit, 3))
    inputs = torch.where(draw.place < factors_that_fit, draw.between(2, 3), 1) * draw.signs()
    return inputs, inputs.prod(0)


def _maximum(draw: _Draw) -> _Reduction:
    low = 0 if draw.dtype.kind == "unsigned" else -draw.limit
    winners = draw.between(low + 1, draw.limit)[0]
    losers = low + draw.between(0, draw.limit - low) % (winners - low)
    return torch.where(draw.decisive, winners, losers), winners


def _minimum(draw: _Draw) -> _Reduction:
    mirror = draw.limit if draw.dtype.kind == "unsigned" else 0
    inputs, result = _maximum(draw)
    return mirror - inputs, mirror - result


def _bitwise_or(draw: _Draw) -> _Reduction:
    own_bit = 1 << draw.columns % draw.limit.bit_length()
    shared_bits = draw.between(0, draw.limit)[0] & ~own_bit  # the rest stay clear in the result
    inputs = draw.between(0, draw.limit) & shared_bits | own_bit * draw.decisive
    return inputs, functools.reduce(torch.bitwise_or, inputs)


def _bitwise_and(draw: _Draw) -> _Reduction:
    inputs, result = _bitwise_or(draw)
    return inputs ^ draw.limit, result ^ draw.limit


def _bitwise_xor(draw: _Draw) -> _Reduction:
    inputs = draw.between(0, draw.limit) | draw.decisive
    return inputs, functools.reduce(torch.bitwise_xor, inputs)


def _any(draw: _Draw) -> _Reduction:
    """Columns take turns: only the decisive rank is true, none is, several are."""
    turn = draw.columns // draw.ranks % 3
    inputs = (turn == 0) * draw.decisive + (turn == 2) * draw.between(0, 1)
    return inputs, inputs.amax(0)


def _all(draw: _Draw) -> _Reduction:
    inputs, result = _any(draw)
    return 1 - inputs, 1 - result


def _parity(draw: _Draw) -> _Reduction:
    inputs, _ = _any(draw)
    return inputs, inputs.sum(0) % 2


_NUMERIC: dict[str, Callable[[_Draw], _Reduction]] = {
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
_BOOLEAN: dict[str, Callable[[_Draw], _Reduction]] = {
    **dict.fromkeys(("sum", "max", "bor"), _any),
    **dict.fromkeys(("product", "min", "band"), _all),
    "bxor": _parity,
}
