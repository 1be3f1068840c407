"""What code on a rank sees: its place in the world, and groups that are safe to destroy.

Two races in torch make the care necessary. A fast rank that destroys a group breaks a peer that is
still connecting to it, and a second default group on one store reads the first one's addresses.
"""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import PrefixStore, Store, TCPStore  # type: ignore[attr-defined]

from cclmatrix.ranks.link import Outbox
from cclmatrix.ranks.spec import Setup
from cclmatrix.ranks.watch.calls import SYNCHRONIZE
from cclmatrix.ranks.watch.recorder import RECORDER
from cclmatrix.ranks.watch.slow_store import SlowStore

_TORCH_TIMEOUT_MARGIN = timedelta(minutes=30)  # the supervisor's timeout comes first


class World:
    """The default group is up for as long as this is open."""

    def __init__(self, setup: Setup, outbox: Outbox, timeout: float) -> None:
        self.setup = setup
        self.backend = setup.backend
        self.rank = int(os.environ["RANK"])
        self.size = int(os.environ["WORLD_SIZE"])
        self.device = _take_device(setup.device, int(os.environ["LOCAL_RANK"]))
        self._outbox = outbox
        self._timeout = timedelta(seconds=timeout) + _TORCH_TIMEOUT_MARGIN
        self.store: Store = TCPStore(
            os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), timeout=self._timeout
        )
        self._prefixes = itertools.count()
        self._barrier_numbers = itertools.count(1)
        self._start(skew=0)

    def __repr__(self) -> str:
        return f"<World: rank {self.rank} of {self.size}, {self.backend} on {self.device}>"

    def new_group(self, ranks: Sequence[int]) -> Any:
        """Every rank calls this. Those outside `ranks` get torch's `NON_GROUP_MEMBER`."""
        return dist.new_group(list(ranks), timeout=self._timeout)

    def destroy_group(self, group: Any) -> None:
        """Every rank calls this, with what `new_group` gave it."""
        self.synchronize()
        dist.destroy_process_group(group)

    @contextmanager
    def subgroup(self, ranks: Sequence[int]) -> Iterator[Any]:
        group = self.new_group(ranks)
        yield group  # after an exception the peers may never come, so nothing waits for them
        self.destroy_group(group)

    def synchronize(self) -> None:
        """Finish this rank's device work, then wait until every rank has.

        It goes through the store, so it holds even when the backend is broken.
        """
        _drain(self.device)
        barrier_number = next(self._barrier_numbers)
        arrived, complete = f"arrived/{barrier_number}", f"complete/{barrier_number}"
        everyone = tuple(range(self.size))
        with RECORDER.waiting_for_peers(
            SYNCHRONIZE, channel=SYNCHRONIZE, members=everyone, group="", position=barrier_number
        ):
            if self.store.add(arrived, 1) == self.size:
                self.store.set(complete, "")
            else:
                self.store.wait([complete])

    def restart(self, skew: float = 0) -> None:
        """Replace every group by a new default group. `skew` delays this rank's store reads."""
        self.close()
        self._start(skew)

    def close(self) -> None:
        self.synchronize()
        if dist.is_initialized():
            dist.destroy_process_group()

    def give_way_to_own_group(self) -> None:
        """Close the default group that we started if the program goes on to start its own."""
        ours, next_hook = weakref.ref(dist.group.WORLD), RECORDER.before_init

        def before_init(given: dict[str, Any]) -> None:
            if dist.is_initialized() and dist.group.WORLD is ours():
                self.close()
            if next_hook:
                next_hook(given)

        RECORDER.before_init = before_init

    def send(self, event: Any) -> None:
        """Send a JSON value to the supervisor's `on_event`."""
        self._outbox.send({"type": "event", "value": event})

    def label(self, text: str | None) -> None:
        """Say what this rank is doing, for the diagnosis."""
        RECORDER.label(text)

    def _start(self, skew: float) -> None:
        store: Store = PrefixStore(f"world/{next(self._prefixes)}", self.store)
        # Torch holds only the C++ half of a store written in Python.
        self._group_store = SlowStore(store, skew) if skew else store
        dist.init_process_group(
            self.setup.torch_backend,
            store=self._group_store,
            rank=self.rank,
            world_size=self.size,
            timeout=self._timeout,
        )


@contextmanager
def safe_teardown(group: Any = None) -> Iterator[None]:
    """Destroy `group`, or every group, once all its ranks have finished the block.

    For code that is started by something else, torchrun say. After an exception it does not wait
    for the other ranks, which may be waiting for this one, and leaves the groups as they are.
    """
    yield
    if not dist.is_initialized() or group == dist.GroupMember.NON_GROUP_MEMBER:
        return
    for accelerator in (torch.cuda, torch.xpu):
        if accelerator.is_initialized():
            accelerator.synchronize()
    dist.barrier(group)
    dist.destroy_process_group(group)


def _take_device(kind: str, local_rank: int) -> torch.device:
    if kind == "cpu":
        return torch.device(kind)
    module = torch.get_device_module(kind)
    device = torch.device(kind, local_rank % module.device_count())
    module.set_device(device)
    return device


def _drain(device: torch.device) -> None:
    if device.type != "cpu":
        torch.get_device_module(device).synchronize(device)
