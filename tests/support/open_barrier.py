"""Importing this plants a fault in any backend: its asynchronous barrier waits for nobody."""

import torch.distributed as dist

_barrier = dist.barrier


def _open_barrier(group=None, async_op=False, **options):
    return None if async_op else _barrier(group, **options)


dist.barrier = _open_barrier
