"""Bring together the supervisors that torchrun or srun started."""

from __future__ import annotations

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict

from cclmatrix import __version__
from cclmatrix.errors import BadInput, CannotRunHere, CclmatrixError, CheckFailed
from cclmatrix.ranks.link import Link, Message, listen, wait_for_any
from cclmatrix.ranks.nodes.cluster import COORDINATORS, Cluster
from cclmatrix.ranks.nodes.placement import Placement
from cclmatrix.ranks.spec import Node, Setup

SharePort = Callable[[int], int | None]  # gives ours, and gets the first task's
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_ERRORS = {error.exit_status: error for error in (CheckFailed, BadInput, CannotRunHere)}
_ROSTER_MARGIN_SECONDS = 2


class Incomplete(CheckFailed):
    """Some tasks did not come in time."""

    def __init__(self, absent: list[int], *, reports_here: bool) -> None:
        super().__init__(f"tasks {absent} did not join")
        self.absent = absent
        self.reports_here = reports_here


def is_loopback(address: str) -> bool:
    return address in _LOOPBACK or address.startswith("127.")


def listening_address(master: str) -> str:
    """Every interface, unless the whole world is on loopback.

    A host's own name often resolves to an address that other hosts cannot reach.
    """
    return master if master in _LOOPBACK else ""


def join(
    placement: Placement, ready: Setup | CclmatrixError, timeout: float, share_port: SharePort
) -> Cluster:
    """`ready.ranks` counts this task's ranks. One task's error is raised in them all."""
    hello: Message = {"task": placement.task, "run": placement.run, "version": __version__}
    if isinstance(ready, Setup):
        hello |= {"setup": asdict(ready)}
    else:
        hello |= {"error": f"{socket.gethostname()}: {ready}", "status": ready.exit_status}
    until = time.monotonic() + timeout
    with _listener(placement) as listener:
        own_port = listener.getsockname()[1] if placement.task < COORDINATORS else 0
        port = share_port(own_port) if placement.port_has_a_store else placement.port
        if placement.task == 0:
            links, roster = _gather(listener, placement, hello, until)
        else:
            links, roster = _register(placement, port, {**hello, "port": own_port}, timeout, ready)
        try:
            nodes = _nodes(roster, placement)
            links |= _link_to_second(listener, placement, roster, timeout)
        except CclmatrixError:
            for link in links.values():
                link.close()
            raise
    return Cluster(nodes, placement.task, links, placement.address, placement.local_task)


def _listener(placement: Placement) -> socket.socket:
    if placement.task >= COORDINATORS:
        return socket.socket()
    port = placement.port if placement.task == 0 and not placement.port_has_a_store else 0
    try:
        return listen(listening_address(placement.address), port)
    except OSError as error:
        raise CannotRunHere(
            f"cannot listen on port {port}: {error.strerror}. Set MASTER_PORT to a free one."
        ) from None


def _gather(
    listener: socket.socket, placement: Placement, own: Message, until: float
) -> tuple[dict[int, Link], list[Message | None]]:
    links, hellos = _accept(listener, placement, range(1, placement.tasks), until)
    roster = [own, *map(hellos.get, range(1, placement.tasks))]
    for link in links.values():
        link.send({"type": "roster", "roster": roster})
    return links, roster


def _register(
    placement: Placement,
    port: int | None,
    hello: Message,
    timeout: float,
    ready: Setup | CclmatrixError,
) -> tuple[dict[int, Link], list[Message | None]]:
    link = _connect(placement.address, port, hello, time.monotonic() + timeout) if port else None
    if link:
        if answer := link.next_message(time.monotonic() + timeout + _ROSTER_MARGIN_SECONDS):
            return {0: link}, answer["roster"]
        link.close()
    if isinstance(ready, CclmatrixError):
        raise ready
    raise Incomplete([0], reports_here=placement.task == 1)


def _link_to_second(
    listener: socket.socket, placement: Placement, roster: list[Message | None], timeout: float
) -> dict[int, Link]:
    """A world also works without these links, so waiting for them is brief and may fail."""
    until = time.monotonic() + min(timeout, 5) / 2
    if placement.task == 1:
        return _accept(listener, placement, range(COORDINATORS, placement.tasks), until)[0]
    if placement.task < COORDINATORS or not (second := roster[1]):
        return {}
    # Seen from the first task's own machine, the second has an address that means nothing here.
    is_beside_first = is_loopback(second["address"])
    address = placement.address if is_beside_first else second["address"]
    link = _connect(address, second["port"], {"task": placement.task, "run": placement.run}, until)
    return {1: link} if link else {}


def _accept(
    listener: socket.socket, placement: Placement, expected: range, until: float
) -> tuple[dict[int, Link], dict[int, Message]]:
    links: dict[int, Link] = {}
    hellos: dict[int, Message] = {}
    unknown: dict[Link, str] = {}  # connected, but no message has arrived yet
    listener.setblocking(False)
    while len(links) < len(expected) and time.monotonic() < until:
        wait_for_any(unknown, 0.01)
        with suppress(BlockingIOError, ConnectionError):
            while True:
                connection, (address, *_) = listener.accept()
                unknown[_as_link(connection)] = address.removeprefix("::ffff:")
        for link in list(unknown):
            hello = _hello_from(link)
            if hello is None:
                continue
            address, task = unknown.pop(link), hello.get("task")
            if hello.get("run") == placement.run and task in expected and task not in links:
                links[hello["task"]], hellos[hello["task"]] = link, {**hello, "address": address}
            else:
                link.close()
    for link in unknown:
        link.close()
    return links, hellos


def _hello_from(link: Link) -> Message | None:
    """None if it has not arrived yet. Empty if the sender is not our task, as in a health check."""
    try:
        messages = link.receive(at_most=1)
    except ValueError:
        return {}
    if not messages:
        return {} if link.ended else None
    return messages[0] if isinstance(messages[0], dict) else {}


def _connect(address: str, port: int, hello: Message, until: float) -> Link | None:
    while (remaining := until - time.monotonic()) > 0:
        try:
            link = _as_link(socket.create_connection((address, port), timeout=remaining))
        except OSError:
            time.sleep(0.05)
        else:
            link.send(hello)
            return link
    return None


def _as_link(connection: socket.socket) -> Link:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Link(connection.detach())


def _nodes(roster: list[Message | None], placement: Placement) -> list[Node]:
    hellos = [hello for hello in roster if hello]
    for hello in hellos:
        if hello["version"] != __version__:
            raise BadInput(
                f"task {hello['task']} runs cclmatrix {hello['version']}, and task "
                f"{placement.task} runs {__version__}"
            )
        if "error" in hello:
            raise _ERRORS[hello["status"]](hello["error"])
    if absent := [task for task, hello in enumerate(roster) if hello is None]:
        raise Incomplete(absent, reports_here=placement.task == 0)
    nodes: list[Node] = []
    for hello in hellos:
        first_rank = nodes[-1].ranks.stop if nodes else 0
        nodes.append(Node.of(Setup.from_json(hello["setup"]), first_rank=first_rank))
    return nodes
