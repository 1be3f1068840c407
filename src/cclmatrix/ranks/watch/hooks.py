"""Put the wrappers into torch as it is imported, before anything can take a name from it."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from cclmatrix.ranks.watch import collectives, life_cycle
from cclmatrix.ranks.watch.recorder import RECORDER


@functools.cache  # once in a process and its forks
def install() -> None:
    _after_import("torch.distributed.distributed_c10d", _wrap)
    _after_import("torch._dynamo", _hide_from_compiler)
    # A rank's own children, DataLoader workers say, are not ranks.
    os.register_at_fork(after_in_child=lambda: setattr(RECORDER, "active", False))


def _wrap(c10d: ModuleType) -> None:
    collectives.wrap(c10d)
    life_cycle.wrap(c10d)
    RECORDER.c10d = c10d
    RECORDER.activate_when_ready()


def _hide_from_compiler(dynamo: Any) -> None:
    """torch.compile passes over torch.distributed's frames, and should pass over ours."""
    with suppress(AttributeError):
        dynamo.trace_rules.add(__package__)


def _after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, action))


class _Finder:
    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._action = action
        self._searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_then_act(module: ModuleType) -> None:
            del loader.exec_module
            execute(module)
            self._action(module)

        loader.exec_module = execute_then_act
        return spec
