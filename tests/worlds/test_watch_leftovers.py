"""In a test suite, the ranks of one test may outlive it. They are no part of the next world."""

import sys

import pytest
from support.watching import run_watch

SUITE = """
import itertools, multiprocessing, os, sys, time
import torch, torch.distributed as dist

fork = multiprocessing.get_context("fork")
stores = (os.path.abspath(f"store-{number}") for number in itertools.count())

def start(function, *arguments):
    ranks = [fork.Process(target=function, args=(rank, *arguments)) for rank in range(3)]
    for each in ranks:
        each.start()
    return ranks

def wait(ranks):
    for each in ranks:
        each.join()

def join(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=3)

def passes(rank, store):
    join(rank, store)
    dist.barrier()
    dist.destroy_process_group()

def lingers(rank, store, has_passed, may_exit):
    passes(rank, store)
    has_passed.wait()
    while rank == 2 and not os.path.exists(may_exit):
        time.sleep(0.01)
    sys.exit(rank == 2)

def leave_rank_2_behind(may_exit):
    has_passed = fork.Barrier(4)
    ranks = start(lingers, next(stores), has_passed, may_exit)
    has_passed.wait()
    wait(ranks[:2])
    return ranks[2]

def is_late_and_wrong(rank, store, may_join):
    if rank == 2:
        may_join.wait()
    join(rank, store)
    dist.all_reduce(torch.ones(4).int() if rank == 2 else torch.ones(4))

def exits_between_worlds(rank, first, second):
    passes(rank, first)
    if rank == 2:
        sys.exit(7)
    join(rank, second)

# The old rank fails as the next world forms.
store = next(stores)
old = leave_rank_2_behind(may_exit=store)
ranks = start(is_late_and_wrong, store, fork.Event())
wait([old, *ranks[:2]])
ranks[2].kill()

# Its parent ends it as the next world forms.
store, may_join = next(stores), fork.Event()
old = leave_rank_2_behind(may_exit="never")
ranks = start(is_late_and_wrong, store, may_join)
while not os.path.exists(store):
    time.sleep(0.01)
old.terminate()
may_join.set()
wait([old, *ranks])

wait(start(exits_between_worlds, next(stores), next(stores)))
"""


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    run = run_watch(folder, {"suite.py": SUITE}, "--timeout=3", sys.executable, "suite.py")
    return run.verdicts


def test_an_old_rank_that_fails_is_not_taken_for_the_missing_one(verdicts):
    assert verdicts[0:2] == [None, ("never-joined", [2])]


def test_ending_an_old_rank_does_not_end_the_watch_of_the_next_world(verdicts):
    assert verdicts[2:4] == [None, ("mismatch", [2])]


def test_a_rank_that_shared_the_last_world_is_still_found(verdicts):
    assert verdicts[-2:] == [None, ("exit", [2])]
