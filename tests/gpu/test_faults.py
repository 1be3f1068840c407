"""Diagnosis where calls are queued, through torch's real NCCL process groups."""

import os
from pathlib import Path

import pytest
from support.ranks import shared_launcher
from support.scripts import verdict

from cclmatrix.ranks.spec import Limits, Request, ScriptProgram

pytestmark = pytest.mark.gpu(4)

PROGRAMS = Path(__file__).parent / "programs"
# A real GPU may take seconds over a first call, which makes the communicator.
TIMEOUT = float(os.environ.get("GPU_TEST_TIMEOUT", 2.5))


def run(tmp_path, program, *arguments, timeout=TIMEOUT, env=None):
    launcher = shared_launcher()
    setup = launcher.probe(Request(device="cuda", ranks=4, share_gpus=True))
    outcome = launcher.run(
        ScriptProgram(target=str(PROGRAMS / program), arguments=arguments),
        setup,
        Limits(timeout=timeout, deadline=timeout + 60),
        logs=tmp_path,
        env={"GLOO_SOCKET_IFNAME": "lo", **(env or {})},
    )
    if "TORCH_FR_BUFFER_SIZE" not in (env or {}):
        assert outcome.blind_spots == ()
    return outcome


def place(comment):
    lines = (PROGRAMS / "faulty.py").read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"# {comment}"))
    return f"faulty.py:{number}"


# The kind of diagnosis, then what its text must say. Rank 2 is always the one at fault.
FAULTS = {
    "sleeps": (
        "hang",
        "rank 2 did not reach all_reduce #2 (float32[8], SUM, default group)",
        f"{place('queued')} in reduce_and_read; blocked at ",
        place("blocked"),
        place("stalled"),
    ),
    "misses_the_first_call": ("hang", "did not reach all_reduce #1"),
    "misses_the_first_call_from_cpp": ("hang", "did not reach"),
    "exits": ("exit", "exited with status 0 before all_reduce #2"),
    "is_killed": ("killed", "SIGKILL"),
    "raises": ("exception", "ValueError: bad batch"),
    "skips_to_a_barrier": ("mismatch", "rank 2 called barrier #2"),
    "passes_another_dtype": ("mismatch", "dtype int32"),
    "passes_another_dtype_from_cpp": ("mismatch", "dtype int32"),
    "has_a_stuck_gpu": ("hang", "queued all_reduce #2", "its GPU has not started it"),
    "stalls_across_two_groups": ("hang", "all_reduce #3 (float32[8], SUM, group [2, 3])"),
    "stalls_in_a_ring": ("hang", "did not reach the ", "#3", place("batch")),
    "stalls_in_a_pipeline": ("hang", "the send for recv from rank 2 #2"),
    "crosses_two_groups": (
        "hang",
        f"no. 1 from {place('first group')}",
        f"no. 2 from {place('second group')}",
    ),
    "crosses_two_described_groups": ("hang", "group 'tensor' [", "group 'expert' ["),
    "stalls_in_an_all_to_all_on_a_side_stream": ("hang", "reach all_to_all_single #2"),
    "stalls_while_the_others_run_ahead": ("hang", "did not reach all_reduce #52 "),
    "stalls_while_the_others_hold_a_handle": ("hang", "did not reach all_reduce #2 "),
    "misses_a_backward_pass": (
        "hang",
        "did not reach all_reduce #3 (float32[8]",
        place("backward"),
    ),
    "stalls_between_graph_replays": ("hang", "did not reach graph replay #3 ", place("replay")),
    "stalls_after_a_graph_capture": ("hang", "did not reach all_reduce #3 ", place("queued")),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_rank_at_fault_is_named(tmp_path, fault):
    kind, *phrases = FAULTS[fault]
    outcome = run(tmp_path, "faulty.py", fault)
    text = outcome.diagnosis and outcome.diagnosis.text
    print(text)
    assert verdict(outcome) == (kind, [2], False), text
    assert [phrase for phrase in phrases if phrase not in text] == [], text


def test_nccl_lazy_is_followed_though_it_numbers_no_calls(tmp_path):
    if shared_launcher().probe(Request(device="cuda")).environment.torch_release < (2, 15):
        pytest.skip("this torch has no nccl-lazy")
    outcome = run(tmp_path, "faulty.py", "misses_a_backward_pass", env={"BACKEND": "nccl-lazy"})
    assert verdict(outcome) == ("hang", [2], False)
    assert "did not reach all_reduce #3 " in outcome.diagnosis.summary


@pytest.mark.gpu(4, shared=False)
@pytest.mark.parametrize(
    ("fault", "culprits", "words"),
    [
        ("takes_rank_0s_gpu", [2], "ranks 0, 2 share GPU 0"),
        ("all_take_one_gpu", [1, 2, 3], "ranks 0-3 share GPU 0"),
    ],
)
def test_ranks_on_one_gpu_are_named(tmp_path, fault, culprits, words):
    outcome = run(tmp_path, "faulty.py", fault, timeout=30)
    assert verdict(outcome) == ("shared-gpu", culprits, False), outcome.diagnosis.text
    assert words in outcome.diagnosis.summary


@pytest.mark.parametrize(
    "shape",
    [
        "long_kernels",
        "deep_queue",
        "slow_graph_capture",
        "late_wait",
        "uneven_sizes",
        "many_shapes",
    ],
)
def test_a_healthy_program_passes(tmp_path, shape):
    outcome = run(tmp_path, "healthy.py", shape, str(TIMEOUT + 1.5))
    assert outcome.diagnosis is None, outcome.diagnosis.text


def test_without_the_flight_recorder_the_watch_says_that_it_is_blind(tmp_path):
    outcome = run(tmp_path, "healthy.py", "deep_queue", "0", env={"TORCH_FR_BUFFER_SIZE": "0"})
    (blind_spot,) = outcome.blind_spots
    assert "TORCH_FR_BUFFER_SIZE=0" in blind_spot
