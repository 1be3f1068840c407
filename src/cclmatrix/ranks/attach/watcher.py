"""Listen for the processes below a command, and sort them into worlds."""

from __future__ import annotations

import json
import os
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from cclmatrix.ranks import processes
from cclmatrix.ranks.attach.agent import SETTINGS_NAME, SOCKET_NAME
from cclmatrix.ranks.attach.init_call import InitCall
from cclmatrix.ranks.attach.members import Member
from cclmatrix.ranks.attach.nodes import placement_of
from cclmatrix.ranks.attach.process import AttachedProcess
from cclmatrix.ranks.attach.world import AttachedWorld, WatchedWorld
from cclmatrix.ranks.fork.client import Child
from cclmatrix.ranks.link import Link, Message, encode, wait_for_any
from cclmatrix.ranks.nodes.placement import Placement
from cclmatrix.ranks.spec import Limits
from cclmatrix.ranks.watch.threads import stack_file
from cclmatrix.startup import WATCH_VARIABLE, search_path_with_hook

_TICK_SECONDS = 0.02
_LONGEST_TEMPORARY_FOLDER = 70  # a socket's path holds about 100 bytes
_OPEN_FILES = 8192
_ENDED_SECONDS = 600  # for which a process that has ended may turn out to be a missing rank
_BACKGROUND_SECONDS = 3.0  # for a world to end after the command has


def _tell_outer_watcher() -> None:
    """If we run below another watcher, it should not report that it saw no world."""
    if folder := os.environ.get(WATCH_VARIABLE):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(Path(folder, SOCKET_NAME)))
            connection.sendall(encode({"type": "watched-elsewhere"}))


class Watcher:
    """Works on a thread of its own from the start until `finish`."""

    def __init__(
        self,
        limits: Limits,
        *,
        signals: Sequence[int] = (),
        task: Placement | None = None,
        on_result: Callable[[WatchedWorld], None] = lambda _: None,
    ) -> None:
        self._unwatched: dict[str, None] = {}  # why some worlds were not watched
        self.has_own_ranks = False  # another of our commands ran, and watched for itself
        self.has_threads_as_ranks = False
        self._limits = limits
        self._signals = signals
        self._task = task
        self._on_result = on_result
        is_short = len(tempfile.gettempdir().encode()) <= _LONGEST_TEMPORARY_FOLDER
        self._folder = Path(tempfile.mkdtemp(prefix="cclmatrix-", dir=None if is_short else "/tmp"))
        (self._folder / SETTINGS_NAME).write_text(json.dumps({"timeout": limits.timeout}))
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self._folder / SOCKET_NAME))
        self._listener.listen(socket.SOMAXCONN)
        self._listener.setblocking(False)
        self._new: list[Link] = []  # connected, but no message has arrived yet
        self._processes: dict[int, AttachedProcess] = {}
        self._worlds: list[AttachedWorld] = []
        self._open: list[AttachedWorld] = []
        self._launchers: list[tuple[Link, list[AttachedWorld]]] = []  # that wait for verdicts
        self._is_closing = False
        processes.allow_open_files(_OPEN_FILES)
        _tell_outer_watcher()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def __enter__(self) -> Watcher:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closing = True
        self._thread.join()
        self._listener.close()
        waiting = [link for link, _ in self._launchers]
        for link in [*self._new, *waiting, *(each.link for each in self._processes.values())]:
            link.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    @property
    def blind_spots(self) -> list[str]:
        results = filter(None, (world.result for world in self._worlds))
        return [
            *(f"A world was not watched: {cause}." for cause in self._unwatched),
            *dict.fromkeys(spot for each in results for spot in each.outcome.blind_spots),
        ]

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """What to add to `env`, so that the Pythons started with it are watched."""
        return {WATCH_VARIABLE: str(self._folder), "PYTHONPATH": search_path_with_hook(env)}

    def note_exit(self, pid: int, code: int) -> None:
        """The command is our own child, and may itself be a rank."""
        if process := self._processes.get(pid):
            process.set_exit_code(code)

    def wait_for_verdicts(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        for world in list(self._worlds):
            world.is_judged.wait(until - time.monotonic())

    def finish(self) -> list[WatchedWorld]:
        """Call this once the command has ended. The logs last until the watcher is closed."""
        time.sleep(2 * _TICK_SECONDS if self._new else 0)  # for the last processes' messages
        until = time.monotonic() + _BACKGROUND_SECONDS
        for world in list(self._worlds):
            # A world on several machines lasts until its ranks have ended on all of them.
            while world.thread.is_alive():
                is_running = any(each.exit_code is None for each in list(world.taken.values()))
                if time.monotonic() > until and is_running and not world.is_judged.is_set():
                    self._unwatched["its ranks outlived the command"] = None
                    world.launcher_is_ending.set()
                world.thread.join(_TICK_SECONDS)
        results = [world.result for world in self._worlds if world.result]
        # One watcher may hold several nodes of a world, and then only the leader's result counts.
        led_here = {each.rendezvous for each in results if each.outcome.reports_here}
        return [r for r in results if r.outcome.reports_here or r.rendezvous not in led_here]

    def _serve(self) -> None:
        while not self._is_closing:
            links = [*self._new, *(each.link for each in self._processes.values())]
            wait_for_any(links, _TICK_SECONDS)
            self._accept()
            self._open = [world for world in self._open if not world.is_judged.is_set()]
            self._read_processes()
            self._read_new_links()
            for request in list(self._launchers):
                if all(world.is_judged.is_set() for world in request[1]):
                    request[0].close()
                    self._launchers.remove(request)

    def _accept(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            while True:
                self._new.append(Link(self._listener.accept()[0].detach()))

    def _read_new_links(self) -> None:
        for link in list(self._new):
            if not (messages := link.receive(at_most=1)) and not link.ended:
                continue
            self._new.remove(link)
            match messages:
                case [{"type": "process"} as hello]:
                    self._add_process(link, hello)
                case [{"type": "join", "pid": pid} as join] if pid in self._processes:
                    self._add_rank(link, join)
                case [{"type": "ending"} as request]:
                    self._hold_launcher(link, request["pid"], request["sender"])
                case _:
                    self.has_own_ranks |= messages == [{"type": "watched-elsewhere"}]
                    link.close()

    def _read_processes(self) -> None:
        for process in list(self._processes.values()):
            for message in process.link.receive():
                self._handle(process, message)
            if process.exit_code is None:
                process.check_for_exit()
                if process.exit_code is not None:
                    self._wake_worlds()
            elif process.link.ended:
                process.link.close()
                if time.monotonic() > (process.ended_at or 0) + _ENDED_SECONDS:
                    del self._processes[process.pid]

    def _handle(self, process: AttachedProcess, message: Message) -> None:
        match message["type"]:
            case "exiting":
                process.announce_exit(message)
            case "reaped":
                if child := self._processes.get(message["pid"]):
                    for last in child.link.receive():  # it may have said that this is a skip
                        self._handle(child, last)
                    child.set_exit_code(message["code"])
                    self._wake_worlds()
            case "threads":
                self.has_threads_as_ranks = True
            case "unwatched":
                self._unwatched[message["cause"]] = None
            case _:
                process.messages.append(message)

    def _wake_worlds(self) -> None:
        for world in self._open:
            world.ranks.wake()

    def _add_process(self, link: Link, hello: Message) -> None:
        pid, rank = hello["pid"], hello["rank"] or ""
        if earlier := self._processes.pop(pid, None):  # it called exec, or the pid is reused
            earlier.set_exit_code(0)
            earlier.link.close()
        self._processes[pid] = AttachedProcess(
            pid=pid,
            parent=hello["parent"],
            link=link,
            stack=stack_file(self._folder, pid),
            started=time.monotonic() - processes.age(pid),
            rank=int(rank) if rank.isdecimal() else None,
        )

    def _add_rank(self, link: Link, join: Message) -> None:
        call, process = InitCall(**join["call"]), self._processes[join["pid"]]
        if not 0 <= call.rank < call.size:  # torch says so itself
            link.close()
            return
        placement = placement_of(call, join["env"], self._task)
        world = next(
            (
                each
                for each in self._open
                if (each.call.rendezvous, each.call.size) == (call.rendezvous, call.size)
                and (each.placement and each.placement.task) == (placement and placement.task)
                and call.rank not in each.taken
            ),
            None,
        )
        world = world or self._new_world(join, placement)
        process.rank, world.taken[call.rank] = call.rank, process
        child = Child(name=str(call.rank), link=link, pid=process.pid)
        journal = Path(join["journal"])
        world.ranks.add(Member(rank=call.rank, process=process, child=child, journal=journal))
        if len(world.taken) == 1:
            world.thread.start()
            self._worlds.append(world)

    def _new_world(self, join: Message, placement: Placement | None) -> AttachedWorld:
        logs = self._folder / f"world-{len(self._worlds) + 1}"
        logs.mkdir()
        world = AttachedWorld(
            join,
            placement,
            self._limits,
            logs,
            signals=self._signals,
            list_processes=lambda: list(self._processes.values()),
            on_result=self._on_result,
        )
        self._open.append(world)
        return world

    def _hold_launcher(self, link: Link, pid: int, sender: int) -> None:
        """The launcher goes on when the link closes."""
        process = self._processes.get(pid)
        worlds = [
            world
            for world in self._open
            if process and process.exit_code is None and _is_ended_with(world, process, sender)
        ]
        for world in worlds:
            world.launcher_is_ending.set()
            world.ranks.wake()
        self._launchers.append((link, worlds))


def _is_ended_with(world: AttachedWorld, process: AttachedProcess, sender: int) -> bool:
    """Whether to end `process` is to end `world`, as its launcher.

    A rank that kills a peer is a fault like any other. Lightning's rank 0 is both rank and parent.
    """
    ranks = world.taken.values()
    if process.parent != sender or not process.may_be_peer_of(ranks):
        return False
    is_incomplete = world.placement is None and len(ranks) < world.call.size
    return process in ranks or (is_incomplete and any(each.parent == sender for each in ranks))
