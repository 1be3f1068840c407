"""`--shake`: short delays on single ranks, so that a rare race happens often.

Every choice follows from the seed and from what all ranks share, so a seed gives the same delays
in each run. A delay only makes a rank late, which no correct program depends on.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import os
import random
import weakref
from collections.abc import Callable
from time import sleep  # bound now: tests on a rank may replace it
from typing import Any

from cclmatrix.ranks.watch import torch_api
from cclmatrix.ranks.watch.arguments import OPTIONAL_READERS, READERS, seconds_of
from cclmatrix.ranks.watch.calls import DESTROY, RENDEZVOUS

__tracebackhide__ = True

_GROUP_SECONDS = 0.05  # after the world has started, and before a teardown
_CONNECT_SECONDS = 0.5  # at most, for the slowest member of a new group
_SHARE_OF_TIMEOUT = 0.1  # and at most this much of the group's own timeout
_CALL_SECONDS = 0.02
_EARLY_CALLS = 50  # later calls are delayed ever more rarely, so a long run is hardly slower


def wrap(c10d: Any, seed: str) -> None:
    shaker = _Shaker(c10d, seed)
    for names in READERS | OPTIONAL_READERS:
        if name := next((name for name in names if hasattr(c10d, name)), None):
            setattr(
                c10d, name, _surround(getattr(c10d, name), shaker.delay_call, shaker.delay_call)
            )
    setattr(c10d, RENDEZVOUS, _surround(c10d.init_process_group, None, shaker.delay_slow_rank))
    setattr(c10d, DESTROY, _surround(c10d.destroy_process_group, shaker.delay_slow_rank, None))
    if create := torch_api.find(torch_api.CREATE_GROUP):
        setattr(c10d, torch_api.CREATE_GROUP.path, shaker.with_slow_members(create))


def _surround(
    original: Callable[..., Any],
    before: Callable[[], None] | None,
    after: Callable[[], None] | None,
) -> Callable[..., Any]:
    @functools.wraps(original)
    def shaken(*args: Any, **kwargs: Any) -> Any:
        if before:
            before()
        result = original(*args, **kwargs)
        if after:
            after()
        return result

    return shaken


class _Shaker:
    def __init__(self, c10d: Any, seed: str) -> None:
        self._c10d = c10d
        self._seed = seed
        self._calls = itertools.count()
        self._slow_rank: int | None = None  # the one that was chosen for the newest group
        self._stores: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def delay_call(self) -> None:
        number = next(self._calls)
        if number < _EARLY_CALLS or number % (number // _EARLY_CALLS * 2) == 0:
            rng, c10d = self._random_for(f"call {number}"), self._c10d
            if c10d.is_initialized() and rng.randrange(c10d.get_world_size()) == c10d.get_rank():
                sleep(rng.uniform(0, _CALL_SECONDS))

    def delay_slow_rank(self) -> None:
        """Delay the rank that connected last. Delaying another one would let it catch up."""
        if self._c10d.is_initialized() and self._c10d.get_rank() == self._slow_rank:
            sleep(_GROUP_SECONDS)

    def with_slow_members(self, create: Callable[..., Any]) -> Callable[..., Any]:
        """A delay before the call would only make the others wait. This one is inside it."""
        signature = inspect.signature(create)

        @functools.wraps(create)
        def shaken(*args: Any, **kwargs: Any) -> Any:
            given = signature.bind(*args, **kwargs).arguments
            members = given["global_ranks_in_group"]  # empty for the default group
            rng = self._random_for(f"group {given['group_name']}")
            everyone = members or range(given["group_size"])
            fastest_first = rng.sample(everyone, len(everyone))
            self._slow_rank = fastest_first[-1]
            # Gloo connects here, unless it is lazy, and then leaves the store alone. The other
            # backends use it from their own threads.
            is_gloo = members and set(self._backends(given["backend"])) == {"gloo"}
            is_lazy = os.environ.get("TORCH_GLOO_LAZY_INIT", "0") != "0"
            if not is_gloo or is_lazy or self._c10d.get_rank() not in fastest_first[1:]:
                return create(*args, **kwargs)
            from cclmatrix.ranks.watch.slow_store import slow_backend_stores

            # Which of two ranks can leave the other behind depends on their port numbers, so
            # every pair gets a gap. A rank reads the store once for each member.
            share = fastest_first.index(self._c10d.get_rank()) / len(members)
            timeout = seconds_of(given.get("timeout")) or math.inf
            longest = min(_CONNECT_SECONDS, timeout * _SHARE_OF_TIMEOUT)
            with slow_backend_stores(self._c10d, longest * share / len(members)) as stores:
                result = create(*args, **kwargs)
            self._stores[result[0]] = stores  # for as long as the group lives
            return result

        return shaken

    def _backends(self, backend: str) -> list[str]:
        return list(self._c10d.BackendConfig(backend).get_device_backend_map().values())

    def _random_for(self, event: str) -> random.Random:
        return random.Random(f"{self._seed} {event}")  # not the program's own generator
