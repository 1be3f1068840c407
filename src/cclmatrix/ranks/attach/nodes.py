"""Find the watchers of a world's other machines. They meet as the tasks of `smoke` do."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import replace

from cclmatrix.errors import CclmatrixError
from cclmatrix.ranks.attach.init_call import InitCall
from cclmatrix.ranks.nodes import rendezvous
from cclmatrix.ranks.nodes.cluster import Cluster
from cclmatrix.ranks.nodes.placement import Placement, derived_port
from cclmatrix.ranks.spec import Setup

_PORT_LOCKS: dict[tuple[int, int], threading.Lock] = defaultdict(threading.Lock)


def placement_of(
    call: InitCall, env: Mapping[str, str], task: Placement | None
) -> Placement | None:
    """Which of a world's equal shares holds this rank. None if the world is all on this machine.

    `env` is the rank's. `task` is the watcher's own place, if srun or torchrun started it.
    """
    on_this_node = env.get("LOCAL_WORLD_SIZE", "")
    if env.get("WORLD_SIZE") == str(call.size) and on_this_node.isdecimal() and int(on_this_node):
        engine, share = "torchrun", int(on_this_node)
        if share == call.size and task and task.engine == engine and task.tasks == call.size:
            share = 1  # `torchrun --no-python cclmatrix watch`: a watcher for each rank
    elif task and call.size % task.tasks == 0:
        engine, share = task.engine, call.size // task.tasks
        if task.local_tasks < task.tasks and rendezvous.is_loopback(call.host or ""):
            return None
    else:
        return None
    address = call.host or env.get("MASTER_ADDR") or (task.address if task else None)
    if share >= call.size or not address:
        return None
    index, count = call.rank // share, call.size // share
    if engine == "torchrun" and share > 1 and env.get("GROUP_WORLD_SIZE", "").isdecimal():
        index, count = int(env["GROUP_RANK"]), int(env["GROUP_WORLD_SIZE"])  # shares may differ
    run = f"watch {call.rendezvous} {call.size}"
    return Placement(
        engine=engine,
        task=index,
        tasks=count,
        local_task=0,
        local_tasks=share,
        address=address,
        port=derived_port(run),
        run=run,
    )


def meet(placement: Placement, setup: Setup, timeout: float) -> Future[Cluster]:
    """In the background, because the ranks do not wait for it and must be read meanwhile."""
    future: Future[Cluster] = Future()
    share = replace(setup, ranks=placement.local_tasks)

    def join() -> None:
        try:
            with _PORT_LOCKS[placement.port, placement.task]:  # successive worlds take turns
                future.set_result(rendezvous.join(placement, share, timeout, lambda _: None))
        except CclmatrixError as error:
            future.set_exception(error)

    threading.Thread(target=join, daemon=True).start()
    return future
