"""Work out, from the arguments of `init_process_group`, which world a process is joining."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlsplit


@dataclass(frozen=True, kw_only=True)
class InitCall:
    rank: int
    size: int
    rendezvous: str  # the same text in every rank of one world
    host: str | None  # where the store listens, if it is a TCP store
    backend: str | None


def finds_its_own_rank(given: Mapping[str, Any]) -> bool:
    """MPI does, and so may a rendezvous that a library has registered, such as xla://."""
    scheme = urlsplit(given.get("init_method") or "env://").scheme
    return given.get("backend") == "mpi" or scheme not in ("env", "tcp", "file")


def read_init_call(given: Mapping[str, Any], env: Mapping[str, str]) -> InitCall:
    """Follows torch's rules. Raises `LookupError` or `ValueError` without a rank or a size."""
    url = urlsplit(given.get("init_method") or "env://")
    query = dict(parse_qsl(url.query))
    rank, size = (
        int(given[name] if given.get(name, -1) != -1 else query.get(name) or env[name.upper()])
        for name in ("rank", "world_size")
    )
    if (store := given.get("store")) is not None:
        while hasattr(store, "underlying_store"):  # a PrefixStore
            store = store.underlying_store
        host, port, path = (getattr(store, name, None) for name in ("host", "port", "path"))
    elif url.scheme == "env":
        host, port, path = env.get("MASTER_ADDR"), env.get("MASTER_PORT"), None
    else:
        host, port, path = url.hostname, url.port, url.path if url.scheme == "file" else None
    # The host is left out, because ranks spell it differently: 0.0.0.0, localhost or a name.
    rendezvous = f"port {port}" if port else os.path.realpath(path) if path else "a custom store"
    backend = given.get("backend")
    return InitCall(
        rank=rank, size=size, rendezvous=rendezvous, host=host, backend=backend and str(backend)
    )
