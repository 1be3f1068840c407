"""Wrap the functions that make and destroy groups. Ranks wait for each other in those too."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from cclmatrix.ranks.watch import torch_api
from cclmatrix.ranks.watch.blind_spots import BLIND_SPOTS
from cclmatrix.ranks.watch.calls import (
    DEFAULT_GROUP,
    DESTROY,
    NEW_GROUP,
    RENDEZVOUS,
    destroy_channel,
)
from cclmatrix.ranks.watch.groups import group_title
from cclmatrix.ranks.watch.recorder import RECORDER, current_site

__tracebackhide__ = True

Given = dict[str, Any]  # a call's arguments, by name


def wrap(c10d: Any) -> None:
    contexts: dict[str, Callable[[Given], AbstractContextManager[None]]] = {
        RENDEZVOUS: _joining,
        NEW_GROUP: _adding,
        "split_group": _adding,
        "shrink_group": _forgetting,
        DESTROY: _destroying,
    }
    if torch_api.find(torch_api.CREATE_GROUP):
        contexts[torch_api.CREATE_GROUP.path] = _connecting
    if torch_api.find(torch_api.ABORT_GROUP):
        contexts[torch_api.ABORT_GROUP.path] = _forgetting
    for name, context in contexts.items():
        if hasattr(c10d, name):
            setattr(c10d, name, _surround(getattr(c10d, name), context))


def _surround(
    original: Callable[..., Any], context: Callable[[Given], AbstractContextManager[None]]
) -> Callable[..., Any]:
    parameters = list(inspect.signature(original).parameters)

    @functools.wraps(original)
    def surrounded(*args: Any, **kwargs: Any) -> Any:
        problem = None
        if context is _joining and RECORDER.before_init:
            with BLIND_SPOTS.guard("join a world"):
                RECORDER.before_init(dict(zip(parameters, args, strict=False), **kwargs))
        with ExitStack() as stack:
            if RECORDER.active:
                try:
                    given = dict(zip(parameters, args, strict=False), **kwargs)
                    stack.enter_context(context(given))
                except Exception as error:
                    problem = f"{type(error).__name__}: {error}"
            result = original(*args, **kwargs)  # if torch refuses it too, the caller was at fault
        if problem:
            BLIND_SPOTS.add(f"follow {original.__name__}", problem)
        return result

    return surrounded


@contextmanager
def _joining(given: Given) -> Iterator[None]:
    RECORDER.known.clear()
    RECORDER.bound_device = _device_index(given.get("device_id"))
    port = str(given.get("init_method") or "").partition("?")[0].rpartition(":")[2]
    port = port if port.isdigit() else os.environ.get("MASTER_PORT", "")
    if RECORDER.store_port not in (None, port):
        # The script chose a port of its own, so its rank 0 has to host the store.
        os.environ.pop("TORCHELASTIC_USE_AGENT_STORE", None)
    if given.get("world_size", -1) not in (-1, RECORDER.size) or given.get("backend") == "fake":
        yield
        return
    everyone = tuple(range(RECORDER.size))
    with RECORDER.waiting_for_peers(
        RENDEZVOUS,
        channel=RENDEZVOUS,
        members=everyone,
        group=DEFAULT_GROUP,
        position=next(RECORDER.worlds),
    ):
        yield
    RECORDER.has_joined = True
    _find_new_groups()
    with BLIND_SPOTS.guard("tell which backend was started"):
        RECORDER.outbox.send({"type": "joined", "backend": RECORDER.c10d.get_backend_config()})


def _device_index(device: Any) -> int | None:
    return device if isinstance(device, int) else getattr(device, "index", None)


@contextmanager
def _adding(_: Given) -> Iterator[None]:
    yield
    _find_new_groups()


def _find_new_groups() -> None:
    """Now, because their first call may come from C++."""
    with RECORDER.lock, BLIND_SPOTS.guard("follow some groups"):
        RECORDER.groups.all()
        RECORDER.known.clear()  # a new group can change the title of an older one


def _connecting(given: Given) -> AbstractContextManager[None]:
    subgroup = tuple(map(int, given["global_ranks_in_group"]))  # empty for the default group
    with RECORDER.lock:
        members = subgroup or tuple(range(RECORDER.size))
        channel = RECORDER.groups.creating(given["group_name"], members, current_site())
        if RECORDER.rank not in subgroup or RECORDER.groups.find(None) is None:
            return nullcontext()
    return RECORDER.waiting_for_peers(
        NEW_GROUP, channel=channel, members=members, group=group_title(members)
    )


@contextmanager
def _destroying(given: Given) -> Iterator[None]:
    """NCCL waits here for its peers."""
    with RECORDER.lock:
        group = RECORDER.groups.find(given.get("group"))
    if group is None:
        yield
        return
    channel, members, title = destroy_channel(group.channel), group.members, group.title
    del group  # or the backend would outlive this call
    with (
        RECORDER.waiting_for_peers(DESTROY, channel=channel, members=members, group=title),
        _forgetting(given),
    ):
        yield


@contextmanager
def _forgetting(_: Given) -> Iterator[None]:
    RECORDER.before_destroy()
    RECORDER.known.clear()
    try:
        yield
    finally:
        with RECORDER.lock, BLIND_SPOTS.guard("follow some groups"):
            RECORDER.groups.forget_destroyed()
