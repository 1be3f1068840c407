"""The rank's side of the watch: what the wrappers in `collectives` and `life_cycle` write to."""

from __future__ import annotations

import itertools
import math
import os
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import time as wall_clock  # bound now: tests on a rank may replace it
from typing import Any

from cclmatrix.ranks.link import Outbox
from cclmatrix.ranks.watch import journal, threads
from cclmatrix.ranks.watch.blind_spots import BLIND_SPOTS
from cclmatrix.ranks.watch.calls import Call
from cclmatrix.ranks.watch.failures import RankError, is_peer_error
from cclmatrix.ranks.watch.groups import Groups
from cclmatrix.ranks.watch.lanes import Lane

__tracebackhide__ = True  # pytest leaves this module's frames out of its reports

KnownCall = tuple[Lane, int, Any]  # its lane, its number, and what must outlive its key
# The journal's word for a call (0 for a batch of messages), and the channel and position of each.
Unwaited = tuple[int, tuple[tuple[str, int], ...]]


class Recorder:
    """Each process has one. The wrappers only pass calls on until it is `active`."""

    c10d: Any = None  # torch.distributed.distributed_c10d
    groups: Groups

    def __init__(self) -> None:
        self.active = False
        self.lock = threading.RLock()  # held while groups are inspected or forgotten
        self.known: dict[object, KnownCall] = {}
        # By the handle of an asynchronous call that nobody waits for yet.
        self.unwaited: weakref.WeakKeyDictionary[Any, Unwaited] = weakref.WeakKeyDictionary()
        # By the id of each graph that is being captured: how many calls each group had made before.
        self.captures: dict[int, dict[str, int]] = {}
        self.bound_device: int | None = None  # the `device_id` given to init_process_group
        self.before_destroy: Callable[[], None] = lambda: None
        self.after_joining: Callable[[], None] = lambda: None
        self.is_script = True  # it chooses its own timeouts, and may run a test runner
        self.workers: threads.WorkerStacks | None = None
        self.peer_failed_at = math.inf  # by the wall clock, as the Flight Recorder's entries are
        self.stores: set[object] = set()  # where this process has made default groups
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
        self.worlds: Counter[int] = Counter()  # the calls of init_process_group, by world size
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

    def stop_in_child(self) -> None:
        """A rank's own forks, DataLoader workers say, are not ranks."""
        if self.active and self.workers:
            self.workers.offer_in_child()
        self.active = False
        self.stores.clear()

    def with_caller(self, call: Call, **changes: Any) -> Call:
        """Add the line, thread and `except` block from which the current thread makes a call."""
        ident, error = threading.get_ident(), sys.exc_info()[1]
        thread = threads.side_thread(ident)
        if error and is_peer_error(error):  # its calls may now differ, through no fault of its own
            self.note_peer_error()
            changes["comparable"] = False
        elif isinstance(error, Exception):
            changes["handling"] = RankError.of(error)
        return replace(
            call,
            site=threads.site_of_thread(ident),
            thread=thread.name if thread else None,
            **changes,
        )

    def note_peer_error(self) -> None:
        self.peer_failed_at = min(self.peer_failed_at, wall_clock())

    def step_after(self, error: BaseException) -> int:
        if not is_peer_error(error):
            return journal.FINISHED
        self.note_peer_error()
        return journal.BROKEN

    def label(self, text: str | None) -> None:
        self.write(self._announce({"type": "label", "text": text}) | journal.LABELLED)

    def number(self, call: Call) -> int:
        """Send a call to the supervisor, and return the part of a word that refers to it."""
        return self._announce({"type": "call", "call": call.to_json()})

    @contextmanager
    def waiting_for_peers(
        self,
        name: str,
        *,
        channel: str,
        members: tuple[int, ...],
        group: str,
        position: int = 1,
        timeout: float | None = None,
    ) -> Iterator[None]:
        """Record a wait for other ranks that is not one of torch's collectives."""
        call = Call(name=name, channel=channel, members=members, group=group, timeout=timeout)
        word = position << journal.POSITION_SHIFT | self.number(self.with_caller(call))
        self.write(word | journal.ENTERED)
        try:
            yield
        except BaseException as error:
            self.write(word | self.step_after(error))
            raise
        self.write(word | journal.FINISHED)

    def _announce(self, message: dict[str, Any]) -> int:
        number = next(self._numbers) & journal.NUMBER_MASK
        if number % journal.SLOTS == 0:  # bound the memory, and drop numbers before their reuse
            self.known.clear()
        self.outbox.send({**message, "number": number})
        return number << journal.STEP_BITS


RECORDER = Recorder()
