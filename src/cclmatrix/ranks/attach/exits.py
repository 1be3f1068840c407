"""Report how a process ends, and how it ends its children.

Only a parent learns an exit status, and launchers catch their ranks' exceptions. So a few
functions of the standard library get a thin wrapper, in processes that import torch.distributed.
Each wrapper tells the watcher, and then does what the function always did.
"""

from __future__ import annotations

import atexit
import functools
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any, NoReturn, Protocol

from cclmatrix.ranks.watch import torch_api
from cclmatrix.ranks.watch.failures import exit_status_of
from cclmatrix.ranks.watch.sites import is_torch

__tracebackhide__ = True

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGKILL, signal.SIGINT)


class ExitListener(Protocol):
    def report_exception(self, error: BaseException) -> None: ...
    def report_exit(self, request: SystemExit) -> None: ...
    def before_exit(self, code: int | None, *, is_skip: bool) -> None: ...
    def child_ended(self, pid: int, code: int) -> None: ...
    def before_ending(self, pid: int) -> None: ...


def follow(listener: ExitListener) -> None:
    _OwnExit(listener).install()

    def before_kill(pid: int, number: int) -> None:
        if number in _ENDING_SIGNALS:
            listener.before_ending(abs(pid))

    def waitpid(pid: int, options: int, /) -> tuple[int, int]:
        child, status = real_waitpid(pid, options)
        if child:
            reaped(child, status)
        return child, status

    def reaped(pid: int, status: int) -> None:
        if os.WIFEXITED(status) or os.WIFSIGNALED(status):
            listener.child_ended(pid, os.waitstatus_to_exitcode(status))

    real_waitpid, os.waitpid = os.waitpid, waitpid
    _call_first(os, "kill", before_kill)
    _call_first(os, "killpg", before_kill)
    # Popen.poll keeps its own reference to os.waitpid.
    _call_first(subprocess.Popen, "_handle_exitstatus", lambda p, status: reaped(p.pid, status))


def _call_first(owner: object, name: str, action: Callable[..., None]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:  # noqa: SIM105 (this also runs while Python shuts down, when globals are gone)
            action(*args)
        except Exception:
            pass  # the arguments are wrong, and the function itself will say so
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)


class _OwnExit:
    def __init__(self, listener: ExitListener) -> None:
        self._listener = listener
        self._request: SystemExit | None = None  # the latest, which may have been caught
        self._has_raised = False

    def install(self) -> None:
        def exit_(code: Any = None, /) -> NoReturn:
            request = SystemExit() if code is None else SystemExit(code)
            if threading.current_thread() is threading.main_thread():
                self._on_exit_request(request)
            raise request

        sys.exit = functools.wraps(sys.exit)(exit_)
        _call_first(sys, "excepthook", lambda _, error, __: self._report_error(error))
        _call_first(traceback, "print_exc", self._on_print_exc)
        _call_first(os, "_exit", self._finish)
        atexit.register(self._at_exit)
        os.register_at_fork(after_in_child=lambda: self.__init__(self._listener))  # type: ignore[misc]

    def _on_exit_request(self, request: SystemExit) -> None:
        """`mp.spawn` and torch's test harness turn a rank's exception into `sys.exit`."""
        error, caller = sys.exc_info()[1], sys._getframe(2).f_code.co_filename
        if self._request is None or not _ends_the_process(self._request.__traceback__):
            self._request = request
        status = exit_status_of(request)
        if isinstance(error, Exception) and is_torch(caller) and status and not _is_skip(status):
            self._report_error(error)

    def _on_print_exc(self, *_: object) -> None:
        """This is all that multiprocessing does with the exception of a `Process`."""
        error = sys.exc_info()[1]
        if error and sys._getframe(2).f_code.co_name == "_bootstrap":
            self._report_error(error)

    def _report_error(self, error: BaseException) -> None:
        if not self._has_raised and not hasattr(sys, "ps1"):  # a prompt survives an exception
            self._has_raised = True
            self._listener.report_exception(error)

    def _at_exit(self) -> None:
        uncaught = getattr(sys, "last_value", None)  # the script may have its own excepthook
        if uncaught and _ends_the_process(uncaught.__traceback__):
            self._report_error(uncaught)
        self._finish(1 if self._has_raised else None)

    def _finish(self, code: int | None) -> None:
        request, self._request = self._request, None
        if request and _ends_the_process(request.__traceback__):
            code = exit_status_of(request)
            if code and not _is_skip(code) and isinstance(request.__context__, Exception):
                self._report_error(request.__context__)  # as Hydra and many scripts do
            elif not self._has_raised:
                self._listener.report_exit(request)
        self._listener.before_exit(code, is_skip=_is_skip(code))


def _ends_the_process(outermost: TracebackType | None) -> bool:
    """Whether an exception has come as far as the top of the stack, or of a `Process`."""
    frame = outermost.tb_frame if outermost else None
    return frame is not None and (frame.f_back is None or frame.f_code.co_name == "_bootstrap")


def _is_skip(status: int | None) -> bool:
    """Torch's test harness has a rank exit with one of these to skip a test."""
    skips = torch_api.find(torch_api.TEST_SKIPS) or {}
    return any(skip.exit_code == status for skip in skips.values())
