"""A healthy script must never fail because it is watched."""

import pytest
from support.scripts import run_script, verdict

LEGAL = {
    "shapes and sizes": """
        dist.broadcast(torch.ones(6) if rank == 0 else torch.ones(2, 3), 0)
        dist.all_to_all_single(
            torch.empty(10, 2), torch.ones(4 * (rank + 1), 2), [1, 2, 3, 4], [rank + 1] * 4
        )
        dist.gather(t, [t.clone() for _ in range(size)] if rank == 0 else None)
        dist.scatter(t, [t] * size if rank == 1 else None, src=1)
        dist.all_reduce(torch.ones(0))
        dist.all_reduce(torch.eye(4)[: rank + 1].sum(0).to_sparse())
    """,
    "spellings": """
        group = None if rank else dist.group.WORLD
        dist.all_reduce(t) if rank else dist.all_reduce(tensor=t, op=dist.ReduceOp.SUM)
        dist.all_reduce(t, dist.ReduceOp(dist.ReduceOp.MAX) if rank else dist.ReduceOp.MAX, group)
        dist.all_reduce(t) if rank else dist.all_reduce(t, async_op=True).wait()
        dist.all_reduce(t) if rank else dist.group.WORLD.allreduce([t]).wait()
        dist.barrier()
        odd = dist.new_group([1, 3])
        dist.broadcast(t, 3, odd) if rank != 1 else dist.broadcast(t, group=odd, group_src=1)
    """,
    "objects": """
        dist.all_gather_object([None] * size, "x" * 100 * rank)
        dist.gather_object(rank * [0], [None] * size if rank == 0 else None)
        dist.broadcast_object_list(["a" * 999 if rank == 0 else None])
        dist.scatter_object_list([None], ["", "a", "b" * 99, 4] if rank == 0 else None)
        if rank == 0: dist.send_object_list([{1: 2}], 1)
        if rank == 1: dist.recv_object_list([None], 0)
    """,
    "messages": """
        if rank == 0:
            for work in [dist.isend(t, 1, tag=1), dist.isend(t.int(), 1, tag=2)]: work.wait()
        if rank == 1:
            dist.recv(t.int(), 0, tag=2), dist.recv(t, 0, tag=1)
        for _ in range(2):
            if rank == 2: dist.send(t, 3), dist.send(t.int(), 3)
            if rank == 3: dist.recv(t), dist.recv(t.int(), 2)
        dist.monitored_barrier()
        ring = [(dist.isend, (rank + 1) % size), (dist.irecv, (rank - 1) % size)]
        for work in dist.batch_isend_irecv([dist.P2POp(op, t.clone(), to) for op, to in ring]):
            work.wait()
        dist.all_reduce(t)
        if rank == 0: dist.group.WORLD.send([t], 1, 9).wait()
        if rank == 1: dist.group.WORLD.recv([t], 0, 9).wait()
        dist.barrier(), dist.all_reduce(t), dist.broadcast(t, 0)
    """,
    "groups": """
        one, other = dist.new_group(), dist.new_group()
        calls = [(t, one), (t.int(), other)][:: 1 if rank % 2 else -1]
        for work in [dist.all_reduce(x, group=g, async_op=True) for x, g in calls]: work.wait()
        half = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
        dist.all_reduce(torch.ones(rank // 2 + 1), group=half)
        if rank < 2: dist.barrier(dist.new_group([0, 1], use_local_synchronization=True))
        dist.barrier()
        dist.destroy_process_group()
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        dist.all_reduce(torch.ones(rank + 1))
    """,
    "errors that are caught": """
        from contextlib import suppress
        if rank == 2:
            with suppress(TypeError): dist.all_reduce([t])
            with suppress(ValueError): dist.all_reduce(t.cfloat(), dist.ReduceOp.MAX)
            with suppress(ValueError): dist.send(t, None)
        with suppress(RuntimeError): dist.all_reduce(t.short())
        dist.all_reduce(t)
    """,
    "RPC beside the world": """
        from torch.distributed import rpc
        options = rpc.TensorPipeRpcBackendOptions(init_method=f"file://{__file__}.store")
        rpc.init_rpc(f"worker{rank}", rank=rank, world_size=size, rpc_backend_options=options)
        dist.all_reduce(t), dist.barrier()
        rpc.shutdown()
    """,
    "threads and forks": """
        from concurrent.futures import ThreadPoolExecutor
        def work(group, tensor):
            for _ in range(50): dist.all_reduce(tensor, group=group)
        with ThreadPoolExecutor() as pool:
            list(pool.map(work, [dist.new_group(), dist.new_group()], [t, t.int()]))
        if os.fork() == 0: raise SystemExit(3)
        os.wait()
        assert sum(torch.utils.data.DataLoader(range(4), num_workers=1)) == 6
    """,
}


@pytest.mark.parametrize("name", LEGAL)
def test_legal_differences_pass(tmp_path, name):
    outcome = run_script(tmp_path, LEGAL[name])
    assert outcome.diagnosis is None, outcome.diagnosis.text
    assert outcome.operations > 8
    assert outcome.blind_spots == ()


def test_only_waiting_counts_against_the_timeout(tmp_path):
    body = """
    time.sleep(2.5 * (rank == 2))
    work = dist.all_reduce(t, async_op=True)
    time.sleep(2.5 * (rank != 2))
    work.wait()
    """
    assert verdict(run_script(tmp_path, body, timeout=1.5)) is None


def test_more_calls_than_the_journal_holds(tmp_path):
    body = "for step in range(20_000): dist.all_reduce(t[: step % 7])"
    outcome = run_script(tmp_path, body, ranks=1)
    assert (outcome.diagnosis, outcome.operations) == (None, 20_001)


def test_a_script_may_choose_its_own_rendezvous(tmp_path):
    body = f"""
    import socket
    store = dist.FileStore({str(tmp_path / "store")!r})
    if rank == 0:
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        store.set("port", str(holder.getsockname()[1]))
    os.environ["MASTER_PORT"] = store.get("port").decode()
    dist.init_process_group("gloo")
    dist.barrier()
    """
    assert verdict(run_script(tmp_path, body, ranks=2, join=False)) is None
