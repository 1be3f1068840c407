"""Read from each function's arguments what its ranks must agree on.

Each reader has the parameters of torch's function and returns a plain tuple in the order of
`Arguments`: it runs on every call, and is the key under which the call is remembered. Keywords
that make no difference to the peers, such as `config`, are ignored.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

Values = tuple[Any, ...]
Reader = Callable[..., Values]
_SUM = "SUM"


class Arguments(NamedTuple):
    group: Any
    is_async: bool
    on_cpu: bool | None = None  # None: the call takes no tensor
    dtype: Any = None
    element_count: int | tuple[int, ...] | None = None
    reduce_op: Any = None
    other_rank: int | None = None  # the root, or the other end of a message
    other_group_rank: int | None = None
    sends: int | tuple[int, ...] | None = None  # one number is a total, shared out evenly
    receives: int | tuple[int, ...] | None = None
    tag: int = 0
    timeout: timedelta | float | None = None


def _counts(tensors: Sequence[Any]) -> tuple[int, ...]:
    return tuple([tensor.numel() for tensor in tensors])


def _shares(tensor: Any, rows: Sequence[int] | None) -> int | tuple[int, ...]:
    if rows is None or len(rows) == 0:
        return int(tensor.numel())
    row = tensor.shape[1:].numel()
    return tuple([int(count) * row for count in rows])


def _all_reduce(
    tensor: Any, op: Any = _SUM, group: Any = None, async_op: bool = False, **_: Any
) -> Values:
    return group, async_op, tensor.is_cpu, tensor.dtype, tensor.numel(), op


def _all_reduce_coalesced(
    tensors: Any, op: Any = _SUM, group: Any = None, async_op: bool = False, **_: Any
) -> Values:
    tensors = tensors if isinstance(tensors, list | tuple) else [tensors]
    return group, async_op, tensors[0].is_cpu, tensors[0].dtype, sum(_counts(tensors)), op


def _broadcast(
    tensor: Any,
    src: Any = None,
    group: Any = None,
    async_op: bool = False,
    group_src: Any = None,
    **_: Any,
) -> Values:
    root = 0 if src is None and group_src is None else src
    return group, async_op, tensor.is_cpu, tensor.dtype, tensor.numel(), None, root, group_src


def _reduce(
    tensor: Any,
    dst: Any = None,
    op: Any = _SUM,
    group: Any = None,
    async_op: bool = False,
    group_dst: Any = None,
    **_: Any,
) -> Values:
    return group, async_op, tensor.is_cpu, tensor.dtype, tensor.numel(), op, dst, group_dst


def _gather(
    tensor: Any,
    gather_list: Any = None,
    dst: Any = None,
    group: Any = None,
    async_op: bool = False,
    group_dst: Any = None,
    **_: Any,
) -> Values:
    return _broadcast(tensor, dst, group, async_op, group_dst)


def _gather_single(tensor: Any, gather_tensor: Any = None, *args: Any, **kwargs: Any) -> Values:
    return _gather(tensor, None, *args, **kwargs)


def _scatter(
    tensor: Any,
    scatter_list: Any = None,
    src: Any = None,
    group: Any = None,
    async_op: bool = False,
    group_src: Any = None,
    **_: Any,
) -> Values:
    return _broadcast(tensor, src, group, async_op, group_src)


def _all_gather(
    tensor_list: Any, tensor: Any, group: Any = None, async_op: bool = False, **_: Any
) -> Values:
    # Chunks may be uneven, but every rank must expect the same ones.
    return group, async_op, tensor.is_cpu, tensor.dtype, _counts(tensor_list)


def _all_gather_single(
    output_tensor: Any, input_tensor: Any, group: Any = None, async_op: bool = False, **_: Any
) -> Values:
    return group, async_op, input_tensor.is_cpu, input_tensor.dtype, input_tensor.numel()


def _all_gather_coalesced(
    output_tensor_lists: Any,
    input_tensor_list: Any,
    group: Any = None,
    async_op: bool = False,
    **_: Any,
) -> Values:
    return _all_reduce_coalesced(input_tensor_list, None, group, async_op)


def _reduce_scatter(
    output: Any,
    input_list: Any,
    op: Any = _SUM,
    group: Any = None,
    async_op: bool = False,
    **_: Any,
) -> Values:
    return group, async_op, output.is_cpu, output.dtype, _counts(input_list), op


def _reduce_scatter_single(
    output: Any, input: Any, op: Any = _SUM, group: Any = None, async_op: bool = False, **_: Any
) -> Values:
    return _all_reduce(output, op, group, async_op)


def _all_to_all(
    output_tensor_list: Any,
    input_tensor_list: Any,
    group: Any = None,
    async_op: bool = False,
    **_: Any,
) -> Values:
    first = input_tensor_list[0]
    sends, receives = _counts(input_tensor_list), _counts(output_tensor_list)
    return group, async_op, first.is_cpu, first.dtype, None, None, None, None, sends, receives


def _all_to_all_single(
    output: Any,
    input: Any,
    output_split_sizes: Any = None,
    input_split_sizes: Any = None,
    group: Any = None,
    async_op: bool = False,
    **_: Any,
) -> Values:
    sends, receives = _shares(input, input_split_sizes), _shares(output, output_split_sizes)
    return group, async_op, input.is_cpu, input.dtype, None, None, None, None, sends, receives


def _barrier(
    group: Any = None, async_op: bool = False, device_ids: Any = None, timeout: Any = None, **_: Any
) -> Values:
    return (group, async_op) if timeout is None else Arguments(group, async_op, timeout=timeout)


def _monitored_barrier(group: Any = None, timeout: Any = None, *_: Any, **__: Any) -> Values:
    return Arguments(group, is_async=False, timeout=timeout)


def _isend(
    tensor: Any, dst: Any = None, group: Any = None, tag: int = 0, group_dst: Any = None, **_: Any
) -> Values:
    count = tensor.numel()
    return group, True, tensor.is_cpu, tensor.dtype, count, None, dst, group_dst, None, None, tag


def _irecv(
    tensor: Any, src: Any = None, group: Any = None, tag: int = 0, group_src: Any = None, **_: Any
) -> Values:
    return _isend(tensor, src, group, tag, group_src)


# Of several names the first that torch has is watched; the others call it. So do send, recv and
# the object collectives, whose inner calls agree even where the objects differ.
READERS: dict[tuple[str, ...], Reader] = {
    ("all_reduce",): _all_reduce,
    ("all_reduce_coalesced",): _all_reduce_coalesced,
    ("broadcast",): _broadcast,
    ("reduce",): _reduce,
    ("gather",): _gather,
    ("scatter",): _scatter,
    ("all_gather",): _all_gather,
    ("all_gather_single", "all_gather_into_tensor"): _all_gather_single,
    ("all_gather_coalesced",): _all_gather_coalesced,
    ("reduce_scatter",): _reduce_scatter,
    ("reduce_scatter_single", "reduce_scatter_tensor"): _reduce_scatter_single,
    ("all_to_all",): _all_to_all,
    ("all_to_all_single",): _all_to_all_single,
    ("barrier",): _barrier,
    ("monitored_barrier",): _monitored_barrier,
    ("isend",): _isend,
    ("irecv",): _irecv,
}
# Only newer releases have these.
OPTIONAL_READERS: dict[tuple[str, ...], Reader] = {("gather_single",): _gather_single}


def seconds_of(timeout: timedelta | float | None) -> float | None:
    return timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
