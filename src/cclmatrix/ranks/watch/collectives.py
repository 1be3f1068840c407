"""Wrap torch.distributed's collectives and messages, and the handles that they return.

A call that we cannot describe runs unwatched, and is reported as a blind spot: watching must never
be what fails a script.
"""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from threading import get_ident
from types import FrameType
from typing import Any

from cclmatrix.ranks.watch.arguments import OPTIONAL_READERS, READERS, Arguments, Reader, Values
from cclmatrix.ranks.watch.blind_spots import BLIND_SPOTS
from cclmatrix.ranks.watch.journal import (
    BROKEN,
    ENTERED,
    FINISHED,
    POSITION_SHIFT,
    QUEUED,
    WAITING,
    WITHDRAWN,
)
from cclmatrix.ranks.watch.recorder import RECORDER, KnownCall, Unwaited
from cclmatrix.ranks.watch.sites import INTERNAL, MOST_CALLERS, USER, owner

__tracebackhide__ = True

_MESSAGE_NAMES = {"isend": "send", "irecv": "recv"}


def wrap(c10d: Any) -> None:
    for names, read in (READERS | OPTIONAL_READERS).items():
        if name := next((name for name in names if hasattr(c10d, name)), None):
            setattr(c10d, name, _watch(_MESSAGE_NAMES.get(name, name), read, getattr(c10d, name)))
        elif names in READERS:
            BLIND_SPOTS.add(f"see {names[0]}", "torch.distributed has no such function")
    c10d.batch_isend_irecv = _watch_batch(c10d.batch_isend_irecv)


def _watch(name: str, read: Reader, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        known = problem = None
        if RECORDER.active:
            try:  # cheaper than `suppress`, and this runs on every call
                values = read(*args, **kwargs)
                kind, _, frames = sys.exc_info()
                key = (name, values, _stack_key(), get_ident(), kind, frames and frames.tb_lasti)
                del frames  # they would keep the caller's tensors alive
                known = RECORDER.known.get(key) or _learn(key, name, values)
            except Exception as error:
                problem = f"{type(error).__name__}: {error}"
        if known is None:
            work = original(*args, **kwargs)  # if torch refuses it too, the caller was at fault
            if problem and _communicates([*args, *kwargs.values()]) and not _is_in_rpc():
                BLIND_SPOTS.add("follow some calls", f"for {name}, {problem}")
            return work
        lane, number, _ = known
        position = lane.enter()
        word = position << POSITION_SHIFT | number
        RECORDER.write(word | ENTERED)
        try:
            work = original(*args, **kwargs)
        except BaseException as error:
            step = RECORDER.step_after(error)
            issued = lane.leave(refused=step != BROKEN)
            RECORDER.write(word | (step if issued or step == BROKEN else WITHDRAWN))
            raise
        if not lane.leave(refused=False):
            RECORDER.write(word | WITHDRAWN)
        elif work is None:
            RECORDER.write(word | FINISHED)
        else:
            RECORDER.write(word | QUEUED)
            _expect_wait(work, (word, ((lane.channel, position),)))
        return work

    return watched


def _communicates(arguments: list[Any]) -> bool:
    """Not so outside the group, or while the compiler traces with fake tensors."""
    outsider = RECORDER.c10d.GroupMember.NON_GROUP_MEMBER
    return not sys.modules["torch"].compiler.is_compiling() and not any(
        (type(each) is int and each == outsider) or hasattr(each, "fake_mode") for each in arguments
    )


def _is_in_rpc() -> bool:
    """RPC starts its agents through a private group, which is no part of the watched world."""
    return any(
        frame.f_globals.get("__name__") == "torch.distributed.rpc.backend_registry"
        for frame, _ in traceback.walk_stack(sys._getframe(1))
    )


def _stack_key() -> tuple[int, ...]:
    """Identifies the frames that `sites.users_site` would pick. This runs on every call."""
    frame: FrameType | None = sys._getframe(2)
    key: tuple[int, ...] = ()
    users_frames = 0
    while frame and users_frames <= MOST_CALLERS:
        code = frame.f_code
        whose = owner(code.co_filename)
        if whose == USER:
            users_frames += 1
        elif users_frames:
            break
        if whose == USER or not (key or whose == INTERNAL):
            key += (id(code), frame.f_lasti)
        frame = frame.f_back
    return key


def _learn(key: object, name: str, values: Values) -> KnownCall | None:
    given = Arguments(*values)
    with RECORDER.lock:
        group = RECORDER.groups.find(given.group)
    if group is None:
        return None
    lane, call = group.describe(name, given, RECORDER.rank)
    # Without this frame, which would then refer to itself and keep the callers' tensors alive.
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    via = _outermost_c10d_function(frames)
    number = RECORDER.number(RECORDER.with_caller(call, via=via if via != name else None))
    if name == "recv" and given.other_rank is None and given.other_group_rank is None:
        RECORDER.known.clear()  # it may take the message of a receive that we know
    # The key holds ids of code, which stay taken for as long as the code is kept.
    RECORDER.known[key] = known = (lane, number, [frame.f_code for frame in frames])
    return known


def _outermost_c10d_function(innermost_first: list[FrameType]) -> str | None:
    name = None
    for frame in innermost_first:
        if owner(frame.f_code.co_filename) != INTERNAL:
            break
        if frame.f_globals is vars(RECORDER.c10d):
            name = frame.f_code.co_name
    return name


def _watch_batch(original: Callable[..., Any]) -> Callable[..., Any]:
    """NCCL merges the messages of a batch, and returns one handle for them all."""

    @functools.wraps(original)
    def watched(p2p_op_list: Any, *args: Any, **kwargs: Any) -> Any:
        before = _messages_so_far(p2p_op_list)
        works = original(p2p_op_list, *args, **kwargs)
        messages = tuple(
            (channel, position + 1)
            for channel, reached in _messages_so_far(p2p_op_list).items()
            for position in range(before.get(channel, 0), reached)
        )
        for work in works if messages else ():
            if work not in RECORDER.unwaited:
                _expect_wait(work, (0, messages))
        return works

    return watched


def _messages_so_far(operations: Any) -> dict[str, int]:
    with suppress(Exception):  # torch refuses a bad list, and each message reports for itself
        if RECORDER.active and (group := RECORDER.groups.known(operations[0].group)):
            return group.counted_positions()
    return {}


def _expect_wait(work: Any, unwaited: Unwaited) -> None:
    try:
        _watch_waits(work.__class__)
        RECORDER.unwaited[work] = unwaited
    except (AttributeError, TypeError) as error:
        if type(work).__module__.startswith("torch."):  # a user's backend may return anything
            BLIND_SPOTS.add("see ranks wait for an asynchronous call", error)


@functools.cache
def _watch_waits(work_type: Any) -> None:
    original_wait, original_future = work_type.wait, work_type.get_future

    # pybind11 tells an override from a call of its base by the function's name, and by `self`.
    def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
        word, _ = RECORDER.unwaited.pop(self, (0, ()))
        if not word or not RECORDER.active:
            return original_wait(self, *args, **kwargs)
        RECORDER.write(word | WAITING)
        try:
            result = original_wait(self, *args, **kwargs)
        except BaseException as error:
            RECORDER.write(word | RECORDER.step_after(error))
            raise
        RECORDER.write(word | FINISHED)
        return result

    def get_future(self: Any) -> Any:
        RECORDER.unwaited.pop(self, None)  # a wait on the future is found as a wait in C++
        return original_future(self)

    work_type.wait, work_type.get_future = wait, get_future
