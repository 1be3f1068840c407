"""The parent of all of a job's commands. It stops what they started when the job ends.

This runs as a process of its own, so that it cleans up even after cclmatrix gets SIGKILL. It reads
requests from a socket, and the job has ended when that socket closes.

On Linux it is a child subreaper (see prctl(2)): a daemon whose parent has exited becomes its
child, not init's. So all that the job started descends from it, whatever session, environment or
title it has taken. Other systems have no subreaper, and only process groups are stopped there.
"""

from __future__ import annotations

import ctypes
import marshal
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

CLEANUP_COMMAND_SECONDS = 120
_GRACE_SECONDS = 2
_PR_SET_CHILD_SUBREAPER = 36
_HEADER_BYTES = 8


def send_request(
    connection: socket.socket, request: Mapping[str, object], descriptors: Sequence[int] = ()
) -> None:
    """Ask the reaper to run `request["command"]`.

    It starts at once when `descriptors` holds a reply pipe, stdin, stdout and stderr. The pipe
    then gets "pid N" and "status N", or "errno N". Without them it runs when the job ends.
    """
    body = marshal.dumps(dict(request))
    socket.send_fds(connection, [len(body).to_bytes(_HEADER_BYTES, "big")], descriptors)
    connection.sendall(body)


class _Reaper:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._running: dict[int, tuple[subprocess.Popen[bytes], int]] = {}  # with its reply pipe
        self._groups: set[int] = set()
        self._cleanup_commands: list[list[bytes]] = []
        self._is_subreaper = False
        if sys.platform == "linux" and os.access("/proc/self/stat", os.R_OK):
            arguments = map(ctypes.c_ulong, (1, 0, 0, 0))
            self._is_subreaper = ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *arguments) == 0

    def serve(self) -> None:
        signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        while True:
            ready, _, _ = select.select([self._connection.fileno(), signals], [], [], 1)
            if signals in ready:
                os.read(signals, 4096)
            self._reap()
            if self._connection.fileno() in ready:
                header, descriptors, _, _ = socket.recv_fds(self._connection, _HEADER_BYTES, 4)
                if not header:
                    return
                size, body = int.from_bytes(header, "big"), b""
                while more := size > len(body) and self._connection.recv(size - len(body)):
                    body += more
                if descriptors:
                    self._start(descriptors, **marshal.loads(body))
                else:
                    self._cleanup_commands.append(marshal.loads(body)["command"])

    def clean_up(self) -> None:
        for command in self._cleanup_commands:
            with suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(command, timeout=CLEANUP_COMMAND_SECONDS)
        for number in (signal.SIGTERM, signal.SIGKILL):
            deadline = time.monotonic() + _GRACE_SECONDS
            signalled: set[int] = set()
            while (survivors := self._survivors()) and time.monotonic() < deadline:
                for pid in survivors - signalled:
                    with suppress(OSError):
                        os.kill(pid, number)
                signalled |= survivors
                time.sleep(0.02)
        with suppress(OSError):
            self._connection.sendall(" ".join(str(abs(pid)) for pid in sorted(survivors)).encode())

    def _start(
        self,
        descriptors: list[int],
        command: list[bytes],
        cwd: bytes,
        env: dict[bytes, bytes],
        group: int | None,
    ) -> None:
        """`group` is a process group to join, to share its terminal. None is a new session."""
        reply, stdin, stdout, stderr = descriptors
        try:
            process = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=group is None,
                preexec_fn=None if group is None else lambda: os.setpgid(0, group),
            )
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            _reply(reply, f"errno {getattr(error, 'errno', None) or 22}", last=True)
        else:
            self._running[process.pid] = process, reply
            self._groups.add(process.pid)
            _reply(reply, f"pid {process.pid}", last=False)
        for descriptor in (stdin, stdout, stderr):
            os.close(descriptor)

    def _reap(self) -> bool:
        """Collect the children that have exited, and return whether any is left."""
        # PIDs are reused, so a group that has ended must not be signalled later.
        self._groups = set(filter(_group_exists, self._groups))
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            if pid in self._running:
                process, reply = self._running.pop(pid)
                process.returncode = os.waitstatus_to_exitcode(status)
                _reply(reply, f"status {process.returncode}", last=True)

    def _survivors(self) -> set[int]:
        """As arguments for `os.kill`, for which a negative number is a process group."""
        has_children = self._reap()
        if self._is_subreaper:
            return _descendants() if has_children else set()
        return {-group for group in self._groups} | set(self._running)


def _descendants() -> set[int]:
    children = defaultdict(list)
    for name in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
            children[int(stat.read().rpartition(b")")[2].split()[1])].append(int(name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return set(found)


def _group_exists(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True


def _reply(pipe: int, line: str, *, last: bool) -> None:
    with suppress(OSError):  # cclmatrix has been killed
        os.write(pipe, f"{line}\n".encode())
    if last:
        os.close(pipe)


def _main(descriptor: int) -> None:
    # Handlers and not SIG_IGN, which the commands would inherit.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    os.setpgid(0, 0)  # survive a SIGKILL that is sent to cclmatrix's whole group
    reaper = _Reaper(socket.socket(fileno=descriptor))
    try:
        reaper.serve()
    finally:
        reaper.clean_up()


if __name__ == "__main__":
    _main(int(sys.argv[1]))
