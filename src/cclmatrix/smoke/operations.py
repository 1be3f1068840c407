"""Each tensor operation: which chunks go in, and which must come out.

A function here prepares the tensors and returns the call, for the suite to make once and the
benchmark many times. A call returns what there is to wait for.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch.distributed as dist

from cclmatrix.smoke.operands import Operands
from cclmatrix.smoke.values import Chunk

PreparedCall = Callable[[], Any]
OPERATIONS: dict[str, Callable[[Operands], PreparedCall]] = {}


def finish(call: PreparedCall) -> None:
    """Make the call, and wait for whatever it started."""
    started = call()
    for work in started if isinstance(started, list) else [started]:
        if work is not None:
            work.wait()


def _operation(prepare: Callable[[Operands], PreparedCall]) -> Callable[[Operands], PreparedCall]:
    OPERATIONS[prepare.__name__] = prepare
    return prepare


def _counts(operands: Operands, shift: int = 0) -> list[int]:
    """The size of each rank's chunk. Uneven sizes include zero once there are three ranks."""
    count, ranks = operands.count(operands.group.size), operands.group.ranks
    if operands.case.size != "uneven":
        return [count for _ in ranks]
    return [(count + rank + shift) * ((rank + shift + 1) % 3) for rank in ranks]


def _chunk_of_each_rank(operands: Operands) -> list[Chunk]:
    return [operands.values.sent(count, by=rank) for rank, count in enumerate(_counts(operands))]


def _without_warning(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """torch says that the coalesced calls "will be deprecated", but names no successor."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*_coalesced` will be deprecated", FutureWarning)
        return function(*arguments, **options)


@_operation
def all_reduce(operands: Operands) -> PreparedCall:
    count, values = operands.count(), operands.values
    tensor = operands.in_place(values.contribution(count), values.reduced(count))
    return partial(dist.all_reduce, tensor, **operands.options())


@_operation
def all_reduce_coalesced(operands: Operands) -> PreparedCall:
    values = operands.values
    tensors = [
        operands.in_place(values.contribution(count, part), values.reduced(count, part))
        for part, count in enumerate((operands.count(2), min(operands.count(2), 7)))
    ]
    return partial(_without_warning, dist.all_reduce_coalesced, tensors, **operands.options())


@_operation
def reduce(operands: Operands) -> PreparedCall:
    count, values = operands.count(), operands.values
    # torch promises nothing about the other ranks' tensors, and Gloo uses them as scratch space.
    after = values.reduced(count) if operands.is_root else None
    tensor = operands.in_place(values.contribution(count), after)
    return partial(dist.reduce, tensor, operands.global_root, **operands.options())


@_operation
def reduce_scatter(operands: Operands) -> PreparedCall:
    counts, rank, values = _counts(operands), operands.rank, operands.values
    inputs = [operands.input(values.contribution(n, part)) for part, n in enumerate(counts)]
    output = operands.output(values.reduced(counts[rank], rank))
    return partial(dist.reduce_scatter, output, inputs, **operands.options())


@_operation
def reduce_scatter_single(operands: Operands) -> PreparedCall:
    group, count = operands.group, operands.count(operands.group.size)
    joined = operands.input(*(operands.values.contribution(count, part) for part in group.ranks))
    output = operands.output(operands.values.reduced(count, group.rank))
    function = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
    return partial(function, output, joined, **operands.options())


@_operation
def broadcast(operands: Operands) -> PreparedCall:
    chunk = operands.values.sent(operands.count(), by=operands.root)
    tensor = operands.input(chunk) if operands.is_root else operands.output(chunk)
    return partial(dist.broadcast, tensor, operands.global_root, **operands.options())


@_operation
def all_gather(operands: Operands) -> PreparedCall:
    chunks = _chunk_of_each_rank(operands)
    outputs = [operands.output(chunk) for chunk in chunks]
    own = operands.input(chunks[operands.rank])
    return partial(dist.all_gather, outputs, own, **operands.options())


@_operation
def all_gather_single(operands: Operands) -> PreparedCall:
    chunks = _chunk_of_each_rank(operands)
    own = operands.input(chunks[operands.rank])
    function = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
    return partial(function, operands.output(*chunks), own, **operands.options())


@_operation
def all_gather_coalesced(operands: Operands) -> PreparedCall:
    count, values = operands.count(operands.group.size), operands.values
    chunks = [
        [values.sent(n, by=rank, part=part) for part, n in enumerate((count, min(count, 7)))]
        for rank in operands.group.ranks
    ]
    outputs = [[operands.output(chunk) for chunk in parts] for parts in chunks]
    inputs = [operands.input(chunk) for chunk in chunks[operands.rank]]
    call = partial(dist.all_gather_coalesced, outputs, inputs, **operands.options())
    return partial(_without_warning, call)


@_operation
def gather(operands: Operands) -> PreparedCall:
    chunks = _chunk_of_each_rank(operands)
    outputs = [operands.output(chunk) for chunk in chunks] if operands.is_root else None
    own = operands.input(chunks[operands.rank])
    return partial(dist.gather, own, outputs, operands.global_root, **operands.options())


@_operation
def gather_single(operands: Operands) -> PreparedCall:
    chunks = _chunk_of_each_rank(operands)
    output = operands.output(*chunks) if operands.is_root else None
    own = operands.input(chunks[operands.rank])
    function = dist.gather_single  # type: ignore[attr-defined, unused-ignore]  # since torch 2.14
    return partial(function, own, output, operands.global_root, **operands.options())


@_operation
def scatter(operands: Operands) -> PreparedCall:
    root, values = operands.root, operands.values
    chunks = [values.sent(n, by=root, part=rank) for rank, n in enumerate(_counts(operands))]
    inputs = [operands.input(chunk) for chunk in chunks] if operands.is_root else None
    output = operands.output(chunks[operands.rank])
    return partial(dist.scatter, output, inputs, operands.global_root, **operands.options())


@_operation
def all_to_all(operands: Operands) -> PreparedCall:
    rank, values = operands.rank, operands.values
    counts = _counts(operands, shift=rank)  # symmetric: as much goes to a peer as comes from it
    inputs = [operands.input(values.sent(n, by=rank, part=peer)) for peer, n in enumerate(counts)]
    outputs = [operands.output(values.sent(n, by=peer, part=rank)) for peer, n in enumerate(counts)]
    return partial(dist.all_to_all, outputs, inputs, **operands.options())


@_operation
def all_to_all_single(operands: Operands) -> PreparedCall:
    rank, values = operands.rank, operands.values
    # Not symmetric, so that mixing up the two lists of splits shows.
    outgoing = _counts(operands, shift=2 * rank)
    incoming = [_counts(operands, shift=2 * peer)[rank] for peer in operands.group.ranks]
    joined = operands.input(*(values.sent(n, by=rank, part=to) for to, n in enumerate(outgoing)))
    output = operands.output(*(values.sent(n, by=by, part=rank) for by, n in enumerate(incoming)))
    splits = (incoming, outgoing) if operands.case.size == "uneven" else ()
    return partial(dist.all_to_all_single, output, joined, *splits, **operands.options())


def _ring(operands: Operands, part: int = 0) -> tuple[dict[str, Any], dict[str, Any]]:
    """Arguments for a send to the next rank, and for a receive from the previous one."""
    group, count = operands.group, operands.count()
    outgoing = operands.input(operands.values.sent(count, by=group.rank, part=part))
    incoming = operands.output(operands.values.sent(count, by=group.previous, part=part))
    return (
        {"tensor": outgoing, "dst": group.members[group.next], "group": group.process_group},
        {"tensor": incoming, "src": group.members[group.previous], "group": group.process_group},
    )


def in_safe_order(rank: int, send: PreparedCall, receive: PreparedCall) -> list[Any]:
    """Even ranks send first. On NCCL even an isend blocks its stream until it is received."""
    return [send(), receive()] if rank % 2 == 0 else [receive(), send()]


@_operation
def send_recv(operands: Operands) -> PreparedCall:
    send, receive = _ring(operands)

    def call() -> None:
        in_safe_order(operands.rank, partial(dist.send, **send), partial(dist.recv, **receive))

    return call


@_operation
def isend_irecv(operands: Operands) -> PreparedCall:
    send, receive = _ring(operands)
    calls = partial(dist.isend, **send), partial(dist.irecv, **receive)
    return partial(in_safe_order, operands.rank, *calls)


@_operation
def batch_isend_irecv(operands: Operands) -> PreparedCall:
    send, receive = _ring(operands)
    batch = [
        dist.P2POp(dist.isend, send["tensor"], send["dst"], operands.group.process_group),
        dist.P2POp(dist.irecv, receive["tensor"], receive["src"], operands.group.process_group),
    ]
    return partial(dist.batch_isend_irecv, batch)


@_operation
def recv_any_source(operands: Operands) -> PreparedCall:
    send, receive = _ring(operands)

    def call() -> None:
        sending = dist.isend(**send)
        sender = dist.recv(receive["tensor"], group=operands.group.process_group)
        finish(lambda: sending)
        if sender != receive["src"]:
            raise ValueError(f"recv names rank {sender} as the sender, not {receive['src']}")

    return call


@_operation
def recv_by_tag(operands: Operands) -> PreparedCall:
    messages = [(tag, *_ring(operands, part=tag)) for tag in (1, 2)]

    def call() -> list[Any]:
        sends = [dist.isend(**send, tag=tag) for tag, send, _ in messages]
        return sends + [dist.irecv(**receive, tag=tag) for tag, _, receive in reversed(messages)]

    return call
