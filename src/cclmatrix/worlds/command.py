"""Run the user's command as our child, so that it behaves as if we were not there."""

from __future__ import annotations

import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from cclmatrix.errors import BadInput
from cclmatrix.ranks import processes

_SAME_SIGNAL_SECONDS = 0.05
_KILL_SECONDS = 5.0  # between SIGTERM and SIGKILL


class UserCommand:
    """It keeps our terminal, our open files and our process group."""

    def __init__(self, words: Sequence[str], env: Mapping[str, str]) -> None:
        try:
            self._process = subprocess.Popen(words, env=env, close_fds=False)
        except OSError as error:
            raise BadInput(f"cannot run {words[0]}: {error.strerror}") from None
        self.pid = self._process.pid
        self._canary = _start_canary()

    def wait(self, seconds: float) -> int | None:
        """Its exit code, which is negative after a signal. None while it runs."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode

    def pass_on(self, number: int) -> None:
        """Ctrl-C, `timeout` and Slurm signal a whole group, and the command must not get it twice.

        An idle process in the same group shows whether the signal went to us alone.
        """
        try:
            self._canary.wait(_SAME_SIGNAL_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.send_signal(number)
        else:
            self._stop_canary()
            self._canary = _start_canary()

    def end(self) -> None:
        """End it and all that it started."""
        family = [self._process.pid, *processes.descendants(self._process.pid)]
        for number in (signal.SIGTERM, signal.SIGKILL):
            for pid in family:
                processes.send_signal(pid, number)
            until = time.monotonic() + _KILL_SECONDS
            while family and time.monotonic() < until:
                time.sleep(0.02)
                family = list(filter(processes.is_running, family))

    def close(self) -> None:
        self._stop_canary()

    def _stop_canary(self) -> None:
        self._canary.communicate()


def _start_canary() -> subprocess.Popen[bytes]:
    # The shell keeps SIGQUIT from leaving a core file.
    return subprocess.Popen(
        ["/bin/sh", "-c", "ulimit -c 0; read line"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
    )
