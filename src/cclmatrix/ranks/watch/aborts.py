"""Let a rank report its last calls before an uncaught C++ exception aborts it.

Gloo aborts a rank that receives a larger message than it expects. That rank is usually innocent,
and its Flight Recorder, which would show it, dies with it.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable

_Handler = ctypes.CFUNCTYPE(None)
_SET_TERMINATE = "_ZSt13set_terminatePFvvE"  # std::set_terminate
_handlers: list[object] = []  # C++ may hold on to one that we have removed


class BeforeAbort:
    def __init__(self, action: Callable[[], None]) -> None:
        """Does nothing where torch does not use GNU's C++ library, as on macOS."""
        self._previous: int | None = None
        try:
            self._set_terminate = ctypes.CDLL("libstdc++.so.6", os.RTLD_NOLOAD)[_SET_TERMINATE]
        except (OSError, AttributeError):
            return
        self._set_terminate.argtypes, self._set_terminate.restype = (
            [ctypes.c_void_p],
            ctypes.c_void_p,
        )

        def handler() -> None:
            try:
                if os.getpid() == pid:
                    action()
            finally:
                _Handler(previous)()  # prints the exception, and aborts

        pid, callback = os.getpid(), _Handler(handler)
        _handlers.append(callback)
        previous = self._previous = self._set_terminate(callback)

    def remove(self) -> None:
        """A handler must not enter a Python that is shutting down."""
        if self._previous:
            self._set_terminate(self._previous)
        self._previous = None
