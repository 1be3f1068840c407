"""Child processes that use a c10d store for the supervisor, which has no torch."""

from __future__ import annotations

import signal
from datetime import timedelta
from functools import partial

from cclmatrix.ranks.link import Outbox, listen


def serve(outbox: Outbox, address: str) -> None:
    """Host one world's store, as torchrun's agent does, so that it outlives any rank."""
    from torch.distributed import TCPStore  # type: ignore[attr-defined]

    listener = listen(address)  # bound once and kept: two runs cannot get the same port
    port = listener.getsockname()[1]
    start = partial(
        TCPStore,
        address or "localhost",
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )
    try:
        _store = start()
    except NotImplementedError:  # in torch 2.6 only the older server takes a socket
        _store = start(use_libuv=False)
    outbox.send({"port": port})
    while True:
        signal.pause()


def share_port(
    outbox: Outbox, address: str, port: int, task: int, own_port: int, seconds: float
) -> None:
    """Through the store of torchrun's agent, tell every task where the first one listens."""
    from torch.distributed import TCPStore  # type: ignore[attr-defined]

    try:
        store = TCPStore(address, port, is_master=False, timeout=timedelta(seconds=seconds))
        # One torchrun may run several commands in turn, and its store keeps the old keys.
        key = f"cclmatrix/port/{store.add(f'cclmatrix/runs/{task}', 1)}"
        if task == 0:
            store.set(key, str(own_port))
        outbox.send({"port": int(store.get(key))})
    except RuntimeError:
        outbox.send({"port": None})
