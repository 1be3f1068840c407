"""Keep the watch's own errors away from the script, and report which checks they disable."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from cclmatrix.ranks.link import Message, Outbox


class BlindSpots:
    """The first problem of each part of the watch. Some arise before a supervisor is connected."""

    def __init__(self) -> None:
        self.found: dict[str, str] = {}  # by what the watch cannot do
        self._outbox: Outbox | None = None

    def send_to(self, outbox: Outbox) -> None:
        self._outbox = outbox
        for task in list(self.found):
            outbox.send(self._message(task))

    def add(self, task: str, cause: str | BaseException) -> None:
        """`task` completes the sentence "The watch cannot ..."."""
        if task in self.found:
            return
        if isinstance(cause, BaseException):
            first_line = next(iter(str(cause).splitlines()), "")
            cause = f"{type(cause).__name__}: {first_line}"
        self.found[task] = cause
        if self._outbox:
            self._outbox.send(self._message(task))

    @contextmanager
    def guard(self, task: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.add(task, error)

    def _message(self, task: str) -> Message:
        version = getattr(sys.modules.get("torch"), "__version__", "of this version")
        text = f"The watch cannot {task} on torch {version}: {self.found[task].rstrip('.')}."
        return {"type": "blind", "part": task, "text": text}


BLIND_SPOTS = BlindSpots()
