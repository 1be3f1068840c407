"""A store whose reads are delayed, which makes a rank the last to connect to a group."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import sleep  # bound now: tests on a rank may replace it
from typing import Any

from torch.distributed import Store  # type: ignore[attr-defined]


@contextmanager
def slow_backend_stores(c10d: Any, delay: float) -> Iterator[list[SlowStore]]:
    """While a group is made, its backends get slow stores.

    torch makes a PrefixStore for the group, and on top of that one for each backend. The group's
    stays torch's own, since programs use it, and a store in Python lacks queues and more.
    """
    real, thread = c10d.PrefixStore, threading.get_ident()
    of_group: list[Store] = []
    stores: list[SlowStore] = []

    def prefix_store(prefix: str, store: Store) -> Any:
        if store in of_group:
            stores.append(store := SlowStore(store, delay))
        made = real(prefix, store)
        if not of_group and threading.get_ident() == thread:
            of_group.append(made)
        return made

    c10d.PrefixStore = prefix_store
    try:
        yield stores
    finally:
        c10d.PrefixStore = real
        for store in stores:
            store.delay = 0


class SlowStore(Store):
    """Torch holds only the C++ half of this, so the caller must keep it alive."""

    def __init__(self, store: Store, delay: float) -> None:
        super().__init__()
        self._store = store
        self.delay = delay

    def get(self, key: str) -> bytes:
        sleep(self.delay)
        return self._store.get(key)

    def set(self, key: str, value: Any) -> None:
        self._store.set(key, value)

    def add(self, key: str, value: int) -> int:
        return self._store.add(key, value)

    def wait(self, keys: list[str], *timeout: Any) -> None:
        self._store.wait(keys, *timeout)

    def check(self, keys: list[str]) -> bool:
        return self._store.check(keys)

    def compare_set(self, key: str, expected_value: str, desired_value: str) -> bytes:
        return self._store.compare_set(key, expected_value, desired_value)

    def delete_key(self, key: str) -> bool:
        return self._store.delete_key(key)

    def num_keys(self) -> int:
        return self._store.num_keys()

    deleteKey, getNumKeys = delete_key, num_keys  # C++ looks these two up by its own names

    def clone(self) -> Store:
        return self
