"""Make a pytest run part of the job whose script started it: sharded, logged and seeded."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import pytest

from cclmatrix.ranks.job import IN_PYTEST_VARIABLE, TEST_LOGS_VARIABLE
from cclmatrix.testing.outcome_log import OutcomeLogger
from cclmatrix.testing.shards import ShardSelector

_HAS_JOINED = "cclmatrix_in_job"


def join_job(config: pytest.Config) -> None:
    """Does nothing in a pytest that another started, which must run all that it is asked to."""
    worker = getattr(config, "workerinput", None)
    # pytest's own variable covers an outer run that lacks this plugin. But it is set only during a
    # test, and a run in the same process removes it.
    is_nested = os.environ.get(IN_PYTEST_VARIABLE) or os.environ.get("PYTEST_CURRENT_TEST")
    if is_nested if worker is None else _HAS_JOINED not in worker:
        return
    patch = pytest.MonkeyPatch()
    patch.setenv(IN_PYTEST_VARIABLE, "1")
    config.add_cleanup(patch.undo)
    config.pluginmanager.register(_XdistWorkersJoin())
    _seed_random_order(config)

    name = os.environ.get(TEST_LOGS_VARIABLE)
    # In a container that a script started, the folder may not exist.
    logs = Path(name) if name and Path(name).is_dir() else None
    if config.option.collectonly or config.option.help:
        return  # a script may give the listed tests to further runs, which are split
    if (shards := os.environ["CCL_SHARDS"]) not in ("", "1"):
        config.pluginmanager.register(ShardSelector(os.environ.get("CCL_SHARD", ""), shards, logs))
    if logs and worker is None:
        config.pluginmanager.register(OutcomeLogger(config, logs))


def _seed_random_order(config: pytest.Config) -> None:
    """So that the job's seed brings back pytest-randomly's order, which all ranks then share."""
    seed = os.environ.get("CCL_SEED", "")
    if seed.isdecimal() and getattr(config.option, "randomly_seed", None) == "default":
        config.option.randomly_seed = int(seed)


class _XdistWorkersJoin:
    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_HAS_JOINED] = True
