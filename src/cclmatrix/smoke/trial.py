"""What an operation is written against, so that the suite and the benchmark share them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from cclmatrix.ranks.watch import torch_api
from cclmatrix.ranks.world import World
from cclmatrix.smoke.cases import DTYPES, Case
from cclmatrix.smoke.guarded import GuardedTensor
from cclmatrix.smoke.results import Fault
from cclmatrix.smoke.tables import PREMUL_FACTOR
from cclmatrix.smoke.values import Chunk, Values


class Team:
    """The group that this rank runs a case in. `rank` and `size` are within that group."""

    def __init__(self, group: dist.ProcessGroup, members: Sequence[int], world_rank: int) -> None:
        self.group = group
        self.members = members
        self.rank = members.index(world_rank)
        self.size = len(members)
        self.ranks = range(self.size)
        self.next = (self.rank + 1) % self.size
        self.previous = (self.rank - 1) % self.size


def whole_world(world: World) -> Team:
    assert dist.group.WORLD
    return Team(dist.group.WORLD, range(world.size), world.rank)


class Trial(ABC):
    """One case on one rank: it hands out the operation's tensors."""

    def __init__(self, case: Case, team: Team, *, device: torch.device, seed: int) -> None:
        assert case.dtype
        self.case = case
        self.team = team
        self.device = device
        self.dtype = DTYPES[case.dtype]
        self.root = case.root_among(team.size)
        self.values = Values(
            # Groups that run side by side get different values, in case they are crossed.
            name=f"{case.id} {team.members[0]}",
            dtype=self.dtype,
            reduce_op=case.reduce_op,
            rank=team.rank,
            ranks=team.size,
            seed=seed,
        )

    @property
    def is_root(self) -> bool:
        return self.team.rank == self.root

    def options(self) -> dict[str, Any]:
        """The keyword arguments that every collective takes."""
        options: dict[str, Any] = {"group": self.team.group, "async_op": self.case.mode == "async"}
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


class GuardedTrial(Trial):
    """The suite's trial: every tensor has guard bands, and inputs are checked too."""

    def __init__(self, case: Case, team: Team, *, device: torch.device, seed: int) -> None:
        super().__init__(case, team, device=device, seed=seed)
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
            salt=f"{self.team.rank} {name}",
        )
        siblings.append(guarded)
        return guarded.tensor

    def first_fault(self) -> Fault | None:
        tensors = [tensor for siblings in self._tensors.values() for tensor in siblings]
        # All snapshots first, and outputs before inputs, so that a late write shows.
        snapshots = [(tensor, tensor.snapshot_if_unexpected()) for tensor in tensors]
        faults = (tensor.find_fault(snapshot) for tensor, snapshot in snapshots if snapshot)
        return next(filter(None, faults), None)
