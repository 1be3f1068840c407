"""Supervisors that meet over loopback. tests/e2e has them on hosts of their own, with ranks."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from cclmatrix.errors import CannotRunHere
from cclmatrix.ranks.diagnosis.mismatch import blame_versions
from cclmatrix.ranks.nodes import rendezvous
from cclmatrix.ranks.nodes.placement import Placement
from cclmatrix.ranks.spec import Environment, Setup


def setup_of(task, **environment):
    return Setup(
        backend="nccl",
        torch_backend="nccl",
        device="cuda",
        ranks=2,
        reason="",
        environment=replace(
            Environment(host=f"h{task}", python="3.12.1", torch="2.13.0", library="NCCL 2.30.7"),
            **environment,
        ),
    )


@pytest.fixture
def meet():
    """Each task's cluster, or its error, given what each task brings."""
    clusters = []

    def join(task, ready, tasks, seconds):
        address, port = reserved.getsockname()
        placement = Placement(
            engine="srun",
            task=task,
            tasks=tasks,
            local_task=0,
            local_tasks=1,
            address=address,
            port=port,
        )
        clusters.append(cluster := rendezvous.join(placement, ready, seconds, None))
        return cluster

    def meet(ready_by_task, tasks=3, seconds=30):
        with ThreadPoolExecutor(tasks) as pool:
            futures = [pool.submit(join, *each, tasks, seconds) for each in ready_by_task.items()]
        return [future.exception() or future.result() for future in futures]

    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        yield meet
    for cluster in clusters:
        cluster.close()


def listen_until(cluster, condition, silence_limit=60):
    until = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < until
        list(cluster.exchange(silence_limit))
        time.sleep(0.01)


def test_the_second_node_leads_once_the_first_is_gone(meet):
    first, second, third = meet({task: setup_of(task) for task in range(3)})
    assert [list(node.ranks) for node in third.nodes] == [[0, 1], [2, 3], [4, 5]]
    assert (first.leads, second.leads, third.leads) == (True, False, False)
    first.close()
    for cluster in (second, third):
        listen_until(cluster, lambda cluster=cluster: cluster.lost)
    assert (second.leads, third.leader, second.unreachable_ranks) == (True, 1, {0, 1})


def test_a_silent_node_is_lost(meet):
    first, _ = meet({task: setup_of(task) for task in range(2)}, tasks=2)
    listen_until(first, lambda: first.lost, silence_limit=0.1)
    assert first.lost == {1}


@pytest.mark.parametrize("status", [0, 1])
def test_the_leaders_last_words_may_all_arrive_at_once(meet, status):
    first, second = meet({task: setup_of(task) for task in range(2)}, tasks=2)
    first.tell_all({"type": "end", "diagnosis": None})
    first.tell_all({"type": "status", "status": status})
    first.close()
    listen_until(second, lambda: second.lost)
    assert (second.leads, second.share_status(0, seconds=1)) == (False, status)


def test_the_odd_version_is_named(meet):
    ready = {0: setup_of(0, library="NCCL 2.27.3"), 1: setup_of(1), 2: setup_of(2, python="3.12.9")}
    finding = blame_versions(meet(ready)[2].nodes)
    assert (finding.culprits, finding.tie) == ([0, 1], False)
    assert "ranks 0, 1 on h0 have torch 2.13.0, NCCL 2.27.3" in finding.summary


def test_one_nodes_error_ends_them_all(meet):
    errors = meet({0: setup_of(0), 1: setup_of(1), 2: CannotRunHere("no GPU")})
    assert [(type(error), "no GPU" in str(error)) for error in errors] == [
        (CannotRunHere, True)
    ] * 3


@pytest.mark.parametrize("absent", [0, 2])
def test_a_task_that_never_comes_is_reported_once(meet, absent):
    errors = meet({task: setup_of(task) for task in range(3) if task != absent}, seconds=1)
    assert [(error.absent, error.reports_here) for error in errors] == [
        ([absent], True),
        ([absent], False),
    ]
