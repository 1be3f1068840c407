"""The tensors that an operation is called with, and what they must hold afterwards.

`operations.py` asks an `Operands` for them. The suite's is `GuardedOperands`, and the benchmark
has a faster one of its own.
"""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from cclmatrix.ranks.inside.world import World
from cclmatrix.ranks.watch import torch_api
from cclmatrix.smoke.cases import DTYPES, Case, Dtype
from cclmatrix.smoke.results import Fault
from cclmatrix.smoke.values import PREMUL_FACTOR, Chunk, Values, bytes_of

_GUARD_BYTES = 512  # a multiple of every alignment that a device allocator gives
_FLIP_LOW_BIT = bytes(byte ^ 1 for byte in range(256))  # keeps a bool a bool


class RankGroup:
    """The group that this rank runs a case in. `rank` and `size` are within that group."""

    def __init__(
        self, process_group: dist.ProcessGroup, members: Sequence[int], world_rank: int
    ) -> None:
        self.process_group = process_group
        self.members = members
        self.rank = members.index(world_rank)
        self.size = len(members)
        self.ranks = range(self.size)
        self.next = (self.rank + 1) % self.size
        self.previous = (self.rank - 1) % self.size


def default_group(world: World) -> RankGroup:
    assert dist.group.WORLD
    return RankGroup(dist.group.WORLD, range(world.size), world.rank)


class Operands(ABC):
    """Makes the tensors for one case on one rank."""

    def __init__(self, case: Case, group: RankGroup, *, device: torch.device, seed: int) -> None:
        assert case.dtype
        self.case = case
        self.group = group
        self.rank = group.rank
        self.device = device
        self.dtype = DTYPES[case.dtype]
        self.root = case.root_among(group.size)
        self.values = Values(
            # Groups that run side by side get different values, so that mixing them up shows.
            name=f"{case.id} {group.members[0]}",
            dtype=self.dtype,
            reduce_op=case.reduce_op,
            rank=group.rank,
            ranks=group.size,
            seed=seed,
        )

    @property
    def is_root(self) -> bool:
        return self.rank == self.root

    @property
    def global_root(self) -> int:
        return self.group.members[self.root]

    def options(self) -> dict[str, Any]:
        """The keyword arguments that every collective takes."""
        options: dict[str, Any] = {
            "group": self.group.process_group,
            "async_op": self.case.mode == "async",
        }
        if self.case.reduce_op == "premul_sum":
            premul_sum = torch_api.find(torch_api.PREMUL_SUM) or dist.ReduceOp.PREMUL_SUM
            options["op"] = premul_sum(float(PREMUL_FACTOR))
        elif self.case.reduce_op:
            options["op"] = getattr(dist.ReduceOp, self.case.reduce_op.upper())
        return options

    def input(self, *chunks: Chunk) -> torch.Tensor:
        """A tensor that the operation must leave as it is."""
        return self.tensor("input", initial=chunks, expected=chunks)

    def output(self, *chunks: Chunk) -> torch.Tensor:
        """A tensor that the operation must fill with these chunks."""
        return self.tensor("output", initial=None, expected=chunks)

    def in_place(self, before: Chunk, after: Chunk | None) -> torch.Tensor:
        return self.tensor("tensor", initial=[before], expected=[after] if after else None)

    @abstractmethod
    def count(self, chunks: int = 1) -> int:
        """Elements in each chunk, when the operation's largest buffer holds this many."""

    @abstractmethod
    def tensor(
        self, role: str, *, initial: Sequence[Chunk] | None, expected: Sequence[Chunk] | None
    ) -> torch.Tensor: ...


class GuardedOperands(Operands):
    """The suite's operands. Every tensor has guard bands, and inputs are checked too."""

    def __init__(self, case: Case, group: RankGroup, *, device: torch.device, seed: int) -> None:
        super().__init__(case, group, device=device, seed=seed)
        self._tensors: dict[str, list[GuardedTensor]] = {"output": [], "tensor": [], "input": []}

    def count(self, chunks: int = 1) -> int:
        return self.case.count(chunks)

    def tensor(
        self, role: str, *, initial: Sequence[Chunk] | None, expected: Sequence[Chunk] | None
    ) -> torch.Tensor:
        siblings = self._tensors[role]
        name = f"{role} {len(siblings)}"
        guarded = GuardedTensor(
            name=name,
            dtype=self.dtype,
            device=self.device,
            initial=initial,
            expected=expected,
            tolerance=0 if role == "input" else self.values.tolerance,
            strided=self.case.layout == "strided",
            salt=f"{self.rank} {name}",
        )
        siblings.append(guarded)
        return guarded.tensor

    def first_fault(self) -> Fault | None:
        tensors = [tensor for siblings in self._tensors.values() for tensor in siblings]
        # All snapshots first, and outputs before inputs, so that a late write shows.
        snapshots = [(tensor, tensor.snapshot_if_unexpected()) for tensor in tensors]
        faults = (tensor.find_fault(snapshot) for tensor, snapshot in snapshots if snapshot)
        return next(filter(None, faults), None)


class GuardedTensor:
    """One argument of an operation, between two guard bands.

    Without `initial` it starts out wrong in every element. Without `expected` its contents are
    not checked. Guards differ by `salt`, or one rank's overrun could copy them onto another's.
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
