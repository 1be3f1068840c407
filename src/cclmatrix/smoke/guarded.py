"""Tensors that sit between guard bands and know what they must hold afterwards."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import torch

from cclmatrix.smoke.cases import Dtype
from cclmatrix.smoke.results import Fault
from cclmatrix.smoke.values import Chunk, bytes_of

_GUARD_BYTES = 512  # a multiple of every alignment that a device allocator gives
_FLIP_LOW_BIT = bytes(byte ^ 1 for byte in range(256))  # keeps a bool a bool


class GuardedTensor:
    """One argument of an operation.

    Without `initial` it starts out wrong in every element. Without `expected` its contents are
    free to change. Guards differ by `salt`, or one rank's overrun could copy them onto another's.
    """

    def __init__(
        self,
        *,
        name: str,
        dtype: Dtype,
        device: torch.device,
        initial: Sequence[Chunk] | None,
        expected: Sequence[Chunk] | None,
        tolerance: float,
        strided: bool,
        salt: str,
    ) -> None:
        self._name = name
        self._dtype = dtype
        self._tolerance = tolerance
        self._stride = 2 if strided else 1
        self._starts_wrong = initial is None
        final = _join(expected or ())
        self._expected = None if expected is None else final
        if initial is None:
            self._initial = final.translate(_FLIP_LOW_BIT)
        else:
            self._initial = final if initial is expected else _join(initial)

        gaps = len(self._initial) if strided else 0
        guards = hashlib.shake_128(salt.encode()).digest(2 * _GUARD_BYTES + gaps)
        self._before, self._after = guards[:_GUARD_BYTES], guards[-_GUARD_BYTES:]
        self._gaps = guards[_GUARD_BYTES:-_GUARD_BYTES]
        self._host = bytearray().join((self._before, self._with_gaps(self._initial), self._after))
        self._memory = torch.frombuffer(self._host, dtype=getattr(torch, dtype.name)).to(device)
        edge = _GUARD_BYTES // dtype.itemsize
        self.tensor = self._memory[edge : -edge : self._stride]

    def snapshot_if_unexpected(self) -> bytearray | None:
        """The memory as the next operation on the current stream would find it.

        The device is not synchronised first: that would hide a result that comes late.
        """
        memory = self._host.copy() if self._memory.is_cpu else bytes_of(self._memory)
        is_expected = (
            self._expected is not None
            and memory.startswith(self._with_gaps(self._expected), _GUARD_BYTES)
            and memory.startswith(self._before)
            and memory.endswith(self._after)
        )
        return None if is_expected else memory

    def find_fault(self, snapshot: bytearray) -> Fault | None:
        contents = self._contents(snapshot)
        return self._wrong_values(contents) or self._stray_writes(snapshot, contents)

    def _with_gaps(self, contents: bytes) -> bytes:
        if self._stride == 1:
            return contents
        size = self._dtype.itemsize
        starts = range(0, len(contents), size)
        return b"".join(contents[at : at + size] + self._gaps[at : at + size] for at in starts)

    def _contents(self, snapshot: bytearray) -> bytes:
        inside, size = bytes(snapshot[_GUARD_BYTES:-_GUARD_BYTES]), self._dtype.itemsize
        if self._stride == 1:
            return inside
        return b"".join(inside[at : at + size] for at in range(0, len(inside), 2 * size))

    def _wrong_values(self, contents: bytes) -> Fault | None:
        if self._expected is None or contents == self._expected:
            return None
        got, expected = self._elements(contents), self._elements(self._expected)
        wrong = wrong_elements(got, expected, self._tolerance).nonzero().flatten()
        if not len(wrong):
            return None
        first = int(wrong[0])
        unwritten = self._starts_wrong and contents == self._initial
        return Fault(
            kind="values",
            wrong=len(wrong),
            first=first,
            message=f"{len(wrong)} of {len(got)} elements of {self._name} wrong"
            + (" (never written)" if unwritten else "")
            + f"; first at [{first}]: got {_show(got[first])}, expected {_show(expected[first])}",
        )

    def _stray_writes(self, snapshot: bytearray, contents: bytes) -> Fault | None:
        intact = self._before + self._with_gaps(contents) + self._after
        if snapshot == intact:
            return None
        changed = wrong_elements(self._elements(snapshot), self._elements(intact), 0).nonzero()
        first = int(changed[0]) - _GUARD_BYTES // self._dtype.itemsize
        if first < 0:
            where = f"{-first} before its start"
        elif first >= (end := len(self.tensor) * self._stride):
            where = f"{first - end + 1} past its end"
        else:
            where = f"in the gap after [{first // self._stride}]"
        return Fault(
            kind="guard",
            wrong=len(changed),
            first=first,
            message=f"{len(changed)} element(s) outside {self._name} overwritten; first {where}",
        )

    def _elements(self, memory: bytes | bytearray) -> torch.Tensor:
        return torch.frombuffer(bytearray(memory), dtype=self.tensor.dtype)


def wrong_elements(got: torch.Tensor, expected: torch.Tensor, tolerance: float) -> torch.Tensor:
    """A mask. Without a tolerance every bit counts, so a bool stored as 2 is wrong."""
    if tolerance:
        return ~((got - expected).abs() <= tolerance)  # NaN is wrong
    bits = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[got.element_size()]
    return got.view(bits) != expected.view(bits)


def _join(chunks: Sequence[Chunk]) -> bytes:
    return b"".join([chunk.to_bytes() for chunk in chunks])


def _show(element: torch.Tensor) -> str:
    return str((element.view(torch.uint8) if element.dtype == torch.bool else element).item())
