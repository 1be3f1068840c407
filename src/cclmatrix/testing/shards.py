"""Split pytest's tests among the shards of a job, so that each test runs in exactly one."""

from __future__ import annotations

import hashlib
import heapq
import json
import os
import statistics
import zlib
from collections import Counter
from collections.abc import Collection, Generator, Mapping
from pathlib import Path
from typing import Any

import pytest

from cclmatrix.atomic import write_atomically
from cclmatrix.ranks.job import DURATIONS_VARIABLE, KEPT_TESTS_FILE
from cclmatrix.testing.stable_ids import stable_id

_LEFT_TO_OTHERS = "cclmatrix_left_to_other_shards"
_LEAST_SECONDS = 0.001  # or every test that took no time would go to the same shard


def split(ids: Collection[str], count: int, seconds: Mapping[str, float]) -> list[set[str]]:
    """The longest test goes to the least loaded shard, and so on.

    The result does not depend on the ids' order, so every shard and every rank finds the same one.
    """
    tests = Counter(ids)
    ids = sorted(tests)
    known = [seconds[each] for each in ids if each in seconds]
    usual = statistics.median(known) if known else 1.0
    cost = {each: max(seconds.get(each, usual * tests[each]), _LEAST_SECONDS) for each in ids}
    shards: list[set[str]] = [set() for _ in range(count)]
    loads = [(0.0, index) for index in range(count)]
    for each in sorted(ids, key=lambda each: -cost[each]):
        load, index = loads[0]
        shards[index].add(each)
        heapq.heapreplace(loads, (load + cost[each], index))
    # A script may run pytest once for each small file. Those must not all start at shard 1.
    # Parameters are left out, so that one which differs between ranks does not move every test.
    names = ids if len(ids) == 1 else [each.partition("[")[0] for each in ids]
    first = zlib.crc32("\n".join(names).encode(errors="replace")) % count
    return shards[first:] + shards[:first]


class ShardSelector:
    def __init__(self, shard: str, shards: str, logs: Path | None) -> None:
        if not (shard.isdecimal() and shards.isdecimal() and 1 <= int(shard) <= int(shards)):
            raise pytest.UsageError(
                f"CCL_SHARD is {shard!r} and CCL_SHARDS is {shards!r}. "
                "Expected a number from 1 to CCL_SHARDS."
            )
        self._number, self._count = int(shard), int(shards)
        self._logs = logs
        self._left_to_others = 0

    def pytest_report_header(self) -> str:
        return f"cclmatrix: shard {self._number} of {self._count}"

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, Any, None]:
        yield  # -k, -m and other plugins choose first, or the shards would be uneven
        if _repeats_last_failures(config, items):
            return
        ids = list(map(_id_for_split, items))
        if ids and not session.testsfailed:  # after an error, a retry may collect more
            self._record(ids)
        own = split(ids, self._count, _durations())[self._number - 1]
        kept = self._kept(str(config.rootpath))
        own |= {each for item, each in zip(items, ids, strict=True) if {each, item.nodeid} & kept}
        if others := [item for item, each in zip(items, ids, strict=True) if each not in own]:
            items[:] = [item for item, each in zip(items, ids, strict=True) if each in own]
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

    def _kept(self, root: str) -> set[str]:
        """Under `repro`, the tests that failed. A fix that adds a test may move them elsewhere."""
        path = self._logs and self._logs / KEPT_TESTS_FILE
        tests = json.loads(path.read_bytes()) if path and path.exists() else []
        return {*tests, *(stable_id(test, root) for test in tests)}

    def _record(self, ids: Collection[str]) -> None:
        """For the check that all shards split the same tests. Ranks and workers write one file."""
        if self._logs:
            text = "".join(f"{each}\n" for each in sorted(ids)).encode(errors="replace")
            write_atomically(self._logs / f"{hashlib.sha256(text).hexdigest()}.collected", text)


def _id_for_split(item: pytest.Item) -> str:
    test = stable_id(item.nodeid, str(item.config.rootpath))
    for mark in item.iter_markers("parametrize"):
        values = mark.args[1] if len(mark.args) > 1 else mark.kwargs.get("argvalues")
        # pytest numbers such values in the set's order, so `dtype0` is another in each process.
        if isinstance(values, set | frozenset) and not all(
            isinstance(value, str | bytes | int | float) for value in values
        ):
            return test.partition("[")[0]
    return test


def _repeats_last_failures(config: pytest.Config, items: list[pytest.Item]) -> bool:
    """`--last-failed` has left this shard's own failures. Splitting those would drop some."""
    if not getattr(config.option, "lf", False):
        return False
    failed = config.cache.get("cache/lastfailed", {})
    return any(item.nodeid in failed for item in items)


def _durations() -> dict[str, float]:
    """The job has validated this file."""
    path = os.environ.get(DURATIONS_VARIABLE)
    return dict(json.loads(Path(path).read_bytes())["seconds"]) if path else {}
