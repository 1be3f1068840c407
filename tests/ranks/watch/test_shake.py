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

        def run(folder, *arguments):
            script = ScriptProgram(target=str(write_script(folder, RACE)), arguments=arguments)
            setup = launcher.probe(Request(backend="gloo", ranks=4))
            return launcher.run(script, setup, Limits(timeout=30, deadline=120))

        yield run


def test_a_group_that_is_destroyed_too_early_breaks_a_peer(shaken, tmp_path):
    diagnosis = shaken(tmp_path, "30").diagnosis
    assert "destroy" in diagnosis.text


def test_with_the_barrier_nothing_fails(shaken, tmp_path):
    outcome = shaken(tmp_path, "6", "barrier")
    assert (outcome.diagnosis, outcome.blind_spots) == (None, ())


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
