"""The rank's side of the watch: what the wrappers in `collectives` and `life_cycle` write to."""

from __future__ import annotations

import itertools
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from cclmatrix.ranks.link import Outbox
from cclmatrix.ranks.watch import journal
from cclmatrix.ranks.watch.blind_spots import BLIND_SPOTS
from cclmatrix.ranks.watch.calls import Call, Site, users_site
from cclmatrix.ranks.watch.device import GraphCaptures
from cclmatrix.ranks.watch.failures import is_peer_error
from cclmatrix.ranks.watch.groups import Groups
from cclmatrix.ranks.watch.lanes import Lane

__tracebackhide__ = True  # pytest leaves this module's frames out of its reports

KnownCall = tuple[Lane, int, object]  # its lane, its number, and what must outlive its key
# The journal's word for a call (0 for a batch of messages), and the channel and position of each.
Unwaited = tuple[int, tuple[tuple[str, int], ...]]


class Recorder:
    """There is one to a process. The wrappers only pass calls on until it is `active`."""

    c10d: Any = None  # torch.distributed.distributed_c10d
    groups: Groups

    def __init__(self) -> None:
        self.active = False
        self.lock = threading.RLock()  # held while groups are inspected or forgotten
        self.known: dict[Hashable, KnownCall] = {}
        # By the handle of an asynchronous call that nobody waits for yet.
        self.unwaited: weakref.WeakKeyDictionary[Any, Unwaited] = weakref.WeakKeyDictionary()
        self.captures = GraphCaptures(self.lock)
        self.bound_device: int | None = None  # the `device_id` given to init_process_group
        self.before_destroy: Callable[[], None] = lambda: None
        # Set by `attach/`, which starts the recorder again for each world that the process joins.
        self.before_init: Callable[[dict[str, Any]], None] | None = None
        self.started_in: int | None = None  # a process id; a fork inherits its parent's
        self.has_joined = False
        self._numbers = itertools.count(1)

    def start(
        self, outbox: Outbox, ring: journal.Journal, rank: int, size: int, port: str | None
    ) -> None:
        """`port` is that of our own store. It is None under someone else's launcher."""
        self.outbox, self.write = outbox, ring.write
        self.rank, self.size, self.store_port = rank, size, port
        self.worlds = itertools.count(1)  # the calls of init_process_group
        self.known.clear()
        self.unwaited.clear()
        self.started_in, self.has_joined = os.getpid(), False
        BLIND_SPOTS.send_to(outbox)
        self.activate_when_ready()

    def activate_when_ready(self) -> None:
        """A forked rank has torch before it starts; a spawned one starts before it has torch."""
        if self.started_in and self.c10d:
            self.groups = Groups(self.c10d, self.rank, self.size)
            self.active = True

    def label(self, text: str | None) -> None:
        self.write(self._announce({"type": "label", "text": text}) | journal.LABELLED)

    def number(self, call: Call) -> int:
        """Send a call to the supervisor, and return the part of a word that refers to it."""
        return self._announce({"type": "call", "call": call.to_json()})

    @contextmanager
    def waiting_for_peers(
        self, name: str, *, channel: str, members: tuple[int, ...], group: str, position: int = 1
    ) -> Iterator[None]:
        """Record a wait for other ranks that is not one of torch's collectives."""
        call = Call(name=name, channel=channel, members=members, group=group, site=current_site())
        word = position << journal.POSITION_SHIFT | self.number(call)
        self.write(word | journal.ENTERED)
        try:
            yield
        except BaseException as error:
            self.write(word | step_after(error))
            raise
        self.write(word | journal.FINISHED)

    def _announce(self, message: dict[str, Any]) -> int:
        number = next(self._numbers) & journal.NUMBER_MASK
        if number % journal.SLOTS == 0:  # bound the memory, and drop numbers before their reuse
            self.known.clear()
        self.outbox.send({**message, "number": number})
        return number << journal.STEP_BITS


def current_site(frame: FrameType | None = None) -> Site | None:
    return users_site(
        Site(each.f_code.co_filename, line, each.f_code.co_name)
        for each, line in traceback.walk_stack(frame or sys._getframe())
    )


def step_after(error: BaseException) -> int:
    return journal.BROKEN if is_peer_error(error) else journal.FINISHED


RECORDER = Recorder()
