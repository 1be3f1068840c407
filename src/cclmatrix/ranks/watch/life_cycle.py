"""Wrap the functions that make and destroy groups. Ranks wait for each other in those too."""

from __future__ import annotations

import functools
import inspect
import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from cclmatrix.ranks.watch import torch_api
from cclmatrix.ranks.watch.arguments import seconds_of
from cclmatrix.ranks.watch.blind_spots import BLIND_SPOTS
from cclmatrix.ranks.watch.calls import (
    DEFAULT_GROUP,
    DESTROY,
    NEW_GROUP,
    RENDEZVOUS,
    Call,
    destroy_channel,
)
from cclmatrix.ranks.watch.groups import group_title
from cclmatrix.ranks.watch.recorder import RECORDER
from cclmatrix.ranks.watch.sites import current_site

__tracebackhide__ = True

Given = dict[str, Any]  # a call's arguments, by name
_making = threading.local()


def wrap(c10d: Any) -> None:
    contexts: dict[str, Callable[[Given], AbstractContextManager[None]]] = {
        RENDEZVOUS: _joining,
        NEW_GROUP: _adding,
        "set_timeout": _setting_timeout,
        "split_group": _adding,
        "shrink_group": _forgetting,
        DESTROY: _destroying,
    }
    if torch_api.find(torch_api.CREATE_GROUP):
        contexts[torch_api.CREATE_GROUP.path] = _connecting
    if torch_api.find(torch_api.SET_TIMEOUT):
        contexts[torch_api.SET_TIMEOUT.path] = _setting_timeout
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
    rank, size = (_world_argument(given, name) for name in ("rank", "world_size"))
    if given.get("backend") == "fake" or not RECORDER.groups.can_follow(rank, size):
        yield
        if size > 1 and given.get("backend") != "fake":
            text = (
                "The script gave its ranks other numbers than RANK in one world, which was not "
                "watched. `cclmatrix watch` follows such worlds."
            )
            RECORDER.outbox.send({"type": "warning", "text": text})
        return
    store = _store_key(given, port)
    if store in RECORDER.stores:
        RECORDER.outbox.send({"type": "restarting"})
    RECORDER.worlds[size] += 1
    RECORDER.peer_failed_at = math.inf
    with (
        _own_timeout(given) as timeout,
        RECORDER.waiting_for_peers(
            RENDEZVOUS,
            channel=f"{RENDEZVOUS}:{size}",  # a rank that sits out a world does not count it
            members=tuple(range(size)),
            group=DEFAULT_GROUP,
            position=RECORDER.worlds[size],
            timeout=timeout,
        ),
    ):
        yield
    RECORDER.stores.add(store)
    RECORDER.after_joining()
    RECORDER.has_joined = True
    _find_new_groups()
    with BLIND_SPOTS.guard("tell which backend was started"):
        RECORDER.outbox.send({"type": "joined", "backend": RECORDER.c10d.get_backend_config()})


def _world_argument(given: Given, name: str) -> int:
    """The rank or the size, by torch's rules."""
    if given.get(name, -1) != -1:
        return int(given[name])
    query = dict(parse_qsl(urlsplit(given.get("init_method") or "").query))
    default = RECORDER.rank if name == "rank" else RECORDER.size
    return int(query.get(name) or os.environ.get(name.upper()) or default)


def _store_key(given: Given, port: str) -> object:
    """An id, because a reference would keep the store's port open."""
    return id(given["store"]) if given.get("store") else (given.get("init_method"), port)


@contextmanager
def _own_timeout(given: Given) -> Iterator[float | None]:
    """Remember it for the group that is being made: torch passes on its default in its place."""
    _making.timeout = seconds_of(given.get("timeout")) if RECORDER.is_script else None
    try:
        yield _making.timeout
    finally:
        _making.timeout = None


@contextmanager
def _setting_timeout(given: Given) -> Iterator[None]:
    yield
    with RECORDER.lock, BLIND_SPOTS.guard("follow a group's timeout"):
        if RECORDER.is_script and (group := RECORDER.groups.find(given.get("group"))):
            group.timeout = seconds_of(given["timeout"])
            RECORDER.known.clear()


def _device_index(device: Any) -> int | None:
    return device if isinstance(device, int) else getattr(device, "index", None)


@contextmanager
def _adding(given: Given) -> Iterator[None]:
    with _own_timeout(given):
        yield
    _find_new_groups()


def _find_new_groups() -> None:
    """Now, because their first call may come from C++."""
    with RECORDER.lock, BLIND_SPOTS.guard("follow some groups"):
        RECORDER.groups.all()
        RECORDER.known.clear()  # a new group can change the title of an older one


def _connecting(given: Given) -> AbstractContextManager[None]:
    subgroup = tuple(map(int, given["global_ranks_in_group"]))  # empty for the default group
    name, timeout = given["group_name"], getattr(_making, "timeout", None)
    with RECORDER.lock:
        world = RECORDER.groups.find(None)
        is_followed = (
            world
            if subgroup
            else (
                given["backend"] != "fake"
                and RECORDER.groups.can_follow(given["group_rank"], given["group_size"])
            )
        )
        if not is_followed:
            return nullcontext()
        members = subgroup or tuple(range(given["group_size"]))
        channel = RECORDER.groups.creating(name, members, current_site(), timeout)
    # Other names are made from the list itself, and so is a split of a bound communicator.
    if world and name.isdecimal() and RECORDER.bound_device is None:
        call = Call(
            name=NEW_GROUP,
            channel=f"{world.channel}:{NEW_GROUP}:{name}",
            members=world.members,
            group="",
            ranks=members,
        )
        RECORDER.outbox.send({"type": "new-group", "call": RECORDER.with_caller(call).to_json()})
    if RECORDER.rank not in subgroup:
        return nullcontext()
    return RECORDER.waiting_for_peers(
        NEW_GROUP, channel=channel, members=members, group=group_title(members), timeout=timeout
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
    timeout = group.timeout
    del group  # or the backend would outlive this call
    with (
        RECORDER.waiting_for_peers(
            DESTROY, channel=channel, members=members, group=title, timeout=timeout
        ),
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
