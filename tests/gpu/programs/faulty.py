"""NCCL programs in which one rank misbehaves: `faulty.py FUNCTION`.

A comment at the end of a line names it for the tests.
"""

import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

sys.path.append(str(Path(__file__).parents[2]))
from support.gpus import long_kernel

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
AT_FAULT = RANK == 2


def start(*, eager=False, gpu=None):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) if gpu is None else gpu)
    torch.cuda.set_device(device)
    dist.init_process_group(os.environ.get("BACKEND", "nccl"), device_id=device if eager else None)


def warm_up(**options):
    start(**options)
    dist.all_reduce(ones())
    torch.cuda.synchronize()


def ones(count=8, dtype=torch.float32):
    return torch.ones(count, dtype=dtype).cuda()


def stall(when=True):
    if AT_FAULT and when:
        time.sleep(99)  # stalled


def reduce_and_read(tensor=None, **options):
    tensor = ones() if tensor is None else tensor
    dist.all_reduce(tensor, **options)  # queued
    tensor.cpu()  # blocked


def sleeps():
    warm_up()
    stall()
    reduce_and_read()


def misses_the_first_call():
    start()
    stall()
    reduce_and_read()


def misses_the_first_call_from_cpp():
    start()
    tensor = ones()
    stall()
    dist.group.WORLD.allreduce([tensor]).wait()
    tensor.cpu()


def exits():
    warm_up()
    if AT_FAULT:
        sys.exit()
    reduce_and_read()


def is_killed():
    warm_up()
    if AT_FAULT:
        os.kill(os.getpid(), signal.SIGKILL)
    reduce_and_read()


def raises():
    warm_up()
    if AT_FAULT:
        raise ValueError("bad batch")
    reduce_and_read()


def skips_to_a_barrier():
    warm_up()
    dist.barrier() if AT_FAULT else reduce_and_read()


def passes_another_dtype():
    warm_up()
    reduce_and_read(ones(dtype=torch.int32 if AT_FAULT else torch.float32))


def passes_another_dtype_from_cpp():
    warm_up()
    tensor = ones(dtype=torch.int32 if AT_FAULT else torch.float32)
    dist.group.WORLD.allreduce([tensor]).wait()
    tensor.cpu()


def has_a_stuck_gpu():
    warm_up()
    tensor = ones()
    if AT_FAULT:
        long_kernel(20)
    reduce_and_read(tensor)


def stalls_across_two_groups():
    warm_up(eager=True)
    pair, _ = dist.new_subgroups(2)
    tensor = ones()
    for step in range(3):
        stall(step == 2)
        dist.all_reduce(tensor, group=pair, async_op=True).wait()
        reduce_and_read(tensor)


def stalls_in_a_ring():
    warm_up()
    outgoing, incoming = ones(), ones()
    for step in range(3):
        stall(step == 2)
        send = dist.P2POp(dist.isend, outgoing, (RANK + 1) % SIZE)
        receive = dist.P2POp(dist.irecv, incoming, (RANK - 1) % SIZE)
        for work in dist.batch_isend_irecv([send, receive]):  # batch
            work.wait()
    reduce_and_read(incoming)


def stalls_in_a_pipeline():
    warm_up()
    tensor = ones()
    for step in range(2):
        if RANK > 0:
            dist.recv(tensor, RANK - 1)
            tensor.cpu()
        stall(step == 1)
        if RANK < SIZE - 1:
            dist.send(tensor, RANK + 1)
    reduce_and_read(tensor)


def crosses_two_groups(**descriptions):
    warm_up()
    first = dist.new_group(group_desc=descriptions.get("first"))  # first group
    second = dist.new_group(group_desc=descriptions.get("second"))  # second group
    tensor = ones()
    for group in (first, second, *((second, first) if AT_FAULT else (first, second))):
        dist.all_reduce(tensor, group=group)
    tensor.cpu()


def crosses_two_described_groups():
    crosses_two_groups(first="tensor", second="expert")


def stalls_in_an_all_to_all_on_a_side_stream():
    warm_up(eager=True)
    group, side = dist.new_group([1, 2, 3]), torch.cuda.Stream()
    output, chunks = ones(6), ones(6)
    for step in range(2 * (RANK > 0)):
        stall(step == 1)
        with torch.cuda.stream(side):
            dist.all_to_all_single(output, chunks, group=group)
        side.synchronize()
    dist.barrier()


def stalls_while_the_others_run_ahead():
    warm_up()
    tensor = ones()
    for step in range(200):
        stall(step == 50)
        dist.all_reduce(tensor)
    tensor.cpu()


def stalls_while_the_others_hold_a_handle():
    warm_up()
    stall()
    _handle = dist.all_reduce(ones(), async_op=True)
    torch.cuda.synchronize()


def misses_a_backward_pass():
    start()
    weight = torch.nn.Parameter(ones())
    # DDP's own reducer. DistributedDataParallel would import the compiler on each rank.
    reducer = dist.Reducer([weight], [[0]], [1 << 20], dist.group.WORLD)
    for step in range(3):
        stall(step == 2)
        reducer.prepare_for_forward()
        loss = weight.sum()
        reducer.prepare_for_backward([])
        loss.backward()  # backward
        weight.grad.cpu()


def stalls_after_a_graph_capture():
    warm_up()
    tensor, graph = ones(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(tensor)
    graph.replay()
    stall()
    reduce_and_read(tensor)


def stalls_between_graph_replays():
    warm_up()
    tensor, graph = ones(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(tensor)
    for step in range(5):
        stall(step == 2)
        graph.replay()  # replay
    reduce_and_read(tensor)


def takes_rank_0s_gpu():
    warm_up(gpu=0 if AT_FAULT else None)


def all_take_one_gpu():
    warm_up(gpu=0, eager=True)


globals()[sys.argv[1]]()
