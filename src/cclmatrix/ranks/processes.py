"""What the operating system offers so that no process outlives a run."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

ON_LINUX = sys.platform == "linux"
# Scripts use SIGUSR1 and SIGUSR2 for pre-emption.
STACK_SIGNAL = signal.SIGRTMIN + 7 if ON_LINUX else signal.SIGUSR2

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent ends, daemons included."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def kill_group(leader: int, number: int = signal.SIGKILL) -> None:
    for send in (os.killpg, os.kill):  # a new child leads no group yet
        with suppress(ProcessLookupError, PermissionError):
            send(leader, number)
            return


def children() -> list[int]:
    own = os.getpid()
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == own:
                found.append(int(stat.parent.name))
    return found


def waits_on_a_lock(pid: int) -> bool | None:
    """Whether a main thread is blocked as `Work.wait` blocks, and not in a sleep or a read.

    None where the kernel does not tell.
    """
    try:
        kernel_function = Path(f"/proc/{pid}/wchan").read_text()
    except OSError:
        return None
    return None if kernel_function == "0" else "futex" in kernel_function


def flush_c_streams() -> None:
    ctypes.CDLL(None).fflush(None)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _prctl(option: int, value: int) -> None:
    if ON_LINUX:
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)
