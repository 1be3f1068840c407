"""Follow CUDA and XPU graphs: pause during a capture, and count each replay as a call.

Querying an event during a capture, in any thread, ruins it. A replay runs the captured collectives
without torch's process groups, so no Flight Recorder sees them.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections import deque
from time import monotonic  # bound now: tests on a rank may replace it
from typing import Any, NamedTuple

from cclmatrix.ranks.watch.blind_spots import BLIND_SPOTS
from cclmatrix.ranks.watch.calls import Call
from cclmatrix.ranks.watch.journal import ENTERED, FINISHED, POSITION_SHIFT
from cclmatrix.ranks.watch.lanes import Group, Lane
from cclmatrix.ranks.watch.recorder import RECORDER

__tracebackhide__ = True

_TASK = "follow a graph"
_REPLAY = "graph replay"


class Replay(NamedTuple):
    call: Call
    position: int
    end: Any  # an event after it on its stream
    launched_at: float


# By graph: the channels of the groups whose collectives it holds.
_captured: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()
_unfinished: dict[str, deque[Replay]] = {}  # by channel, oldest first


def follow(graph_type: Any, device_type: str) -> None:
    begin, end, launch = graph_type.capture_begin, graph_type.capture_end, graph_type.replay

    @functools.wraps(begin)
    def capture_begin(graph: Any, *args: Any, **kwargs: Any) -> Any:
        with RECORDER.lock:  # whoever queries events holds it
            result = begin(graph, *args, **kwargs)
            RECORDER.captures[id(graph)] = _calls_so_far()
        return result

    @functools.wraps(end)
    def capture_end(graph: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return end(graph, *args, **kwargs)
        finally:
            before = RECORDER.captures.pop(id(graph), {})
            with BLIND_SPOTS.guard(_TASK):
                _captured[graph] = [
                    channel for channel, n in _calls_so_far().items() if n != before.get(channel, 0)
                ]

    @functools.wraps(launch)
    def replay(graph: Any, *args: Any, **kwargs: Any) -> Any:
        result = launch(graph, *args, **kwargs)
        if RECORDER.active and not RECORDER.captures and (channels := _captured.get(graph)):
            with RECORDER.lock, BLIND_SPOTS.guard(_TASK):
                _record_replay(channels, device_type)
        return result

    graph_type.capture_begin, graph_type.capture_end = capture_begin, capture_end
    graph_type.replay = replay


def oldest_unfinished() -> list[Replay]:
    """For each group. The caller holds the recorder's lock, and no capture is in progress."""
    for replays in _unfinished.values():
        while replays and replays[0].end.query():
            replays.popleft()
            if replays:  # it cannot have been waiting before now
                replays[0] = replays[0]._replace(launched_at=monotonic())
    return [replays[0] for replays in _unfinished.values() if replays]


def _groups() -> list[Group]:
    return RECORDER.groups.all() if RECORDER.active else []


def _calls_so_far() -> dict[str, int]:
    with RECORDER.lock, BLIND_SPOTS.guard(_TASK):
        return {
            group.channel: sum(
                lane.counter() for lane in set(group.by_device.values()) if lane.backend.queues
            )
            for group in _groups()
        }
    return {}


def _record_replay(channels: list[str], device_type: str) -> None:
    oldest_unfinished()
    end = sys.modules["torch"].Event(device_type)
    end.record()
    caller = sys._getframe(2)
    for group in (group for group in _groups() if group.channel in channels):
        key = (_REPLAY, group.channel, id(caller.f_code), caller.f_lasti)
        if key not in RECORDER.known:
            lane: Lane = group.counted_lane(_REPLAY, None)
            call = RECORDER.with_caller(
                Call(
                    name=_REPLAY,
                    channel=lane.channel,
                    members=group.members,
                    group=group.title,
                    comparable=False,
                    queued=True,
                    timeout=group.timeout,
                )
            )
            RECORDER.known[key] = lane, RECORDER.number(call), (call, caller.f_code)
        lane, number, (call, _) = RECORDER.known[key]
        position = lane.enter()
        for step in (ENTERED, FINISHED):
            RECORDER.write(position << POSITION_SHIFT | number | step)
        _unfinished.setdefault(lane.channel, deque()).append(
            Replay(call, position, end, monotonic())
        )
