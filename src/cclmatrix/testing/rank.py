"""One rank's pytest session: the user's own options and plugins, and a single test."""

from __future__ import annotations

import io
import os
import pdb  # noqa: F401  (pytest would import it in each rank)
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from cclmatrix.ranks.inside.world import World
from cclmatrix.ranks.watch.failures import is_peer_error
from cclmatrix.testing.collection import OneTestCollector
from cclmatrix.testing.invocation import NO_AUTOLOAD, PytestInvocation
from cclmatrix.testing.marker import WORLD
from cclmatrix.testing.rank_coverage import start_coverage
from cclmatrix.testing.reports import names_in_file

# The fork server imports this module, so the plugins are loaded once for all ranks and tests.
_INVOCATION = PytestInvocation.from_environment()
_CONFIG = _INVOCATION.load_plugins()
_PRELOAD_WARNINGS = _INVOCATION.import_preload()

# A rank that leaves the test early may have peers that wait for it, or a teardown that waits for
# them. It has sent its report by then, so after this many seconds it exits. After a failure that
# ends the world. After a skip the others go on, since one of them may yet fail.
_TEARDOWN_GRACE = 5.0
_PEER_GRACE = 2.0

# What belongs to the pytest process alone: its files, its cache, its workers and its terminal.
_OPTIONS_IN_A_RANK = {
    "xmlpath": None,
    "log_file": os.devnull,
    "report_log": None,
    "pastebin": None,
    "cacheclear": False,
    "lf": False,
    "failedfirst": False,
    "newfirst": False,
    "stepwise": False,
    "stepwise_skip": False,
    "stepwise_reset": False,
    "numprocesses": 0,
    "usepdb": False,
    "trace": False,
}


def main(
    world: World,
    *,
    search_path: Sequence[str],
    file: str,
    names: Sequence[str],
    definition: Sequence[str],
    coverage: dict[str, Any] | None,
    tmp_path: str,
    scratch: str,
) -> None:
    os.chdir(_INVOCATION.folder)
    sys.path[:] = search_path
    if _PRELOAD_WARNINGS and world.rank == 0:
        world.send({"preload": _PRELOAD_WARNINGS})
    world.give_way_to_own_group()
    session = _OneTest(world, list(names), Path(tmp_path), start_coverage(coverage))
    plugins = _CONFIG.pluginmanager
    plugins.register(session)
    if definition:
        plugins.register(OneTestCollector(definition, names[-1]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(NO_AUTOLOAD, "1")  # they are loaded; looking for them again is slow
        _CONFIG.hook.pytest_cmdline_parse(pluginmanager=plugins, args=list(_INVOCATION.arguments))
    _CONFIG.stash[WORLD] = world
    _CONFIG.args = [file]
    vars(_CONFIG.option).update(_OPTIONS_IN_A_RANK, basetemp=f"{scratch}/rank-{world.rank}")
    plugins.set_blocked("faulthandler")  # the launcher has pointed it at the diagnosis's file
    status = _CONFIG.hook.pytest_cmdline_main(config=_CONFIG)
    if session.peer_error:
        # The diagnosis then looks for the rank that caused it. That one's error is the one to read.
        sys.excepthook = lambda *_: None
        raise session.peer_error
    if not session.has_finished:
        raise RuntimeError(
            f"pytest ended with {status!r} before this rank had run {'::'.join(names)}."
            + ("" if session.item else " Test ids must be the same in every process.")
        )
    if session.left_early:
        _exit_after(_PEER_GRACE, status=int(session.has_failed))


def _exit_after(seconds: float, status: int) -> threading.Timer:
    timer = threading.Timer(seconds, os._exit, [status])
    timer.daemon = True
    timer.start()
    return timer


class _OneTest:
    def __init__(
        self, world: World, names: list[str], tmp_path: Path, save_coverage: Callable[[], None]
    ) -> None:
        self.peer_error: BaseException | None = None
        self.item: pytest.Item | None = None
        self.has_finished = False
        self.left_early = False
        self.has_failed = False
        self._save_coverage = save_coverage
        self._world = world
        self._names = names
        self._tmp_path = tmp_path

    @pytest.fixture
    def tmp_path(self) -> Path:
        """A temporary folder that all ranks of this test share."""
        return self._tmp_path

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        for writes_the_cache in ("lfplugin", "nfplugin"):
            config.pluginmanager.set_blocked(writes_the_cache)
        if config.pluginmanager.has_plugin("terminalreporter"):
            config.get_terminal_writer()._file = io.StringIO()  # stdout is the test's alone

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        # Taken before plugins shuffle, shard or deselect: the pytest process has chosen already.
        if names_in_file(item) == self._names:
            self.item = item

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed and (report.failed or not self.item):
            as_setup = pytest.TestReport(
                report.nodeid,
                report.location or ("", 0, ""),
                {},
                report.outcome,
                report.longrepr,
                "setup",
            )
            self._send(as_setup, raised=True)
            self.has_finished = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if self.item:
            self.item.ihook.pytest_runtest_protocol(item=self.item, nextitem=None)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool:
        runtestprotocol(item, log=False)  # reporting and rerunning are the pytest process's
        self.has_finished = True
        return True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if call.excinfo or call.when == "teardown":  # this rank may be killed before it exits
            self._save_coverage()
        if call.excinfo and is_peer_error(call.excinfo.value):
            self.peer_error = self.peer_error or call.excinfo.value
        elif not self.peer_error:  # what follows a peer's loss is not this rank's fault
            self._send(report, raised=call.excinfo is not None)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, Any, None]:
        timer = _exit_after(_TEARDOWN_GRACE, status=1) if self.has_failed else None
        yield
        if timer:
            timer.cancel()

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":  # the pytest process has seen the others itself
            builtin = next(
                k for k in warning_message.category.__mro__ if k.__module__ == "builtins"
            )
            place = [warning_message.filename, warning_message.lineno]
            self._world.send({"warning": [str(warning_message.message), builtin.__name__, *place]})

    def _send(self, report: pytest.TestReport, *, raised: bool) -> None:
        if report.when != "teardown" or raised:
            self.left_early = raised or (self.left_early and report.when != "call")
        self.has_failed |= raised and report.failed
        fields = _CONFIG.hook.pytest_report_to_serializable(config=_CONFIG, report=report)
        self._world.send({"report": _plain(fields), "raised": raised})


def _plain(value: Any) -> Any:
    """What JSON can carry. Plugins and `record_property` put any object on a report."""
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value if isinstance(value, str | int | float | None) else str(value)
