"""The suite, as each rank runs it."""

from __future__ import annotations

import os
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import torch
import torch.distributed as dist

from cclmatrix.ranks.inside.world import World
from cclmatrix.ranks.watch import torch_api
from cclmatrix.ranks.watch.failures import is_peer_error
from cclmatrix.smoke.cases import (
    BARRIERS,
    NEEDS_A_PEER,
    OBJECT_OPERATIONS,
    Case,
    catalogue,
    group_members,
    select,
)
from cclmatrix.smoke.ddp import check_ddp_step
from cclmatrix.smoke.limits import ONLY_THE_STREAM_WAITED, KnownLimits, Platform
from cclmatrix.smoke.objects import check_objects
from cclmatrix.smoke.operands import GuardedOperands, RankGroup, default_group
from cclmatrix.smoke.operations import OPERATIONS, finish
from cclmatrix.smoke.results import Fault, RankResult

_LATE_SECONDS = 0.003
_LATE_SECONDS_ON_A_GPU = 0.2  # long enough to check before and after a stream sync
# Cycles, and the seconds by which the slow rank falls behind in connecting to all of its peers.
_CHURN = {"short": (1, 0.008), "long": (10, 0.08)}

catalogue("quick")  # cached: the fork server builds it once for all ranks


def main(
    world: World, level: str, wanted: Sequence[str], skipped: Sequence[str], seed: int
) -> None:
    """Send `[index, seconds, result]` for each case, which a `ResultCollector` reads."""
    _avoid_preemption_if_oversubscribed()
    suite = _Suite(world, seed)
    for index, case in enumerate(select(level, wanted, skipped)):
        started = time.perf_counter()
        result = suite.run(case)
        world.send([index, round(time.perf_counter() - started, 6), result and asdict(result)])


def _avoid_preemption_if_oversubscribed() -> None:
    """With more ranks than cores, keep a thread that wakes up from preempting a running one.

    Gloo's network thread would preempt the thread that holds its lock, and then spin on that lock.
    """
    with suppress(AttributeError, OSError):  # not Linux, or not allowed
        if int(os.environ["LOCAL_WORLD_SIZE"]) >= len(os.sched_getaffinity(0)):
            for thread in Path("/proc/self/task").iterdir():
                os.sched_setscheduler(int(thread.name), os.SCHED_BATCH, os.sched_param(0))


def _missing_features(world: World) -> Iterator[str]:
    if world.backend == "nccl" and torch.cuda.get_device_capability() < (9, 0):
        yield "float8"
    if not find_spec("numpy"):
        yield "numpy"


def _process_group_name(world: World) -> str | None:
    backend = torch_api.backends_of(dist.group.WORLD).get(world.device.type)
    return backend.name() if backend else None


class _Suite:
    def __init__(self, world: World, seed: int) -> None:
        self._world = world
        self._seed = seed
        lacks = list(_missing_features(world))
        self._limits = KnownLimits(Platform.of(world.setup, lacks, _process_group_name(world)))
        self._groups: dict[str, RankGroup | None] = {}

    def run(self, case: Case) -> RankResult | None:
        if reason := self._limits.reason_not_to_try(case):
            return RankResult(status="unsupported", reason=reason)
        self._world.label(case.id)
        self._world.synchronize()
        try:
            fault = self._check(case)
        except Exception as error:
            if is_peer_error(error):
                raise
            if reason := self._limits.reason_for_error(case, error):
                return RankResult(status="unsupported", reason=reason)
            traceback.print_exc()  # into this rank's log
            message = f"{type(error).__name__}: {error}".strip().splitlines()[0]
            return RankResult(status="failed", fault=Fault(kind="error", message=message))
        if not fault:
            return None
        reason = self._limits.known_fault(case, fault.message)
        return RankResult(status="known_fault" if reason else "failed", reason=reason, fault=fault)

    def _check(self, case: Case) -> Fault | None:
        if case.operation == "group_churn":
            return self._check_group_churn(case)
        group = self._group(case.group)
        if not group or (group.size == 1 and case.operation in NEEDS_A_PEER):
            return None
        if case.operation in OBJECT_OPERATIONS:
            return check_objects(case, group, self._seed)
        if case.operation in BARRIERS:
            return _check_barrier(case, group, self._world)
        if case.operation == "ddp_step":
            return check_ddp_step(group, self._world.device, self._seed)
        return self._check_tensors(case, group)

    def _group(self, name: str) -> RankGroup | None:
        """This rank's group of that name, if it is in one. All ranks must call this."""
        if name == "world":
            return default_group(self._world)
        if name not in self._groups:
            own = None
            for members in group_members(name, self._world.size):
                process_group = self._world.new_group(members)
                if self._world.rank in members:
                    own = RankGroup(process_group, members, self._world.rank)
            self._groups[name] = own
        return self._groups[name]

    def _check_tensors(self, case: Case, group: RankGroup) -> Fault | None:
        operands = GuardedOperands(case, group, device=self._world.device, seed=self._seed)
        finish(OPERATIONS[case.operation](operands))
        return operands.first_fault()

    def _check_group_churn(self, case: Case) -> Fault | None:
        """Make and destroy worlds and groups while one rank is slow to connect."""
        world, everyone = self._world, range(self._world.size)
        cycles, lag = _CHURN[case.size or ""]
        sum_case = Case(operation="all_reduce", dtype="float32", reduce_op="sum", size="odd")
        faults = []
        self._groups.clear()
        for cycle in range(cycles):
            is_slow = world.rank == (cycle + 1) % world.size
            world.restart(skew=lag / world.size if is_slow else 0.0)
            with world.subgroup(everyone):
                pass  # the race: a fast rank destroys what a slow one is still connecting to
            with world.subgroup(everyone) as process_group:
                group = RankGroup(process_group, everyone, world.rank)
                faults.append(self._check_tensors(sum_case, group))
        return next(filter(None, faults), None)


def _check_barrier(case: Case, group: RankGroup, world: World) -> Fault | None:
    """One rank enters late, after it sets a key in the store. No rank may leave before that."""
    key, late_rank = f"late/{case.id}/{group.members[0]}", group.members[-1]
    on_cpu = world.device.type == "cpu"
    if world.rank == late_rank:
        time.sleep(_LATE_SECONDS if on_cpu else _LATE_SECONDS_ON_A_GPU)
        world.store.add(key, 1)  # unlike set, this returns only once the store has it
    if case.operation == "monitored_barrier":
        dist.monitored_barrier(group.process_group)
    else:
        finish(lambda: dist.barrier(group.process_group, async_op=case.mode == "async"))
    if world.store.check([key]):
        return None
    message = f"left the barrier before rank {late_rank} came"
    if not on_cpu:
        # A barrier that does not block the host must at least block the stream.
        torch.get_device_module(world.device).current_stream().synchronize()
        if world.store.check([key]):
            message += f": {ONLY_THE_STREAM_WAITED}"
    return Fault(kind="order", message=message)
