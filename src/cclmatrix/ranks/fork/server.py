"""The fork server: import torch once, touch no device, and fork a child on each request.

It runs no tensor operation and starts no thread, since neither survives a fork. When its
supervisor goes away, however that happens, it ends every descendant.
"""

from __future__ import annotations

import gc
import importlib
import os
import shutil
import signal
import sys
import weakref
from contextlib import suppress
from typing import NoReturn

from cclmatrix.ranks import processes
from cclmatrix.ranks.fork import child
from cclmatrix.ranks.link import Link, Message, wait_for_any
from cclmatrix.ranks.watch import hooks

_ORPHAN_CHECK_SECONDS = 0.25
_HANDLED = (signal.SIGCHLD, signal.SIGTERM, signal.SIGALRM)


def main() -> NoReturn:
    descriptor, supervisor, folder, *preload = sys.argv[1:]
    _Server(Link(int(descriptor)), int(supervisor), folder).serve(preload)


def _keep_operators_at_exit() -> None:
    """Unregistering torch's own operators would be most of what a short-lived rank costs."""
    for finalizer, call in list(weakref.finalize._registry.items()):  # type: ignore[attr-defined]
        if getattr(call.func, "__module__", None) == "torch.library":
            finalizer.atexit = False


class _Server:
    def __init__(self, link: Link, supervisor: int, folder: str) -> None:
        self._link = link
        self._supervisor = supervisor
        self._folder = folder
        self._names: dict[int, str] = {}  # of the children that are alive, by process id
        self._wakeup, self._wakeup_writer = map(Link, os.pipe())

    def serve(self, preload: list[str]) -> NoReturn:
        processes.adopt_orphans()
        signal.signal(signal.SIGTERM, lambda *_: self._shut_down())
        if processes.ON_LINUX:
            self._import(preload)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wakeup_writer.fileno(), warn_on_full_buffer=False)
        while not self._link.ended:
            self._leave_if_orphaned()
            wait_for_any([self._link, self._wakeup], _ORPHAN_CHECK_SECONDS)
            self._wakeup.receive()
            self._reap()
            for request in self._link.receive():
                self._answer(request)
        self._shut_down()

    def _import(self, preload: list[str]) -> None:
        signal.signal(signal.SIGALRM, lambda *_: self._leave_if_orphaned())
        signal.setitimer(signal.ITIMER_REAL, _ORPHAN_CHECK_SECONDS, _ORPHAN_CHECK_SECONDS)
        # Collecting slows the import, and in a child it would copy every page that it visits.
        gc.disable()
        hooks.install()
        for name in (
            "torch",
            "cclmatrix.ranks.inside.rank",
            "cclmatrix.ranks.inside.world",
            *preload,
        ):
            with suppress(Exception):  # the child that needs it tries again, and reports why not
                importlib.import_module(name)
        _keep_operators_at_exit()
        gc.freeze()
        gc.enable()
        signal.setitimer(signal.ITIMER_REAL, 0)

    def _answer(self, request: Message) -> None:
        if request["type"] == "start":
            self._start(child.Task(**request["task"]))
        elif request["type"] == "signal":
            send = processes.kill_group if request["to_group"] else os.kill
            for pid, name in self._names.items():
                if name in request["names"]:
                    send(pid, request["number"])
        else:
            self._end_descendants()
            self._link.send({"type": "cleared"})

    def _start(self, task: child.Task) -> None:
        pid = os.fork()
        if pid == 0:
            signal.set_wakeup_fd(-1)
            for number in _HANDLED:
                signal.signal(number, signal.SIG_DFL)
            for link in (self._link, self._wakeup, self._wakeup_writer):
                link.close()
            child.become(task)
        self._names[pid] = task.name
        self._link.send({"type": "started", "name": task.name, "pid": pid})

    def _reap(self) -> bool:
        """Report children that ended, stopped or went on. False when none is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid not in self._names:
                continue
            if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                stopped = os.WIFSTOPPED(status)
                self._link.send({"type": "stopped", "name": self._names[pid], "stopped": stopped})
            else:
                code = os.waitstatus_to_exitcode(status)
                self._link.send({"type": "exit", "name": self._names.pop(pid), "code": code})

    def _end_descendants(self) -> None:
        while self._reap():
            # Those without a name are orphans that we adopted; finding them takes a scan.
            for pid in self._names or processes.children():
                processes.kill_group(pid)
            wait_for_any([self._wakeup], 0.02)
            self._wakeup.receive()

    def _leave_if_orphaned(self) -> None:
        if os.getppid() != self._supervisor:
            self._shut_down()

    def _shut_down(self) -> NoReturn:
        self._end_descendants()
        shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(0)
