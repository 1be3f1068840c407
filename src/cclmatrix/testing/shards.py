"""Split pytest's tests among the shards of a job, so that each test runs in exactly one."""

from __future__ import annotations

import heapq
import json
import os
import statistics
import zlib
from collections.abc import Collection, Generator, Mapping
from pathlib import Path
from typing import Any

import pytest

from cclmatrix.ranks.job import DURATIONS_VARIABLE

_LEFT_TO_OTHERS = "cclmatrix_left_to_other_shards"
_LEAST_SECONDS = 0.001  # or every test that took no time would go to the same shard


def split(ids: Collection[str], count: int, seconds: Mapping[str, float]) -> list[set[str]]:
    """The longest test goes to the least loaded shard, and so on.

    The result depends only on the set of ids, so every shard and every rank finds the same one.
    """
    ids = sorted(set(ids))
    known = [seconds[each] for each in ids if each in seconds]
    usual = statistics.median(known) if known else 1.0
    cost = {each: max(seconds.get(each, usual), _LEAST_SECONDS) for each in ids}
    shards: list[set[str]] = [set() for _ in range(count)]
    loads = [(0.0, index) for index in range(count)]
    for each in sorted(ids, key=lambda each: -cost[each]):
        load, index = loads[0]
        shards[index].add(each)
        heapq.heapreplace(loads, (load + cost[each], index))
    # A script may run pytest once for each small file. Those must not all start at shard 1.
    first = zlib.crc32("\n".join(ids).encode(errors="replace")) % count
    return shards[first:] + shards[:first]


class ShardSelector:
    def __init__(self, shard: str, shards: str) -> None:
        if not (shard.isdecimal() and shards.isdecimal() and 1 <= int(shard) <= int(shards)):
            raise pytest.UsageError(
                f"CCL_SHARD is {shard!r} and CCL_SHARDS is {shards!r}. "
                "Expected a number from 1 to CCL_SHARDS."
            )
        self._number, self._count = int(shard), int(shards)
        self._left_to_others = 0

    def pytest_report_header(self) -> str:
        return f"cclmatrix: shard {self._number} of {self._count}"

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, Any, None]:
        yield  # -k, -m and other plugins choose first, or the shards would be uneven
        own = split([item.nodeid for item in items], self._count, _durations())[self._number - 1]
        if others := [item for item in items if item.nodeid not in own]:
            items[:] = [item for item in items if item.nodeid in own]
            config.hook.pytest_deselected(items=others)
        self._left_to_others = len(others)
        getattr(config, "workeroutput", {})[_LEFT_TO_OTHERS] = len(others)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Under pytest-xdist, only the workers collect."""
        self._left_to_others += getattr(node, "workeroutput", {}).get(_LEFT_TO_OTHERS, 0)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self._left_to_others:
            session.exitstatus = pytest.ExitCode.OK


def _durations() -> dict[str, float]:
    """The job has validated this file."""
    path = os.environ.get(DURATIONS_VARIABLE)
    return dict(json.loads(Path(path).read_bytes())["seconds"]) if path else {}
