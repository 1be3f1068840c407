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

from cclmatrix.smoke.trial import Trial

Call = Callable[[], Any]
OPERATIONS: dict[str, Callable[[Trial], Call]] = {}


def finish(call: Call) -> None:
    """Make the call, and wait for whatever it started."""
    started = call()
    for work in started if isinstance(started, list) else [started]:
        if work is not None:
            work.wait()


def _operation(prepare: Callable[[Trial], Call]) -> Callable[[Trial], Call]:
    OPERATIONS[prepare.__name__] = prepare
    return prepare


def _counts(trial: Trial, turn: int = 0) -> list[int]:
    """The size of each rank's chunk. Uneven sizes include zero once there are three ranks."""
    count, ranks = trial.count(trial.team.size), trial.team.ranks
    if trial.case.size != "uneven":
        return [count for _ in ranks]
    return [(count + rank + turn) * ((rank + turn + 1) % 3) for rank in ranks]


def _despite_notice(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """torch says that the coalesced calls "will be deprecated", but names no successor."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*_coalesced` will be deprecated", FutureWarning)
        return function(*arguments, **options)


@_operation
def all_reduce(trial: Trial) -> Call:
    count, values = trial.count(), trial.values
    tensor = trial.in_place(values.contribution(count), values.reduced(count))
    return partial(dist.all_reduce, tensor, **trial.options())


@_operation
def all_reduce_coalesced(trial: Trial) -> Call:
    tensors = [
        trial.in_place(trial.values.contribution(count, part), trial.values.reduced(count, part))
        for part, count in enumerate((trial.count(2), min(trial.count(2), 7)))
    ]
    return partial(_despite_notice, dist.all_reduce_coalesced, tensors, **trial.options())


@_operation
def reduce(trial: Trial) -> Call:
    count, values = trial.count(), trial.values
    # torch promises nothing about the other ranks' tensors, and Gloo uses them as scratch space.
    after = values.reduced(count) if trial.is_root else None
    tensor = trial.in_place(values.contribution(count), after)
    return partial(dist.reduce, tensor, trial.team.members[trial.root], **trial.options())


@_operation
def reduce_scatter(trial: Trial) -> Call:
    counts, rank = _counts(trial), trial.team.rank
    inputs = [trial.input(trial.values.contribution(n, part)) for part, n in enumerate(counts)]
    output = trial.output(trial.values.reduced(counts[rank], rank))
    return partial(dist.reduce_scatter, output, inputs, **trial.options())


@_operation
def reduce_scatter_single(trial: Trial) -> Call:
    team, count = trial.team, trial.count(trial.team.size)
    joined = trial.input(*(trial.values.contribution(count, part) for part in team.ranks))
    output = trial.output(trial.values.reduced(count, team.rank))
    function = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
    return partial(function, output, joined, **trial.options())


@_operation
def broadcast(trial: Trial) -> Call:
    chunk = trial.values.sent(trial.count(), by=trial.root)
    tensor = trial.input(chunk) if trial.is_root else trial.output(chunk)
    return partial(dist.broadcast, tensor, trial.team.members[trial.root], **trial.options())


@_operation
def all_gather(trial: Trial) -> Call:
    chunks = [trial.values.sent(count, by=rank) for rank, count in enumerate(_counts(trial))]
    outputs = [trial.output(chunk) for chunk in chunks]
    own = trial.input(chunks[trial.team.rank])
    return partial(dist.all_gather, outputs, own, **trial.options())


@_operation
def all_gather_single(trial: Trial) -> Call:
    chunks = [trial.values.sent(count, by=rank) for rank, count in enumerate(_counts(trial))]
    own = trial.input(chunks[trial.team.rank])
    function = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
    return partial(function, trial.output(*chunks), own, **trial.options())


@_operation
def all_gather_coalesced(trial: Trial) -> Call:
    count = trial.count(trial.team.size)
    chunks = [
        [trial.values.sent(n, by=rank, part=part) for part, n in enumerate((count, min(count, 7)))]
        for rank in trial.team.ranks
    ]
    outputs = [[trial.output(chunk) for chunk in parts] for parts in chunks]
    inputs = [trial.input(chunk) for chunk in chunks[trial.team.rank]]
    return partial(_despite_notice, dist.all_gather_coalesced, outputs, inputs, **trial.options())


@_operation
def gather(trial: Trial) -> Call:
    chunks = [trial.values.sent(count, by=rank) for rank, count in enumerate(_counts(trial))]
    outputs = [trial.output(chunk) for chunk in chunks] if trial.is_root else None
    own = trial.input(chunks[trial.team.rank])
    return partial(dist.gather, own, outputs, trial.team.members[trial.root], **trial.options())


@_operation
def gather_single(trial: Trial) -> Call:
    chunks = [trial.values.sent(count, by=rank) for rank, count in enumerate(_counts(trial))]
    output = trial.output(*chunks) if trial.is_root else None
    own = trial.input(chunks[trial.team.rank])
    function = dist.gather_single  # type: ignore[attr-defined, unused-ignore]  # since torch 2.14
    return partial(function, own, output, trial.team.members[trial.root], **trial.options())


@_operation
def scatter(trial: Trial) -> Call:
    root = trial.root
    chunks = [trial.values.sent(n, by=root, part=rank) for rank, n in enumerate(_counts(trial))]
    inputs = [trial.input(chunk) for chunk in chunks] if trial.is_root else None
    output = trial.output(chunks[trial.team.rank])
    return partial(dist.scatter, output, inputs, trial.team.members[root], **trial.options())


@_operation
def all_to_all(trial: Trial) -> Call:
    rank, values = trial.team.rank, trial.values
    counts = _counts(trial, turn=rank)  # symmetric: as much goes to a peer as comes from it
    inputs = [trial.input(values.sent(n, by=rank, part=peer)) for peer, n in enumerate(counts)]
    outputs = [trial.output(values.sent(n, by=peer, part=rank)) for peer, n in enumerate(counts)]
    return partial(dist.all_to_all, outputs, inputs, **trial.options())


@_operation
def all_to_all_single(trial: Trial) -> Call:
    team, values = trial.team, trial.values
    # Not symmetric, so that mixing up the two lists of splits shows.
    outgoing = _counts(trial, turn=2 * team.rank)
    incoming = [_counts(trial, turn=2 * peer)[team.rank] for peer in team.ranks]
    joined = trial.input(*(values.sent(n, by=team.rank, part=to) for to, n in enumerate(outgoing)))
    output = trial.output(*(values.sent(n, by=by, part=team.rank) for by, n in enumerate(incoming)))
    splits = (incoming, outgoing) if trial.case.size == "uneven" else ()
    return partial(dist.all_to_all_single, output, joined, *splits, **trial.options())


def _ring(trial: Trial, part: int = 0) -> tuple[dict[str, Any], dict[str, Any]]:
    """Arguments for a send to the next rank, and for a receive from the previous one."""
    team, count = trial.team, trial.count()
    outgoing = trial.input(trial.values.sent(count, by=team.rank, part=part))
    incoming = trial.output(trial.values.sent(count, by=team.previous, part=part))
    return (
        {"tensor": outgoing, "dst": team.members[team.next], "group": team.group},
        {"tensor": incoming, "src": team.members[team.previous], "group": team.group},
    )


def in_safe_order(rank: int, send: Call, receive: Call) -> list[Any]:
    """Even ranks send first. On NCCL even an isend holds up what follows until it is received."""
    return [send(), receive()] if rank % 2 == 0 else [receive(), send()]


@_operation
def send_recv(trial: Trial) -> Call:
    send, receive = _ring(trial)

    def call() -> None:
        in_safe_order(trial.team.rank, partial(dist.send, **send), partial(dist.recv, **receive))

    return call


@_operation
def isend_irecv(trial: Trial) -> Call:
    send, receive = _ring(trial)
    calls = partial(dist.isend, **send), partial(dist.irecv, **receive)
    return partial(in_safe_order, trial.team.rank, *calls)


@_operation
def batch_isend_irecv(trial: Trial) -> Call:
    send, receive = _ring(trial)
    batch = [
        dist.P2POp(dist.isend, send["tensor"], send["dst"], trial.team.group),
        dist.P2POp(dist.irecv, receive["tensor"], receive["src"], trial.team.group),
    ]
    return partial(dist.batch_isend_irecv, batch)


@_operation
def recv_any_source(trial: Trial) -> Call:
    send, receive = _ring(trial)

    def call() -> None:
        sending = dist.isend(**send)
        sender = dist.recv(receive["tensor"], group=trial.team.group)
        finish(lambda: sending)
        if sender != receive["src"]:
            raise ValueError(f"recv names rank {sender} as the sender, not {receive['src']}")

    return call


@_operation
def recv_by_tag(trial: Trial) -> Call:
    messages = [(tag, *_ring(trial, part=tag)) for tag in (1, 2)]

    def call() -> list[Any]:
        sends = [dist.isend(**send, tag=tag) for tag, send, _ in messages]
        return sends + [dist.irecv(**receive, tag=tag) for tag, _, receive in reversed(messages)]

    return call
