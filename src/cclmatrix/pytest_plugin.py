"""`@pytest.mark.ranks(4)` runs a test on four ranks. Until one is seen, little is loaded."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from cclmatrix.testing.marker import MARKER, WORLD, parametrize_by_size

if TYPE_CHECKING:
    from cclmatrix.ranks.inside.world import World
    from cclmatrix.testing.runner import WorldRunner

_RUNNER = "cclmatrix-runner"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cclmatrix", "tests on several ranks")
    group.addoption(
        "--ranks-backend",
        metavar="NAME",
        help="gloo, nccl, rccl, xccl, your own, or auto. Default: $CCL_BACKEND, else auto.",
    )
    group.addoption(
        "--ranks-device", metavar="TYPE", help="cpu, cuda or xpu. Default: the backend's own."
    )
    group.addoption(
        "--ranks-share-gpus",
        action="store_true",
        help="Allow more ranks than GPUs, placed round robin. Needs NCCL or RCCL 2.30.",
    )
    parser.addini("ranks_timeout", "Seconds that a rank may wait inside one operation.")
    parser.addini("ranks_deadline", "Seconds that one test on ranks may take in all.")
    parser.addini("ranks_import", "Modules that register backends.", type="args")
    parser.addini(
        "ranks_preload", "Slow modules to import once, before ranks are forked.", type="args"
    )


@pytest.hookimpl(tryfirst=True)  # before pytest-randomly draws its seed
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(size or [sizes], *, timeout=None, deadline=None, backends=None):"
        " run this test on a fresh torch.distributed world",
    )
    if "CCL_SHARDS" in os.environ and WORLD not in config.stash:
        from cclmatrix.testing.in_job import join_job

        join_job(config)


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> None:
    """Start the fork server before any test module is imported: both will be loading torch."""
    config = parent.config
    if (
        WORLD in config.stash
        or config.option.collectonly
        or config.pluginmanager.has_plugin(_RUNNER)
    ):
        return
    try:
        mentions_marker = f"mark.{MARKER}".encode() in module_path.read_bytes()
    except OSError:
        return  # pytest reports that itself
    if mentions_marker:
        _runner(config).launcher(beside=module_path)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    parametrize_by_size(metafunc)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    if WORLD not in config.stash:
        for item in session.items:
            if item.get_closest_marker(MARKER):
                _runner(config).take_over(item)


@pytest.fixture(scope="session")
def world(pytestconfig: pytest.Config) -> World:
    """This rank's place in its world: .rank, .size, .device, .backend and .new_group(ranks)."""
    # A rank's session is one test long. The wide scope lets fixtures of any scope ask for this.
    if WORLD not in pytestconfig.stash:
        pytest.fail(f"the world fixture needs @pytest.mark.{MARKER}(N) on the test", pytrace=False)
    return pytestconfig.stash[WORLD]


def _runner(config: pytest.Config) -> WorldRunner:
    from cclmatrix.testing.runner import WorldRunner

    if not config.pluginmanager.has_plugin(_RUNNER):
        config.pluginmanager.register(WorldRunner(config), _RUNNER)
    runner = config.pluginmanager.get_plugin(_RUNNER)
    assert isinstance(runner, WorldRunner)
    return runner
