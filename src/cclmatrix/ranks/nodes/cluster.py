"""The supervisors of one world, and the links between them.

Every supervisor reports to two coordinators: the first, which makes the diagnosis, and the second,
which takes over if the first is lost.
Everything travels over these links, so no file system has to be shared.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cclmatrix.ranks.link import Link, Message
from cclmatrix.ranks.spec import Node, Setup

COORDINATORS = 2
_HEARTBEAT_SECONDS = 0.2
_SUSPENDED_SECONDS = 2
_CLOSE_SECONDS = 2


class Cluster:
    def __init__(
        self,
        nodes: Sequence[Node],
        index: int = 0,
        links: Mapping[int, Link] | None = None,
        address: str = "127.0.0.1",
        local_task: int = 0,
    ) -> None:
        self.nodes = tuple(nodes)
        self.index = index
        self.links = dict(links or {})  # by node
        self.address = address  # of the first node
        self.local_task = local_task  # among the nodes on this machine
        self.lost: set[int] = set()
        self._heartbeat_due = 0.0
        self._ended_by: int | None = None  # it stays the leader, though its link may close at once
        self._status: int | None = None

    @classmethod
    def of_one(cls, setup: Setup) -> Cluster:
        return cls([Node.of(setup, first_rank=0)])

    @property
    def own(self) -> Node:
        return self.nodes[self.index]

    @property
    def size(self) -> int:
        return sum(node.rank_count for node in self.nodes)

    @property
    def leader(self) -> int:
        if self._ended_by is not None:
            return self._ended_by
        return min({self.index, *self.links} - self.lost)

    @property
    def leads(self) -> bool:
        return self.leader == self.index

    @property
    def unreachable_ranks(self) -> set[int]:
        """The ranks whose reports do not reach this node."""
        reachable = {self.index, *self.links} - self.lost
        return set(self.ranks_of(set(range(len(self.nodes))) - reachable))

    def ranks_of(self, indexes: Iterable[int]) -> list[int]:
        return [rank for index in sorted(indexes) for rank in self.nodes[index].ranks]

    def tell_coordinators(self, message: Message) -> None:
        for index in range(min(COORDINATORS, self.index)):
            if index in self.links:
                self.links[index].send(message)

    def tell_all(self, message: Message) -> None:
        for link in self.links.values():
            link.send(message)

    def exchange(self, silence_limit: float) -> Iterator[Message]:
        """Send heartbeats, take in messages, and note which nodes are lost."""
        if time.monotonic() > self._heartbeat_due + _SUSPENDED_SECONDS:
            self._reset_silence()
        if time.monotonic() >= self._heartbeat_due:
            self._heartbeat_due = time.monotonic() + _HEARTBEAT_SECONDS
            self.tell_all({"type": "heartbeat"})
        for index, link in self.links.items():
            if index not in self.lost:
                for message in link.receive():
                    self._note(index, message)
                    yield message
                if link.ended:
                    self.lost.add(index)
        self.lost |= self.silent_for(silence_limit)

    def _reset_silence(self) -> None:
        """Silence proves nothing before the world began, or while the whole job was suspended."""
        for link in self.links.values():
            link.last_heard = time.monotonic()

    def silent_for(self, seconds: float) -> set[int]:
        now = time.monotonic()
        return {index for index, link in self.links.items() if now - link.last_heard > seconds}

    def share_status(self, status: int, seconds: float) -> int:
        """The leader's exit status, once it has written its report.

        torchrun and srun may end every task as soon as one fails, so the others wait for this.
        """
        if self.leads:
            self.tell_all({"type": "status", "status": status})
            until = time.monotonic() + _CLOSE_SECONDS
            for index in self.links.keys() - self.lost:  # closing first could discard the message
                while self.links[index].next_message(until):
                    pass
            return status
        until = time.monotonic() + seconds
        while self._status is None and (message := self.links[self.leader].next_message(until)):
            self._note(self.leader, message)
        return 1 if self._status is None else self._status

    def _note(self, sender: int, message: Message) -> None:
        if message["type"] == "end":
            self._ended_by = sender
        elif message["type"] == "status":
            self._status = message["status"]

    def close(self) -> None:
        for link in self.links.values():
            link.close()
