"""The environment of each rank: torchrun's variables, and a few defaults."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Mapping

from cclmatrix.ranks import processes
from cclmatrix.ranks.nodes.cluster import Cluster
from cclmatrix.ranks.sharing import with_shared_gpus
from cclmatrix.ranks.spec import Entry, ScriptProgram
from cclmatrix.ranks.watch import torch_api


def for_each_rank(
    inherited: Mapping[str, str], program: Entry | ScriptProgram, cluster: Cluster, store_port: int
) -> Iterator[dict[str, str]]:
    own = cluster.own
    if own.shared_gpus:
        inherited = with_shared_gpus(inherited, own.shared_gpus)
    hosts = list(dict.fromkeys(node.host for node in cluster.nodes))
    neighbours = [rank for node in cluster.nodes if node.host == own.host for rank in node.ranks]
    shared = {
        **_defaults(program, cluster),
        **torch_api.recorder_variables(own.environment.torch_release, inherited),
        **inherited,
        "WORLD_SIZE": cluster.size,
        "ROLE_WORLD_SIZE": cluster.size,
        "ROLE_NAME": "default",
        "LOCAL_WORLD_SIZE": len(neighbours),
        "GROUP_RANK": hosts.index(own.host),
        "GROUP_WORLD_SIZE": len(hosts),
        "MASTER_ADDR": cluster.address,
        "MASTER_PORT": store_port,
        "TORCHELASTIC_RUN_ID": uuid.uuid4(),
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": 0,
        "TORCHELASTIC_USE_AGENT_STORE": True,
    }
    for local_rank, rank in enumerate(own.ranks, cluster.local_task * own.rank_count):
        gpu = local_rank % own.shared_gpus if own.shared_gpus else local_rank
        variables = {**shared, "RANK": rank, "ROLE_RANK": rank, "LOCAL_RANK": gpu}
        yield {name: str(value) for name, value in variables.items()}


def _defaults(program: Entry | ScriptProgram, cluster: Cluster) -> dict[str, str]:
    defaults = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
    if isinstance(program, Entry) and len(cluster.nodes) == 1 and processes.ON_LINUX:
        defaults["GLOO_SOCKET_IFNAME"] = "lo"  # the host's name need not resolve
    return defaults
