"""Backends with one planted fault each, over real Gloo. Importing this registers them."""

import os
import threading

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _create_work_from_future


def finished(*results):
    future = torch.futures.Future()
    future.set_result(list(results))
    return _create_work_from_future(future)


class Faithful(dist.ProcessGroup):
    """Only some operations, as a user's own backend may have."""

    def __init__(self, store, rank, size, timeout):
        super().__init__(rank, size)
        self.gloo = dist.ProcessGroupGloo(store, rank, size, timeout)

    def getBackendName(self):
        return type(self).__name__.lower()

    def allreduce(self, tensors, opts):
        self.gloo.allreduce(tensors, opts).wait()
        return self.after(tensors[0])

    def broadcast(self, tensors, opts):
        self.gloo.broadcast(tensors, opts).wait()
        return self.after(tensors[0])

    def allgather(self, outputs, inputs, opts=None):
        self.gloo.allgather(outputs, inputs).wait()
        return self.after(outputs[0][-1])

    def barrier(self, opts=None):
        return self.gloo.barrier()

    def after(self, result):
        return finished(result)


class DroppedRank(Faithful):
    """The last rank's contribution is replaced by a value that changes nothing."""

    def allreduce(self, tensors, opts):
        tensor, op = tensors[0], opts.reduceOp
        if self.rank() == self.size() - 1:
            limits = (torch.finfo if tensor.is_floating_point() else torch.iinfo)(tensor.dtype)
            neutral = [("PRODUCT", 1), ("MIN", limits.max), ("MAX", limits.min)]
            if op == dist.ReduceOp.BAND:
                tensor.zero_().bitwise_not_()
            else:
                tensor.fill_(next((v for n, v in neutral if op == getattr(dist.ReduceOp, n)), 0))
        return super().allreduce(tensors, opts)


class SwappedChunks(Faithful):
    def allgather(self, outputs, inputs, opts=None):
        first, second, *rest = outputs[0]
        return super().allgather([[second, first, *rest]], inputs)


class WrongLast(Faithful):
    """One bit, on one rank."""

    def after(self, result):
        if self.rank() == 1 and result.numel():
            result[-1:].view(torch.uint8)[0] ^= 1
        return finished()


class LateResult(Faithful):
    """`wait()` returns before the result is in place."""

    def allreduce(self, tensors, opts):
        if not opts.asyncOp:
            return super().allreduce(tensors, opts)
        result = tensors[0].clone()
        self.gloo.allreduce([result], opts).wait()
        timer = threading.Timer(5.0, tensors[0].copy_, [result])
        timer.daemon = True
        timer.start()
        return finished()


class Overrun(Faithful):
    """Works on one element more than it was given, so it writes what a peer has there."""

    def allreduce(self, tensors, opts):
        return super().allreduce([one_longer(tensors[0])], opts)

    def broadcast(self, tensors, opts):
        return super().broadcast([one_longer(tensors[0])], opts)


class SpoiledInput(Faithful):
    def allgather(self, outputs, inputs, opts=None):
        work = super().allgather(outputs, inputs)
        inputs[0].zero_()
        return work


class OpenBarrier(Faithful):
    def barrier(self, opts=None):
        return finished()


class Stuck(Faithful):
    def broadcast(self, tensors, opts):
        if self.rank() == 1:
            threading.Event().wait()
        return super().broadcast(tensors, opts)


class Quitter(Faithful):
    def broadcast(self, tensors, opts):
        os._exit(0)


def one_longer(tensor):
    return tensor.as_strided([tensor.numel() + 1], [1])


for backend in (Faithful, *Faithful.__subclasses__()):
    dist.Backend.register_backend(backend.__name__.lower(), backend, devices=["cpu"])
