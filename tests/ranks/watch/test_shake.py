"""Shaking brings out a real race, and fails no correct program."""

import pytest
from support.scripts import run_script, write_script

from cclmatrix.ranks.launcher import Launcher
from cclmatrix.ranks.spec import Limits, Request, ScriptProgram

RACE = """
    for _ in range(int(sys.argv[1])):
        group = dist.new_group()
        if "barrier" in sys.argv:
            dist.all_reduce(t, group=group)
            dist.barrier()
        dist.destroy_process_group(group)
        del group
    dist.barrier()
"""


@pytest.fixture(scope="module")
def shaken():
    with Launcher(env={"CCL_SHAKE": "1", "GLOO_SOCKET_IFNAME": "lo"}) as launcher:

        def run(folder, *arguments, body=RACE):
            script = ScriptProgram(target=str(write_script(folder, body)), arguments=arguments)
            setup = launcher.probe(Request(backend="gloo", ranks=4))
            return launcher.run(script, setup, Limits(timeout=30, deadline=120))

        yield run


def test_a_group_that_is_destroyed_too_early_breaks_a_peer(shaken, tmp_path):
    diagnosis = shaken(tmp_path, "30").diagnosis
    assert "destroy" in diagnosis.text


def test_with_the_barrier_nothing_fails(shaken, tmp_path):
    outcome = shaken(tmp_path, "6", "barrier")
    assert (outcome.diagnosis, outcome.blind_spots) == (None, ())


def test_a_groups_store_is_still_torchs_own(shaken, tmp_path):
    body = """
        import gc
        group = dist.new_group()
        store = dist.distributed_c10d._get_process_group_store(group)
        assert store.has_extended_api()
        dist.barrier()
        dist.destroy_process_group(group)
        del group
        gc.collect()
        store.set(f"after {rank}", "its group")
        dist.barrier()
    """
    assert shaken(tmp_path, body=body).diagnosis is None


def test_a_delay_is_a_small_part_of_a_groups_timeout(shaken, tmp_path):
    body = """
        from datetime import timedelta
        from cclmatrix.ranks.watch import slow_store
        delays = []
        slow_store.sleep = delays.append
        dist.new_group(timeout=timedelta(seconds=2))
        longest = torch.tensor(float(sum(delays)))
        dist.all_reduce(longest, dist.ReduceOp.MAX)
        assert 0 < longest <= 0.2
    """
    assert shaken(tmp_path, body=body).diagnosis is None


def test_the_watch_keeps_no_group_or_tensor_alive(tmp_path):
    """That would hide the race above, and hold on to a GPU's memory."""
    body = """
        import gc, weakref
        gc.disable()

        def step():
            group, tensor = dist.new_group(), torch.ones(1)
            dist.all_reduce(tensor, group=group)
            dist.barrier()
            dist.destroy_process_group(group)
            return weakref.ref(group), weakref.ref(tensor)

        assert [each() for each in step()] == [None, None]
    """
    assert run_script(tmp_path, body, ranks=2).diagnosis is None
