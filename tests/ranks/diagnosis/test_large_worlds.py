"""Worlds larger than a test can start, told to the supervisor's records word by word."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from cclmatrix.ranks.diagnosis.blame import WaitGraph, blame_failure
from cclmatrix.ranks.diagnosis.explain import explain
from cclmatrix.ranks.diagnosis.mismatch import blame_mismatch, first_mismatch
from cclmatrix.ranks.diagnosis.state import WorldState
from cclmatrix.ranks.diagnosis.wording import RankNames
from cclmatrix.ranks.spec import Environment, Node
from cclmatrix.ranks.watch import journal
from cclmatrix.ranks.watch.calls import Call
from cclmatrix.ranks.watch.sites import Site


def nodes(count, each):
    return [
        Node(
            first_rank=index * each,
            rank_count=each,
            backend="nccl",
            environment=Environment(host=f"gpu{index}", python="3.12.1", torch="2.13.0"),
        )
        for index in range(count)
    ]


def enter(world, rank, members, *, name="all_reduce", dtype="float32", line=88):
    call = Call(
        name=name,
        channel=str(members),
        members=members,
        group="default group",
        dtype=dtype,
        count=8,
        site=Site("train.py", line, "step"),
    )
    word = 1 << journal.POSITION_SHIFT | 1 << journal.STEP_BITS | journal.ENTERED
    world.apply(rank, {"type": "joined", "backend": "nccl"}, 0)
    world.apply(rank, {"type": "call", "number": 1, "call": call.to_json()}, 0)
    world.apply(rank, {"type": "journal", "words": [word]}, 0)


def hang_in(world, cluster):
    finding = WaitGraph(world, world.overdue(10, 10), RankNames(cluster)).blame("hang")
    return explain(finding, world, cluster)


def test_a_thousand_ranks_fold_into_two_rows():
    world, everyone = WorldState(1024), tuple(range(1024))
    world.apply(700, {"type": "joined", "backend": "nccl"}, 0)
    for rank in set(everyone) - {700}:
        enter(world, rank, everyone)
    assert hang_in(world, nodes(128, 8)).text.splitlines() == [
        "hang: rank 700 on gpu87 did not reach all_reduce #1 (float32[8], default group)",
        "  ranks 0-699, 701-1023 on 128 hosts   waiting at train.py:88 in step",
        "  rank 700 on gpu87                    joined; running",
    ]


@given(st.permutations(range(64)))
def test_a_chain_of_any_order_is_followed_to_its_end_and_stays_short(order):
    world = WorldState(64)
    for sender, receiver in itertools.pairwise(order):
        enter(world, receiver, (sender, receiver), name="recv", line=receiver)
    diagnosis = hang_in(world, nodes(1, 64))
    lines = diagnosis.text.splitlines()
    assert diagnosis.culprits == (order[0],)
    assert len(lines) <= 15
    assert lines[-1].startswith(f"  rank {order[0]} ")


@given(st.permutations(range(9)), st.sets(st.integers(0, 8), min_size=1, max_size=4))
def test_the_order_of_arrival_does_not_sway_the_vote(order, odd):
    world = WorldState(9)
    for rank in order:
        enter(world, rank, tuple(range(9)), dtype="int32" if rank in odd else "float32")
    finding = blame_mismatch(first_mismatch(world), RankNames(()))
    assert (finding.culprits, finding.tie) == (sorted(odd), False)


def test_a_sigkill_on_a_machine_where_the_oom_killer_struck():
    world, cluster = WorldState(2), nodes(1, 2)
    world.apply(1, {"type": "memory", "bytes": 61 * 2**30}, 0)
    world.apply(1, {"type": "exit", "code": -9}, 1)
    world.apply(1, {"type": "stack", "site": None, "oom_kills": 1}, 2)
    verdict = blame_failure(world, world.failed(), RankNames(cluster))
    assert explain(verdict, world, cluster).text.endswith(
        "it last held 61.0 GiB of memory, and the kernel's OOM killer struck on that machine "
        "during this run"
    )
