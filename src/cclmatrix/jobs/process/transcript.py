"""Copy all that is printed during a job to its log, with secrets masked in both."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import TextIO

from cclmatrix.jobs.state.secrets import Secrets


@contextmanager
def transcript(path: Path, secrets: Secrets) -> Iterator[None]:
    with (
        path.open("a", encoding="utf-8", errors="replace") as log,
        redirect_stdout(_Tee(sys.stdout, log, secrets)),
        redirect_stderr(_Tee(sys.stderr, log, secrets)),
    ):
        yield


class _Tee(io.StringIO):
    def __init__(self, terminal: TextIO, log: TextIO, secrets: Secrets) -> None:
        super().__init__()
        if isinstance(terminal, io.TextIOWrapper):
            terminal.reconfigure(errors="replace")
        self._terminal: TextIO | None = terminal
        self._log = log
        self._secrets = secrets

    def write(self, text: str) -> int:
        masked = self._secrets.mask(text)
        self._log.write(masked)
        self._log.flush()
        if self._terminal:
            try:
                self._terminal.write(masked)
                self._terminal.flush()
            except OSError:
                self._terminal = None  # a closed pipe ends the job, but not its cleanup
                raise
        return len(text)
