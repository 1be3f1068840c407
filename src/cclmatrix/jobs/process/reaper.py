"""End all that a job started, however the job's own process ends, SIGKILL included.

This runs as a process of its own. Each line of its input replaces its orders, and it carries out
the last ones when the input closes.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

COMMAND_SECONDS = 120
_GRACE_SECONDS = 2


def group_exists(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True


def _survivors(groups: Sequence[int], mark: str) -> list[int]:
    """Arguments for `os.kill`. The mark in its environment finds a daemon that left its group."""
    if not Path("/proc/self/stat").exists():
        return [-group for group in groups if group_exists(group)]
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            state, _, _, session, *_ = (process / "stat").read_bytes().rpartition(b")")[2].split()
            if state != b"Z" and (
                int(session) in groups or f"{mark}=".encode() in (process / "environ").read_bytes()
            ):
                found.append(int(process.name))
    return found


def _end_processes(groups: Sequence[int], mark: str) -> None:
    for ending in (signal.SIGTERM, signal.SIGKILL):
        patience = time.monotonic() + _GRACE_SECONDS
        told: set[int] = set()
        while (survivors := _survivors(groups, mark)) and time.monotonic() < patience:
            for process in set(survivors) - told:
                with suppress(OSError):
                    os.kill(process, ending)
            told.update(survivors)
            time.sleep(0.02)


def _main(mark: str) -> None:
    for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ignored, lambda *_: None)
    groups: list[int] = []
    commands: list[list[str]] = []
    for line in sys.stdin:
        groups, commands = json.loads(line)
    for command in commands:
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(command, stdin=subprocess.DEVNULL, timeout=COMMAND_SECONDS)
    _end_processes(groups, mark)


if __name__ == "__main__":
    _main(sys.argv[1])
