"""Collectives that no Python call issues."""

import pytest
from support.scripts import HAS_RECORDER, SHORT, line_of, run_script, verdict

from cclmatrix.ranks.watch import torch_api

# DDP's own C++ reducer. DistributedDataParallel itself would import the compiler on each rank.
REDUCER = """
weight = torch.nn.Parameter(torch.ones(8))
reducer = dist.Reducer([weight], [[0]], [1 << 20], dist.group.WORLD)
def step():
    reducer.prepare_for_forward()
    loss = weight.sum()
    reducer.prepare_for_backward([])
    loss.backward()
step()
"""
FUNCTIONAL = """
ops = torch.ops._c10d_functional
def all_reduce(tensor):
    return ops.all_reduce(tensor, "sum", dist.group.WORLD.group_name)
"""


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("time.sleep(99)", "hang"),
        ("dist.barrier()", "mismatch"),
        ("sys.exit()", "exit"),
        ("os.kill(os.getpid(), signal.SIGSTOP)", "stopped"),
    ],
)
def test_a_rank_that_misses_a_gradient_reduction(tmp_path, fault, kind):
    outcome = run_script(tmp_path, f"{REDUCER}if rank == 2: {fault}\nstep()", timeout=SHORT)
    if kind == "mismatch" and not HAS_RECORDER:
        kind = "hang"
    assert verdict(outcome) == (kind, [2], False)
    assert f"train.py:{line_of(tmp_path, 'loss.backward')} in step" in outcome.diagnosis.text
    if HAS_RECORDER:
        assert "all_reduce #2 (float32[8]" in outcome.diagnosis.summary


def test_without_a_flight_recorder_the_counters_still_tell(tmp_path):
    body = "vars(torch._C._distributed_c10d).pop('_dump_fr_trace', None)"
    body += f"{REDUCER}if rank == 2: time.sleep(99)\nstep()"
    assert verdict(run_script(tmp_path, body, timeout=SHORT)) == ("hang", [2], False)


@pytest.mark.parametrize(
    ("release", "inherited", "added"),
    [
        ((2, 7), {}, {"TORCH_NCCL_TRACE_BUFFER_SIZE": "2000"}),
        *(((2, minor), {}, {"TORCH_FR_BUFFER_SIZE": "2000"}) for minor in range(8, 13)),
        ((2, 9), {"TORCH_NCCL_TRACE_BUFFER_SIZE": "0"}, {}),
        ((2, 13), {}, {}),
    ],
)
def test_the_recorder_is_started_where_torch_may_leave_it_off(release, inherited, added):
    assert torch_api.recorder_variables(release, inherited) == added


@pytest.mark.skipif(not HAS_RECORDER, reason="this torch's Gloo has no Flight Recorder")
def test_a_silent_mismatch_between_native_calls(tmp_path):
    body = f"{FUNCTIONAL}ops.wait_tensor(all_reduce(t.int() if rank == 2 else t))"
    assert verdict(run_script(tmp_path, body)) == ("mismatch", [2], False)


def test_a_native_call_does_not_wait_until_it_is_waited_for(tmp_path):
    body = f"""{FUNCTIONAL}
time.sleep(2.5 * (rank == 2))
pending = all_reduce(t)
time.sleep(2.5 * (rank != 2))
ops.wait_tensor(pending)
"""
    assert verdict(run_script(tmp_path, body, timeout=1.5)) is None


def test_ranks_that_block_with_the_gil_held(tmp_path):
    body = """
    import ctypes
    libc, semaphore = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
    libc.sem_init(semaphore, 0, 0)
    time.sleep(99) if rank == 2 else libc.sem_wait(semaphore)
    """
    # Long enough for the stray ticks of CPU time that must not restart the wait.
    assert verdict(run_script(tmp_path, body, timeout=4, deadline=20)) == ("hang", [2], False)
