"""Let pytest-cov count what ranks run. Each rank writes a data file, which pytest-cov combines."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import Any

import pytest


def coverage_settings(item: pytest.Item) -> dict[str, Any] | None:
    """The arguments of a `Coverage` like pytest-cov's own, or None if this test is not measured."""
    controller = getattr(item.config.pluginmanager.get_plugin("_cov"), "cov_controller", None)
    if not controller or item.get_closest_marker("no_cover"):
        return None
    by_test = getattr(item.config.option, "cov_context", None) == "test"
    return {
        "source": controller.cov_source,
        "branch": controller.cov_branch,
        "config_file": controller.cov_config,
        "data_file": os.path.join(controller.topdir, controller.cov.config.data_file),  # noqa: PTH118
        "context": f"{item.nodeid}|run" if by_test else None,
    }


def start_coverage(settings: dict[str, Any] | None) -> Callable[[], None]:
    """Returns the function that saves what has been measured so far."""
    if settings is None:
        return lambda: None
    coverage = importlib.import_module("coverage").Coverage(data_suffix=True, **settings)
    quiet = ["no-data-collected", "module-not-imported", "module-not-measured"]
    coverage.set_option("run:disable_warnings", quiet)  # one rank need not run everything
    coverage.start()
    save: Callable[[], None] = coverage.save
    return save
