"""The part of the watch that runs in a process which someone else started.

The process keeps one connection to the watcher for as long as it lives, and opens another for
each world that it joins. Whatever goes wrong here, the user's program goes on.
"""

from __future__ import annotations

import _thread
import functools
import json
import os
import socket
import sys
import threading
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cclmatrix.ranks.attach import exits
from cclmatrix.ranks.attach.init_call import InitCall, finds_its_own_rank, read_init_call
from cclmatrix.ranks.inside.probe import software_of
from cclmatrix.ranks.link import Message, Outbox, encode
from cclmatrix.ranks.watch import hooks, rank_watch, torch_api
from cclmatrix.ranks.watch.journal import Journal
from cclmatrix.ranks.watch.recorder import RECORDER
from cclmatrix.ranks.watch.threads import stack_file
from cclmatrix.startup import WATCH_VARIABLE

SOCKET_NAME = "socket"
SETTINGS_NAME = "settings.json"
_LAUNCHER_VARIABLES = (
    *("WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE", "MASTER_ADDR"),
    "PYTEST_CURRENT_TEST",
)
_VERDICT_SECONDS = 20  # the longest that we keep a launcher from ending its ranks


@functools.cache  # once in a process and its forks
def attach() -> None:
    """`startup/sitecustomize.py` calls this just before torch.distributed is imported."""
    agent = _Agent()
    RECORDER.before_init = agent.join
    hooks.install()
    exits.follow(agent)
    os.register_at_fork(after_in_child=agent.forget_parent)
    agent.connect()


class _SocketOutbox(Outbox):
    """Drops messages once the watcher has gone."""

    def __init__(self, folder: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(None)  # whatever default the script has set
        self._lock = threading.RLock()
        try:
            self.socket.connect(str(folder / SOCKET_NAME))
        except OSError:
            self.socket.close()
            raise

    def send(self, message: Message) -> None:
        with self._lock, suppress(OSError):
            self.socket.sendall(encode(message), getattr(socket, "MSG_NOSIGNAL", 0))

    def wait_until_closed(self) -> None:
        with suppress(OSError):
            self.socket.recv(1)

    def close(self) -> None:
        self._lock = threading.RLock()  # in a fork, the thread that held it is gone
        if (descriptor := self.socket.detach()) >= 0:
            os.close(descriptor)


class _Agent:
    def __init__(self) -> None:
        self._process: _SocketOutbox | None = None
        self._world: _SocketOutbox | None = None
        self._watch: rank_watch.RankWatch | None = None
        self._call: InitCall | None = None

    @property
    def _folder(self) -> Path:
        return Path(os.environ.get(WATCH_VARIABLE) or self._first_folder)

    @functools.cached_property
    def _first_folder(self) -> str:
        """Tests clear the environment, or patch it."""
        return os.environ.get(WATCH_VARIABLE, "")

    @property
    def _is_our_own_rank(self) -> bool:
        """Whether `launch`, `smoke` or the plugin started this process, and watches it already."""
        return RECORDER.started_in == os.getpid() and self._call is None

    def connect(self) -> _SocketOutbox | None:
        """None where no watcher can be reached: on another machine, or after it has ended."""
        if self._process is None and self._first_folder:
            with suppress(OSError):
                outbox = _SocketOutbox(self._folder)
                if not self._is_our_own_rank:
                    rank_watch.dump_stacks_on_signal(stack_file(self._folder, os.getpid()))
                pid, parent, rank = os.getpid(), os.getppid(), os.environ.get("RANK")
                outbox.send({"type": "process", "pid": pid, "parent": parent, "rank": rank})
                self._process = outbox
        return self._process

    def forget_parent(self) -> None:
        """A fork is no rank until it joins a world, and must not keep the parent's sockets open."""
        for outbox in filter(None, (self._process, self._world)):
            outbox.close()
        self._process = self._world = self._watch = self._call = None
        RECORDER.lock._at_fork_reinit()  # type: ignore[attr-defined]  # its holder is gone

    def join(self, given: Mapping[str, Any]) -> None:
        """Called at the start of each `init_process_group`."""
        if given.get("backend") == "fake" or RECORDER.c10d.is_initialized():
            self._leave_unless_initialized()
            return
        if self._is_our_own_rank:
            with suppress(OSError):
                notice = _SocketOutbox(self._folder)
                notice.send({"type": "watched-elsewhere"})
                notice.close()
            return
        if not (process := self.connect()):
            return
        if given.get("backend") == "threaded":
            process.send({"type": "threads"})
            self._leave_unless_initialized()
            return
        try:
            call = read_init_call(given, os.environ)
        except (LookupError, ValueError):
            if finds_its_own_rank(given):  # otherwise torch refuses the call too
                process.send({"type": "unwatched", "cause": "its ranks are not known in advance"})
            self._leave_unless_initialized()
            return
        if call == self._call and RECORDER.active and not RECORDER.has_joined:
            return  # another attempt after an error; the peers are still in the same rendezvous
        self._leave_unless_initialized()
        with suppress(OSError):  # the watcher has ended
            self._enter(call)

    def report_exception(self, error: BaseException) -> None:
        if self._watch and self._world:
            self._watch.report_exception(error)
        elif self._process:  # a world may turn out to be missing this process
            rank_watch.report_exception(self._process, error)

    def report_exit(self, request: SystemExit) -> None:
        if self._watch and self._world:
            self._watch.report_exit(request)
        elif self._process:
            rank_watch.report_exit(self._process, request)

    def before_exit(self, code: int | None, *, is_skip: bool) -> None:
        if self._watch:
            self._watch.finish(failed=bool(code) and not is_skip)
            self._watch.stop()
        if self._process:
            self._process.send({"type": "exiting", "code": code, "is_skip": is_skip})

    def child_ended(self, pid: int, code: int) -> None:
        if stack_file(self._folder, pid).exists() and (process := self.connect()):
            process.send({"type": "reaped", "pid": pid, "code": code})

    def before_ending(self, pid: int) -> None:
        """A launcher is about to end a rank. Let the watcher look at its world first."""
        if pid == os.getpid() or not stack_file(self._folder, pid).exists():
            return
        with suppress(OSError):
            request = _SocketOutbox(self._folder)
            request.send({"type": "ending", "pid": pid, "sender": os.getpid()})
            request.socket.settimeout(_VERDICT_SECONDS)
            request.wait_until_closed()
            request.close()

    def _enter(self, call: InitCall) -> None:
        folder, torch = self._folder, sys.modules["torch"]
        timeout = json.loads((folder / SETTINGS_NAME).read_bytes())["timeout"]
        software = software_of(torch)
        os.environ.update(torch_api.recorder_variables(software.torch_release, os.environ))
        path = folder / f"journal-{uuid.uuid4().hex}"
        journal, outbox = Journal(path), _SocketOutbox(folder)
        outbox.send(
            {
                "type": "join",
                "pid": os.getpid(),
                "call": asdict(call),
                "journal": str(path),
                "software": asdict(software),
                "env": {
                    name: os.environ[name] for name in _LAUNCHER_VARIABLES if name in os.environ
                },
            }
        )
        self._world, self._call = outbox, call
        self._watch = rank_watch.RankWatch(
            outbox, journal, stack_file(folder, os.getpid()), timeout
        )
        self._watch.start(call.rank, call.size, None)
        _thread.start_new_thread(self._stop_with_watcher, (outbox, self._watch))

    def _leave_unless_initialized(self) -> None:
        if self._world and self._watch and not RECORDER.c10d.is_initialized():
            self._watch.stop()
            RECORDER.active = False
            world, self._world = self._world, None
            world.send({"type": "moved-on"})

    def _stop_with_watcher(self, outbox: _SocketOutbox, watch: rank_watch.RankWatch) -> None:
        """Once nobody reads the journal, writing to it would block."""
        outbox.wait_until_closed()
        with RECORDER.lock:
            if self._world is outbox:
                watch.stop()
                RECORDER.active, self._world = False, None
        with suppress(OSError):
            outbox.close()
