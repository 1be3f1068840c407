"""`--shake`: short delays on single ranks, so that a rare race happens often.

Every choice follows from the seed and from what all ranks share, so a seed gives the same delays
in each run. A delay only makes a rank late, which no correct program depends on.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import random
import weakref
from collections.abc import Callable
from time import sleep  # bound now: tests on a rank may replace it
from typing import Any

from cclmatrix.ranks.watch import torch_api
from cclmatrix.ranks.watch.arguments import OPTIONAL_READERS, READERS
from cclmatrix.ranks.watch.calls import DESTROY, RENDEZVOUS

__tracebackhide__ = True

_GROUP_SECONDS = 0.1  # the longest delay around a group's creation or teardown
_STORE_READ_SECONDS = (0.01, 0.03)
_CALL_SECONDS = 0.02
_EARLY_CALLS = 50  # later calls are delayed ever more rarely, so a long run is hardly slower


def wrap(c10d: Any, seed: str) -> None:
    shaker = _Shaker(c10d, seed)
    for names in READERS | OPTIONAL_READERS:
        if name := next((name for name in names if hasattr(c10d, name)), None):
            setattr(c10d, name, _surround(getattr(c10d, name), shaker.delay_call))
    for name in (RENDEZVOUS, DESTROY):
        setattr(c10d, name, _surround(getattr(c10d, name), shaker.delay_one_rank))
    if create := torch_api.find(torch_api.CREATE_GROUP):
        setattr(c10d, torch_api.CREATE_GROUP.path, shaker.with_a_slow_member(create))


def _surround(original: Callable[..., Any], delay: Callable[[], None]) -> Callable[..., Any]:
    @functools.wraps(original)
    def shaken(*args: Any, **kwargs: Any) -> Any:
        delay()
        result = original(*args, **kwargs)
        delay()
        return result

    return shaken


class _Shaker:
    def __init__(self, c10d: Any, seed: str) -> None:
        self._c10d = c10d
        self._seed = seed
        self._calls = itertools.count()
        self._group_changes = itertools.count()
        self._stores: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def delay_call(self) -> None:
        number = next(self._calls)
        if number < _EARLY_CALLS or number % (number // _EARLY_CALLS * 2) == 0:
            self._delay_if_chosen(f"call {number}", _CALL_SECONDS)

    def delay_one_rank(self) -> None:
        self._delay_if_chosen(f"change {next(self._group_changes)}", _GROUP_SECONDS)

    def with_a_slow_member(self, create: Callable[..., Any]) -> Callable[..., Any]:
        """A delay before the call would only make the others wait. This one is inside it."""
        signature = inspect.signature(create)

        @functools.wraps(create)
        def shaken(*args: Any, **kwargs: Any) -> Any:
            call = signature.bind(*args, **kwargs)
            given = call.arguments
            members = given["global_ranks_in_group"]  # empty for the default group
            chance = self._chance(f"group {given['group_name']}")
            # Gloo connects here, and then leaves the store alone. The others use it from their
            # own threads, and so do programs with the default group's.
            is_gloo = members and set(self._backends(given["backend"])) == {"gloo"}
            if not is_gloo or chance.choice(members) != self._c10d.get_rank():
                return create(*args, **kwargs)
            from cclmatrix.ranks.watch.slow_store import SlowStore

            given["store"] = store = SlowStore(given["store"], chance.uniform(*_STORE_READ_SECONDS))
            result = create(*call.args, **call.kwargs)
            self._stores[result[0]] = store  # for as long as the group lives
            return result

        return shaken

    def _backends(self, backend: str) -> list[str]:
        return list(self._c10d.BackendConfig(backend).get_device_backend_map().values())

    def _delay_if_chosen(self, event: str, longest: float) -> None:
        if self._c10d.is_initialized():
            chance = self._chance(event)
            if chance.randrange(self._c10d.get_world_size()) == self._c10d.get_rank():
                sleep(chance.uniform(0, longest))

    def _chance(self, event: str) -> random.Random:
        return random.Random(f"{self._seed} {event}")  # not the program's own generator
