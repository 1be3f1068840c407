"""Wrap torch.distributed's functions, and write each call to the journal.

A call that we cannot describe runs unwatched: watching must never be what fails a script.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import Any

from cclmatrix.ranks.failures import is_peer_error
from cclmatrix.ranks.link import Outbox
from cclmatrix.ranks.watch import journal
from cclmatrix.ranks.watch.arguments import READERS, Arguments, Reader, Values
from cclmatrix.ranks.watch.calls import DESTROY, RENDEZVOUS, Call, Site, is_plumbing, users_site
from cclmatrix.ranks.watch.imports import after_import
from cclmatrix.ranks.watch.journal import ENTERED, FINISHED, POSITION_SHIFT, QUEUED, WITHDRAWN
from cclmatrix.ranks.watch.lanes import Groups, Lane, group_title

__tracebackhide__ = True  # pytest leaves this module's frames out of its reports

Function = Callable[..., Any]
Key = tuple[str, Values, int, int]
_MESSAGE_NAMES = {"isend": "send", "irecv": "recv"}
_DESTROYERS = ("destroy_process_group", "_abort_process_group", "shrink_group")


class Recorder:
    """There is one to a process. Its wrappers only pass calls on until `start`."""

    groups: Groups

    def __init__(self) -> None:
        self.active = False
        self.lock = threading.RLock()  # held while groups are inspected or destroyed
        # Asynchronous calls that nobody waits for yet: their channel, and their word.
        self.unwaited: weakref.WeakKeyDictionary[Any, tuple[str, int]] = weakref.WeakKeyDictionary()
        self.before_destroy: Callable[[], None] = lambda: None
        self._installed = self._started = False
        self._c10d: Any = None
        self._known: dict[Key, tuple[Lane, int, object] | None] = {}
        self._numbers = itertools.count(1)
        self._worlds = itertools.count(1)
        self._work_types: set[type] = set()

    def install(self) -> None:
        """Call before torch is imported, so that every reference to a function is to ours."""
        if not self._installed:
            self._installed = True
            after_import("torch.distributed.distributed_c10d", self._wrap_module)
            after_import("torch._dynamo", _hide_from_compiler)
            os.register_at_fork(after_in_child=lambda: setattr(self, "active", False))

    def start(self, outbox: Outbox, ring: journal.Journal, rank: int, size: int) -> None:
        self._outbox, self._write, self.rank, self.size = outbox, ring.write, rank, size
        self._store_port = os.environ["MASTER_PORT"]
        self._started = True
        self.install()
        self._activate_when_ready()

    def label(self, text: str | None) -> None:
        self._write(self._announce({"type": "label", "text": text}) | journal.LABELLED)

    def number(self, call: Call) -> int:
        """Send a call to the supervisor, and return the part of a word that refers to it."""
        return self._announce({"type": "call", "call": call.to_json()})

    @contextmanager
    def inside(self, number: int, position: int) -> Iterator[None]:
        """Record a wait that is not one of torch's collectives."""
        word = position << POSITION_SHIFT | number
        self._write(word | ENTERED)
        try:
            yield
        except BaseException as error:
            self._write(word | _step_after(error))
            raise
        self._write(word | FINISHED)

    def _announce(self, message: dict[str, Any]) -> int:
        number = next(self._numbers) & journal.NUMBER_MASK
        if number % journal.SLOTS == 0:  # bound the memory, and drop numbers before their reuse
            self._known.clear()
        self._outbox.send({**message, "number": number})
        return number << journal.STEP_BITS

    def _activate_when_ready(self) -> None:
        """A forked rank has torch before it starts; a spawned one starts before it has torch."""
        if self._started and self._c10d:
            self.groups = Groups(self._c10d, self.rank, self.size)
            self.active = True

    def _wrap_module(self, c10d: Any) -> None:
        self._c10d = c10d
        for names, read in READERS.items():
            for name in [name for name in names if hasattr(c10d, name)][:1]:
                watched = self._watch(_MESSAGE_NAMES.get(name, name), read, getattr(c10d, name))
                setattr(c10d, name, watched)
        around: dict[str, Any] = {
            "init_process_group": self._joining,
            "_new_process_group_helper": self._connecting,
            **dict.fromkeys(_DESTROYERS, self._destroying),
        }
        for name, context in around.items():
            if hasattr(c10d, name):
                setattr(c10d, name, self._surround(getattr(c10d, name), context))
        c10d.batch_isend_irecv = self._watch_batch(c10d.batch_isend_irecv)
        self._activate_when_ready()

    def _watch(self, name: str, read: Reader, original: Function) -> Function:
        known_calls = self._known

        @functools.wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:
            known = None
            if self.active:
                try:
                    values = read(*args, **kwargs)
                    frame = sys._getframe(1)
                    while is_plumbing(frame.f_code.co_filename) and frame.f_back:
                        frame = frame.f_back
                    key = (name, values, id(frame.f_code), frame.f_lasti)
                    known = known_calls.get(key) or self._learn(key, frame)
                    del frame
                except Exception:
                    pass
            if known is None:
                return original(*args, **kwargs)
            lane, number, _ = known
            word = lane.enter() << POSITION_SHIFT | number
            self._write(word | ENTERED)
            try:
                work = original(*args, **kwargs)
            except BaseException as error:
                step = _step_after(error)
                issued = lane.leave(refused=step != journal.BROKEN)
                self._write(word | (step if issued or step == journal.BROKEN else WITHDRAWN))
                raise
            if not lane.leave(False):
                self._write(word | WITHDRAWN)
            elif work is None:
                self._write(word | FINISHED)
            else:
                self._write(word | QUEUED)
                self._expect_wait(work, lane.channel, word)
            return work

        return watched

    def _learn(self, key: Key, frame: FrameType) -> tuple[Lane, int, object] | None:
        name, values, *_ = key
        given = Arguments(*values)
        with self.lock:
            group = self.groups.find(given.group)
        if group is None:
            return None
        code = frame.f_code
        site = Site(code.co_filename, frame.f_lineno, code.co_name)
        via = self._outermost_torch_function(frame)
        lane, call = group.describe(
            name, given, self.rank, users_site([site]), via if via != name else None
        )
        if name == "recv" and given.other_rank is None and given.other_group_rank is None:
            self._known.clear()  # it may take a message that a receive we know was to take
        self._known[key] = known = (lane, self.number(call), code)  # keeps the code's id taken
        return known

    def _outermost_torch_function(self, users_frame: FrameType) -> str | None:
        name = None
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame is users_frame:
                break
            if frame.f_globals is vars(self._c10d):
                name = frame.f_code.co_name
        return name

    def _expect_wait(self, work: Any, channel: str, word: int) -> None:
        try:
            if type(work) not in self._work_types:
                self._work_types.add(type(work))
                self._watch_waits(type(work))
            self.unwaited[work] = (channel, word)
        except (AttributeError, TypeError):  # a backend's own kind of handle
            pass

    def _watch_waits(self, work_type: Any) -> None:
        recorder, original_wait, original_future = self, work_type.wait, work_type.get_future

        # pybind11 tells an override from a call of its base by the name, and by `self`.
        def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
            _, word = recorder.unwaited.pop(self, ("", 0))
            if not word or not recorder.active:
                return original_wait(self, *args, **kwargs)
            recorder._write(word | journal.WAITING)
            try:
                result = original_wait(self, *args, **kwargs)
            except BaseException as error:
                recorder._write(word | _step_after(error))
                raise
            recorder._write(word | FINISHED)
            return result

        def get_future(self: Any) -> Any:
            recorder.unwaited.pop(self, None)  # waiting on a future is found as a wait in C++
            return original_future(self)

        work_type.wait, work_type.get_future = wait, get_future

    def _watch_batch(self, original: Function) -> Function:
        @functools.wraps(original)
        def batch_isend_irecv(*args: Any, **kwargs: Any) -> Any:
            works = original(*args, **kwargs)
            for work in works if self.active else ():
                if work is not None and work not in self.unwaited:  # NCCL merged them into one
                    self._expect_wait(work, "", 0)
            return works

        return batch_isend_irecv

    def _surround(self, original: Function, context: Callable[[dict[str, Any]], Any]) -> Function:
        @functools.wraps(original)
        def surrounded(*args: Any, **kwargs: Any) -> Any:
            if not self.active:
                return original(*args, **kwargs)
            with context(dict(zip(parameters, args, strict=False), **kwargs)):
                return original(*args, **kwargs)

        parameters = list(inspect.signature(original).parameters)
        return surrounded

    @contextmanager
    def _joining(self, given: dict[str, Any]) -> Iterator[None]:
        self._known.clear()
        port = str(given.get("init_method") or "").partition("?")[0].rpartition(":")[2]
        if (port if port.isdigit() else os.environ.get("MASTER_PORT")) != self._store_port:
            # The script chose a port of its own, so its rank 0 has to host the store.
            os.environ.pop("TORCHELASTIC_USE_AGENT_STORE", None)
        if given.get("world_size", -1) not in (-1, self.size) or given.get("backend") == "fake":
            yield
            return
        everyone = tuple(range(self.size))
        with self._meeting(RENDEZVOUS, RENDEZVOUS, everyone, next(self._worlds)):
            yield
        self._outbox.send({"type": "joined", "backend": self._c10d.get_backend_config()})

    @contextmanager
    def _connecting(self, given: dict[str, Any]) -> Iterator[None]:
        subgroup = tuple(map(int, given["global_ranks_in_group"]))
        channel = self.groups.creating(given["group_name"], subgroup or tuple(range(self.size)))
        if self.rank in subgroup and self._is_our_world():
            with self._meeting("new_group", channel, subgroup, 1):
                yield
        else:
            yield

    def _is_our_world(self) -> bool:
        with self.lock:
            return self._c10d.is_initialized() and self.groups.find(None) is not None

    def _meeting(self, name: str, channel: str, members: tuple[int, ...], position: int) -> Any:
        title = (
            "default group"
            if len(members) == self.size and name != "new_group"
            else group_title(members)
        )
        call = Call(name=name, channel=channel, members=members, group=title, site=current_site())
        return self.inside(self.number(call), position)

    @contextmanager
    def _destroying(self, given: dict[str, Any]) -> Iterator[None]:
        self.before_destroy()
        self._known.clear()
        with ExitStack() as stack:
            with self.lock, suppress(Exception):
                if group := self.groups.find(given.get("group")):
                    # NCCL waits here for its peers.
                    channel = f"{group.channel}:{DESTROY}"
                    stack.enter_context(self._meeting(DESTROY, channel, group.members, 1))
            stack.callback(self._forget_destroyed)
            yield

    def _forget_destroyed(self) -> None:
        with self.lock:
            self.groups.forget_destroyed()


def current_site(frame: FrameType | None = None) -> Site | None:
    return users_site(
        Site(each.f_code.co_filename, line, each.f_code.co_name)
        for each, line in traceback.walk_stack(frame or sys._getframe())
    )


def _step_after(error: BaseException) -> int:
    return journal.BROKEN if is_peer_error(error) else FINISHED


def _hide_from_compiler(dynamo: Any) -> None:
    """torch.compile passes over torch.distributed's frames, and should pass over ours."""
    with suppress(AttributeError):
        dynamo.trace_rules.add(__package__)


RECORDER = Recorder()
