"""NCCL programs that are slow or unusual, and correct: `healthy.py FUNCTION SECONDS`.

SECONDS is longer than the timeout.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import torch
import torch.distributed as dist

sys.path.append(str(Path(__file__).parents[2]))
from support.gpus import long_kernel

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
LONG = float(sys.argv[2])


def ones(count=8):
    return torch.ones(count).cuda()


def long_kernels():
    """The host is blocked meanwhile: first on a result, then inside a barrier."""
    long_kernel(LONG)
    dist.all_reduce(tensor)
    tensor.cpu()
    long_kernel(LONG)
    dist.barrier()


def deep_queue():
    for _ in range(30):
        long_kernel(LONG / 30)
        dist.all_reduce(tensor)


def slow_graph_capture():
    """The watch would read the Flight Recorder meanwhile, which queries this group's events."""
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    dist.group.WORLD.allreduce([tensor]).wait()
    with torch.cuda.graph(graph, stream=side):
        dist.all_reduce(tensor)
        time.sleep(LONG)
    for _ in range(3):
        graph.replay()
    dist.all_reduce(tensor)


def late_wait():
    """A receive is posted long before its message is sent."""
    control = dist.new_group([0, 1])
    for pause in (0, LONG):
        if RANK == 0:
            time.sleep(pause)
            dist.send(tensor, 1, control)
        work = dist.irecv(tensor, 0, control) if RANK == 1 else None
        time.sleep(pause * (RANK != 0))
        if work:
            work.wait()


def uneven_sizes():
    """The call from C++ makes the watch compare the recorder's entries too."""
    parts = [ones(rank + 1) for rank in range(SIZE)]
    dist.all_gather(parts, ones(RANK + 1))
    dist.reduce_scatter(ones(RANK + 1), parts)
    dist.group.WORLD.allreduce([tensor]).wait()


def many_shapes():
    pair, _ = dist.new_subgroups(2)
    on_cpu = dist.new_group(backend="gloo")
    both = dist.new_group(backend="cpu:gloo,cuda:nccl")
    side = torch.cuda.Stream()
    for _ in range(3):
        with torch.cuda.stream(side):
            dist.all_reduce(ones(), group=pair)
        dist.all_to_all_single(ones(2 * SIZE), ones(2 * SIZE))
        dist.all_gather([ones() for _ in range(SIZE)], tensor)
        dist.reduce_scatter(tensor, [ones() for _ in range(SIZE)])
        dist.all_gather_object([None] * SIZE, "x" * RANK)
        dist.monitored_barrier(on_cpu)
        dist.all_reduce(torch.ones(2), group=both)
        both.allreduce([tensor]).wait()
        send = dist.P2POp(dist.isend, tensor, (RANK + 1) % SIZE)
        receive = dist.P2POp(dist.irecv, ones(), (RANK - 1) % SIZE)
        for work in dist.batch_isend_irecv([send, receive]):
            work.wait()
    with suppress(RuntimeError, TypeError, ValueError):
        dist.all_reduce(torch.ones(8, dtype=torch.int16).cuda())  # NCCL has no such type
    torch.cuda.synchronize()
    time.sleep(LONG)  # what has finished, or was refused, must not look stuck
    dist.barrier()
    dist.destroy_process_group(pair)


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
tensor = ones()
dist.all_reduce(tensor)
torch.cuda.synchronize()
globals()[sys.argv[1]]()
torch.cuda.synchronize()
dist.destroy_process_group()
