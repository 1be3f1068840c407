"""What the watch needs to know about GPUs. Nothing here waits for a device or makes a context."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from cclmatrix.ranks.watch import threads
from cclmatrix.ranks.watch.blind_spots import BLIND_SPOTS
from cclmatrix.ranks.watch.sites import Site
from cclmatrix.ranks.watch.torch_api import SEE_STARTS

if TYPE_CHECKING:
    from cclmatrix.ranks.watch.lanes import BackendLane

_HOOK_ID = 0x63636C  # any number that nobody else uses
_NOT_COLLECTIVES = ("SEND", "RECV", "SPLIT", "NEW_WINDOW", "RECONFIGURE")
_MARKS = 2048  # more than the Flight Recorder has entries


class Mark(NamedTuple):
    op_id: int
    position: int
    event: Any  # recorded on the caller's stream just before the call; None on the CPU
    caller: tuple[int, int, int] | None  # the thread, and the id and instruction of its frame


class CallHooks:
    """Hooks on a GPU's process group, which see every call. Torch has them from 2.14.

    They note the line of a call from autograd's threads, which have no frames of their own. Where
    the recorder does not say when a GPU starts a call, they also put an event on the stream
    before it. The events are queried only when the device seems stuck.
    """

    def __init__(self, group: Any, lanes: Mapping[str, BackendLane], *, marks_starts: bool) -> None:
        self._torch = sys.modules["torch"]
        self._group = group
        self._lanes = lanes  # by device type
        self._marks: dict[int, Mark] = {}  # a ring
        self._events: dict[tuple[int, Any], Any] = {}  # by slot and device, to use again
        self._device = group.bound_device_id
        self._accepted: dict[int, int] = {}  # by slot: the call that the backend has taken
        self._latest = -1
        self._marks_starts = marks_starts
        self._backward_sites: dict[int, tuple[int, Site | None]] = {}  # a ring, by position
        self._main_thread = threading.main_thread().ident
        group.register_pre_hook(_HOOK_ID, self._before_call)
        if marks_starts:
            group.register_post_hook(_HOOK_ID, self._after_call)

    def close(self) -> None:
        self._group.unregister_pre_hook(_HOOK_ID)
        if self._marks_starts:
            self._group.unregister_post_hook(_HOOK_ID)

    def backward_site(self, position: int) -> Site | None:
        noted, site = self._backward_sites.get(position % _MARKS, (None, None))
        return site if noted == position else None

    def find(self, op_id: int) -> Mark | None:
        mark = self._marks.get(op_id % _MARKS)
        return mark if mark and mark.op_id == op_id else None

    def was_refused(self, mark: Mark) -> bool:
        """Whether the backend raised. It may also be still inside the call, connecting to peers."""
        if self._accepted.get(mark.op_id % _MARKS) == mark.op_id:
            return False
        if mark.op_id != self._latest or mark.caller is None:
            return mark.op_id != self._latest
        frame = sys._current_frames().get(mark.caller[0])
        while frame and frame.f_globals is globals():  # it is in one of our hooks just now
            frame = frame.f_back
        return frame is None or (id(frame), frame.f_lasti) != mark.caller[1:]

    def _after_call(self, call: Any) -> None:
        self._accepted[call.op_id % _MARKS] = call.op_id

    def _before_call(self, call: Any) -> None:
        try:
            thread = threading.get_ident()
            if thread != self._main_thread and not threads.side_thread(thread):
                self._note_backward_site(thread)
            if not self._marks_starts:
                return
            op_id = self._latest = call.op_id
            device = getattr(call, "device", None) or self._device_of(call)
            if device is None or device.type not in self._lanes:
                return
            lane, slot, event = self._lanes[device.type], op_id % _MARKS, None
            position = lane.reached + 1
            if not lane.backend.counts and call.name.name not in _NOT_COLLECTIVES:
                lane.hooked_calls += 1
            if device.type != "cpu":
                stream = self._torch.accelerator.current_stream(device)
                if stream.is_capturing():  # it is not queued now, and torch does not record it
                    return
                event = self._events.get((slot, device))
                if event is None:
                    event = self._events[slot, device] = self._torch.Event(device)
                event.record(stream)
            frame = sys._getframe().f_back  # none in autograd's threads
            caller = (thread, id(frame), frame.f_lasti) if frame else None
            self._marks[slot] = Mark(op_id, position, event, caller)
        except Exception as error:
            BLIND_SPOTS.add(SEE_STARTS, error)

    def _note_backward_site(self, thread: int) -> None:
        position = next(lane for lane in self._lanes.values() if lane.backend.queues).reached + 1
        self._backward_sites[position % _MARKS] = position, threads.site_of_thread(thread)

    def _device_of(self, call: Any) -> Any:
        """A barrier has no tensor, and runs where the calls before it did."""
        if tensors := call.input_tensors or call.output_tensors:
            self._device = tensors[0].device
        return self._device


def gpu_in_use(bound_index: int | None) -> dict[str, Any] | None:
    """The GPU that this rank's collectives run on: the one named, or that holds its tensors."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return None
    if os.environ.get("NCCL_MULTI_RANK_GPU_ENABLE") == "1":  # sharing is no fault then
        return None
    index = bound_index
    if index is None:
        used = [each for each in range(cuda.device_count()) if cuda.memory_reserved(each)]
        index = used[0] if len(used) == 1 else _main_threads_device()
    if index is None:
        return None
    return {
        "number": index,
        "uuid": str(cuda.get_device_properties(index).uuid),
        "is_own": str(index) == os.environ.get("LOCAL_RANK"),
    }


def _main_threads_device() -> int | None:
    """Each thread has its own current device, so the watch's thread cannot ask for it."""
    if threading.get_ident() != threading.main_thread().ident:
        return None
    return int(sys.modules["torch"].cuda.current_device())
