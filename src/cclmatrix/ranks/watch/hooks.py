"""Put the wrappers into torch as it is imported, before other code imports its functions."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from cclmatrix.ranks.watch import collectives, graphs, life_cycle, shake, suites, threads, torch_api
from cclmatrix.ranks.watch.blind_spots import BLIND_SPOTS
from cclmatrix.ranks.watch.recorder import RECORDER
from cclmatrix.startup import SHAKE_VARIABLE


@functools.cache  # once in a process and its forks
def install() -> None:
    _after_import(torch_api.C10D, _wrap)
    _after_import(torch_api.COMPILER, _hide_from_compiler)
    _after_import("torch.cuda.graphs", functools.partial(_follow_graphs, "cuda"))
    _after_import("torch.xpu.graphs", functools.partial(_follow_graphs, "xpu"))
    _after_import("_pytest.reports", suites.follow_pytest)
    _after_import("unittest.result", suites.follow_unittest)
    threads.note_where_threads_start()
    os.register_at_fork(after_in_child=RECORDER.stop_in_child)


def _wrap(c10d: ModuleType) -> None:
    if seed := os.environ.get(SHAKE_VARIABLE):
        with BLIND_SPOTS.guard("shake"):
            shake.wrap(c10d, seed)
    with BLIND_SPOTS.guard("wrap torch's collectives"):
        collectives.wrap(c10d)
    with BLIND_SPOTS.guard("wrap the functions that make and destroy groups"):
        life_cycle.wrap(c10d)
    RECORDER.c10d = c10d
    RECORDER.activate_when_ready()


def _hide_from_compiler(_: ModuleType) -> None:
    """torch.compile skips torch.distributed's frames, and should skip ours too."""
    if skip := torch_api.find(torch_api.SKIP_IN_COMPILER):
        skip(__package__)


def _follow_graphs(device_type: str, module: ModuleType) -> None:
    with BLIND_SPOTS.guard("follow a graph"):
        graphs.follow(getattr(module, f"{device_type.upper()}Graph"), device_type)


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
