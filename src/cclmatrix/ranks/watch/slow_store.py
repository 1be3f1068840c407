"""A store whose reads are delayed, which makes a rank the last to connect to a group."""

from __future__ import annotations

import time
from typing import Any

from torch.distributed import Store  # type: ignore[attr-defined]


class SlowStore(Store):
    """Torch holds only the C++ half of this, so the caller must keep it alive."""

    def __init__(self, store: Store, delay: float) -> None:
        super().__init__()
        self._store = store
        self._delay = delay

    def get(self, key: str) -> bytes:
        time.sleep(self._delay)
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
