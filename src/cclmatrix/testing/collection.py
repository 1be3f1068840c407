"""Collect one test in a rank, at a cost that does not grow with the number of its neighbours."""

from __future__ import annotations

import glob
import unittest
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from cclmatrix.testing.reports import nodes_in_file


def definition_names(item: pytest.Item) -> list[str]:
    """The classes and the function that define a test. Empty if a plugin made it another way."""
    nodes = nodes_in_file(item)
    if not all(isinstance(node, pytest.Class | pytest.Function) for node in nodes):
        return []
    names = [getattr(node, "originalname", node.name) for node in nodes]
    owners = [getattr(node.parent, "obj", None) for node in nodes]
    return names if all(map(hasattr, owners, names)) else []


class OneTestCollector:
    def __init__(self, definition: Sequence[str], name: str) -> None:
        self._definition = definition
        self._id = name.removeprefix(f"{definition[-1]}[").removesuffix("]")

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, name: str) -> list[pytest.Item] | None:
        return None if name in self._definition else []

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> Generator[None, Any, None]:
        yield
        calls = getattr(metafunc, "_calls", [])
        calls[:] = [call for call in calls if call.id == self._id] or calls

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        """A TestCase's methods are found by unittest's loader, not by the hooks above."""
        with pytest.MonkeyPatch.context() as patch:
            if isinstance(collector, pytest.Class):
                pattern = f"*.{glob.escape(self._definition[-1])}"
                patch.setattr(unittest.TestLoader, "testNamePatterns", [pattern])
            yield
