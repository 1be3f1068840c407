"""Report the tests that fail or are skipped, where every rank runs pytest or unittest.

A test runner catches the error and goes on to the next test. Its peers then see only a mismatch,
and the runner is ended before it has printed the cause.
"""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from cclmatrix.ranks.watch.blind_spots import BLIND_SPOTS
from cclmatrix.ranks.watch.failures import RankError, is_peer_error
from cclmatrix.ranks.watch.recorder import RECORDER

_TASK = "see which tests fail"


def follow_pytest(reports: Any) -> None:
    original = reports.TestReport.from_item_and_call.__func__

    def from_item_and_call(cls: type, item: Any, call: Any) -> Any:
        report = original(cls, item, call)
        if RECORDER.active and RECORDER.is_script:
            with BLIND_SPOTS.guard(_TASK):
                if call.excinfo:
                    is_expected = report.skipped or bool(item.get_closest_marker("xfail"))
                    _report(item.nodeid, call.excinfo.value, is_failure=not is_expected)
                if call.when != "call":
                    RECORDER.label(item.nodeid if call.when == "setup" else None)
        return report

    reports.TestReport.from_item_and_call = classmethod(from_item_and_call)


def follow_unittest(result: ModuleType) -> None:
    def before(name: str, action: Any) -> None:
        original = getattr(result.TestResult, name)

        @functools.wraps(original)
        def method(self: object, test: Any, *args: Any, **kwargs: Any) -> Any:
            if RECORDER.active and RECORDER.is_script:
                with BLIND_SPOTS.guard(_TASK):
                    action(test.id(), *args, *kwargs.values())
            return original(self, test, *args, **kwargs)

        setattr(result.TestResult, name, method)

    before("startTest", RECORDER.label)
    before("stopTest", lambda _: RECORDER.label(None))
    for name in ("addError", "addFailure"):
        before(name, lambda test, info: _report(test, info[1], is_failure=True))


def _report(test: str, error: BaseException, *, is_failure: bool) -> None:
    if is_peer_error(error):
        RECORDER.note_peer_error()
    else:
        message = {"test": test, "error": RankError.of(error), "is_failure": is_failure}
        RECORDER.outbox.send({"type": "test-error", **message})
