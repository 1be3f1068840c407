"""Signal processes, keep them from outliving a run, and read their state from /proc."""

from __future__ import annotations

import ctypes
import os
import resource
import signal
import sys
import time
from collections import defaultdict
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


def send_signal(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def children() -> list[int]:
    return _children_by_parent()[os.getpid()]


def descendants(pid: int) -> list[int]:
    by_parent = _children_by_parent()
    found = by_parent[pid]
    for each in found:
        found += by_parent[each]
    return found


def is_running(pid: int) -> bool:
    """False also for a process that has ended, and that its parent has yet to reap."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return zombie_exit_code(pid) is None


def zombie_exit_code(pid: int) -> int | None:
    """Until a process is reaped, Linux shows its exit status to others than its parent too."""
    status = _status(pid)
    return os.waitstatus_to_exitcode(int(status[49])) if status[:1] == ["Z"] else None


def is_stopped(pid: int) -> bool:
    return _status(pid)[:1] == ["T"]


def age(pid: int) -> float:
    """Seconds since a process started; 0 where the system does not tell."""
    if sys.platform != "linux" or not (status := _status(pid)):
        return 0.0
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(status[19]) / os.sysconf("SC_CLK_TCK")


def cpu_seconds(pid: int) -> float:
    return sum(map(int, _status(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def resident_bytes() -> int:
    """Of this process; 0 where the system does not tell."""
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * resource.getpagesize()
    except OSError:
        return 0


def oom_kills() -> int | None:
    """How many processes the kernel has killed for lack of memory, in any cgroup."""
    count = _field("/proc/vmstat", "oom_kill")
    return int(count) if count else None


def handles_signal(pid: int, number: int) -> bool:
    return bool(int(_field(f"/proc/{pid}/status", "SigCgt:") or "0", 16) >> (number - 1) & 1)


def _field(path: str, name: str) -> str | None:
    with suppress(OSError):
        for line in Path(path).read_text(errors="replace").splitlines():
            if line.split()[:1] == [name]:
                return line.split()[1]
    return None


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


def _children_by_parent() -> dict[int, list[int]]:
    by_parent = defaultdict(list)
    for folder in Path("/proc").glob("[0-9]*"):
        if status := _status(int(folder.name)):
            by_parent[int(status[1])].append(int(folder.name))
    return by_parent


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
