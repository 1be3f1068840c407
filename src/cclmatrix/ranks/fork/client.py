"""The supervisor's handle on a fork server and its children."""

from __future__ import annotations

import fcntl
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cclmatrix.errors import CannotRunHere
from cclmatrix.ranks import processes
from cclmatrix.ranks.fork.child import Task, python_command
from cclmatrix.ranks.link import Link, Message, wait_for_any

_PIPE_BYTES = 256 * 1024
ANSWER_SECONDS = 600  # a first import of torch from a network file system takes minutes
_CLEAR_SECONDS = 10


class NoAnswer(CannotRunHere):
    """A child took too long."""


@dataclass(kw_only=True)
class Child:
    name: str
    link: Link
    pid: int | None = None
    exit_code: int | None = None  # negative for a signal
    changes: list[Message] = field(default_factory=list)  # not yet taken by the supervisor


class ForkServer:
    def __init__(self, python: str, env: Mapping[str, str], preload: Iterable[str]) -> None:
        self.python = python
        self.folder = Path(tempfile.mkdtemp(prefix="cclmatrix-"))
        self._log = self.folder / "server.log"
        self._children: dict[str, Child] = {}
        self._numbers = itertools.count()
        self._clearing = False
        ours, theirs = socket.socketpair()
        arguments = (str(theirs.fileno()), str(os.getpid()), str(self.folder), *preload)
        with ours, theirs, self._log.open("wb") as log:
            try:
                # In a session of its own it survives a signal to our group, and cleans up.
                self._process = subprocess.Popen(
                    python_command(python, "cclmatrix.ranks.fork.server", *arguments),
                    env=env,
                    stdout=log,
                    stderr=log,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            except OSError as error:
                shutil.rmtree(self.folder)
                raise CannotRunHere(f"cannot run {python}: {error.strerror}") from None
            self.link = Link(ours.detach())

    def start(
        self,
        target: str,
        arguments: dict[str, Any],
        *,
        env: Mapping[str, str],
        stdout: Path,
        stderr: Path,
        spawn: bool = False,
    ) -> Child:
        name = f"child-{next(self._numbers)}"
        pipe = self.folder / name
        os.mkfifo(pipe)
        link = Link(os.open(pipe, os.O_RDWR))  # so that neither end waits for the other to open
        if processes.ON_LINUX:
            with suppress(OSError):  # over the user's quota, the default size is enough
                fcntl.fcntl(link, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        for log in (stdout, stderr):
            log.write_bytes(b"")
        task = Task(
            name=name,
            target=target,
            arguments=arguments,
            env=dict(env),
            cwd=str(Path.cwd()),
            pipe=str(pipe),
            stdout=str(stdout),
            stderr=str(stderr),
            spawn=spawn or not processes.ON_LINUX,
        )
        self._children[name] = Child(name=name, link=link)
        self.link.send({"type": "start", "task": vars(task)})
        return self._children[name]

    def ask(
        self,
        what: str,
        target: str,
        arguments: dict[str, Any],
        *,
        env: Mapping[str, str],
        seconds: float = ANSWER_SECONDS,
    ) -> Message:
        """The first message of a new child, which lives on until the next `clear`."""
        helper = self.start(target, arguments, env=env, stdout=self._log, stderr=self._log)
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            self.poll()
            for answer in helper.link.receive():
                return answer
            if helper.exit_code is not None:
                log = self._log.read_text(errors="replace") if self._log.exists() else ""
                cause = "\n".join(log.splitlines()[-10:]) or f"exit status {helper.exit_code}"
                raise CannotRunHere(f"cannot {what} with {self.python}:\n{cause}")
            wait_for_any([self.link, helper.link], 0.1)
        raise NoAnswer(f"cannot {what}: no answer within {seconds:g} s")

    def signal(self, children: Iterable[Child], number: int, *, to_group: bool = False) -> None:
        """The children of another server are ignored."""
        names = [child.name for child in children if self._children.get(child.name) is child]
        self.link.send({"type": "signal", "names": names, "number": number, "to_group": to_group})

    def poll(self) -> None:
        """Bring every `Child` up to date."""
        messages = self.link.receive()
        if self.link.ended:  # the kernel kills the children of a server that dies
            messages += [
                {"type": "exit", "name": name, "code": -signal.SIGKILL} for name in self._children
            ]
        for message in messages:
            if message["type"] == "cleared":
                self._clearing = False
                continue
            child = self._children.get(message.pop("name"))
            if child is None or child.exit_code is not None:
                continue
            if message["type"] == "started":
                child.pid = message["pid"]
            else:
                child.exit_code = message.get("code")
                child.changes.append(message)

    def clear(self, seconds: float = _CLEAR_SECONDS) -> None:
        """End every child, and all that they started."""
        self._clearing = True
        self.link.send({"type": "clear"})
        until = time.monotonic() + seconds
        while self._clearing and not self.link.ended and time.monotonic() < until:
            wait_for_any([self.link], 0.1)
            self.poll()
        self._forget_children()

    def close(self) -> None:
        self._process.terminate()
        self.link.close()
        with suppress(subprocess.TimeoutExpired):  # a rank can be stuck in a GPU driver
            self._process.wait(_CLEAR_SECONDS)
        self._forget_children()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _forget_children(self) -> None:
        while self._children:
            name, child = self._children.popitem()
            child.link.close()
            (self.folder / name).unlink(missing_ok=True)
