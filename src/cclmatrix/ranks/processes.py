"""What the operating system offers so that no process outlives a run."""

from __future__ import annotations

import ctypes
import os
import resource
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
    pids = (int(folder.name) for folder in Path("/proc").glob("[0-9]*"))
    return [pid for pid in pids if _status(pid)[1:2] == [str(os.getpid())]]


def cpu_seconds(pid: int) -> float:
    return sum(map(int, _status(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def waits_on_a_lock(pid: int) -> bool | None:
    """Whether a main thread is blocked as `Work.wait` blocks, and not running or in a sleep.

    None where the kernel does not tell.
    """
    try:
        kernel_function = Path(f"/proc/{pid}/wchan").read_text()
    except OSError:
        return None
    if kernel_function == "0":
        return None if _status(pid)[:1] == ["S"] else False
    return "futex" in kernel_function


def allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))


def _status(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the state on; none once the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return []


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
