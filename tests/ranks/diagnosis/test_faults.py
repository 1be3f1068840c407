"""One rank stops taking part, in each way that it can. Real ranks, on Gloo."""

import pytest
from support.scripts import LONG, SHORT, line_of, run_script, verdict

LOOP = """
for step in range(45):
    if step == 40 and rank == {culprit}:
        {fault}
    dist.all_reduce(t)
"""


def planted(fault, culprit=2):
    return LOOP.format(fault=fault, culprit=culprit)


def test_a_sleeping_rank_is_named_with_every_source_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CCL_JOB", "test-gloo-stable")
    outcome = run_script(tmp_path, planted("time.sleep(99)"), timeout=2)
    waiting, sleeping = line_of(tmp_path, "all_reduce"), line_of(tmp_path, "sleep")
    assert outcome.diagnosis.text.splitlines() == [
        "hang after 2 s: rank 2 did not reach all_reduce #41 (float32[8], SUM, default group)",
        f"  ranks 0, 1, 3   waiting at train.py:{waiting} in <module>",
        f"  rank 2          last finished #40; now at train.py:{sleeping} in <module>",
        "  reproduce: nox -s test-gloo-stable",
    ]
    assert (outcome.diagnosis.file, outcome.diagnosis.line) == ("train.py", sleeping)
    assert f"line {waiting} in <module>" in (outcome.logs / "rank-0.stack").read_text()


@pytest.mark.parametrize(
    ("fault", "timeout", "kind", "words"),
    [
        ("sys.exit(0)", LONG, "exit", "exited with status 0 before all_reduce #41"),
        ("os._exit(7)", LONG, "exit", "exited with status 7"),
        ("raise ValueError('bad batch')", LONG, "exception", "raised ValueError: bad batch"),
        ("os.kill(os.getpid(), signal.SIGKILL)", LONG, "killed", "killed by SIGKILL"),
        ("import ctypes; ctypes.string_at(0)", LONG, "killed", "killed by SIGSEGV"),
        ("os.kill(os.getpid(), signal.SIGSTOP)", SHORT, "stopped", "is stopped"),
        ("import ctypes; ctypes.PyDLL(None).sleep(99)", SHORT, "hang", "did not reach"),
    ],
)
def test_the_origin_is_blamed_and_not_its_victims(tmp_path, fault, timeout, kind, words):
    outcome = run_script(tmp_path, planted(fault), timeout=timeout)
    assert verdict(outcome) == (kind, [2], False)
    assert words in outcome.diagnosis.summary
    assert outcome.diagnosis.operation == "all_reduce"
    assert "train.py:" in outcome.diagnosis.text.splitlines()[-1] or kind == "exit"


def test_at_two_ranks_one_that_is_absent_is_no_tie(tmp_path):
    outcome = run_script(tmp_path, planted("sys.exit()", culprit=0), ranks=2)
    assert verdict(outcome) == ("exit", [0], False)


@pytest.mark.parametrize("instead", ["time.sleep(99)", "sys.exit()"])
def test_a_rank_that_never_joins(tmp_path, instead):
    body = f"if rank == 0: {instead}\ndist.init_process_group('gloo')"
    outcome = run_script(tmp_path, body, join=False, timeout=SHORT)
    assert verdict(outcome) == ("never-joined", [0], False)


def test_a_rank_that_fails_after_its_victims_is_still_the_origin(tmp_path):
    body = """
    try:
        if rank == 2:
            raise KeyError("label")
        dist.all_reduce(t)
    finally:
        dist.destroy_process_group()
        time.sleep(0.4 * (rank == 2))
    """
    outcome = run_script(tmp_path, body)
    assert verdict(outcome) == ("exception", [2], False)
    assert outcome.diagnosis.traceback.count("File") == 1


def test_cleaning_up_after_a_lost_peer_is_not_a_mismatch(tmp_path):
    body = """
    pair = dist.new_group([2, 3])
    if rank == 2:
        time.sleep(0.2)
        sys.exit()
    try:
        if rank == 3:
            dist.all_reduce(t, group=pair)
        dist.all_reduce(t)
    finally:
        dist.barrier()
    """
    assert verdict(run_script(tmp_path, body)) == ("exit", [2], False)


def test_ranks_that_all_raise_are_folded(tmp_path):
    outcome = run_script(tmp_path, "dist.barrier()\nimport absent_module")
    assert verdict(outcome) == ("exception", [0, 1, 2, 3], False)
    assert len(outcome.diagnosis.text.splitlines()) == 2


CHAINS = {
    "subgroup": """
        pair = dist.new_group([2, 3])
        if rank == 2: time.sleep(99)
        if rank == 3: dist.all_reduce(t, group=pair)
        dist.barrier()
    """,
    "pipeline": """
        if rank == 2: time.sleep(99)
        dist.recv(t, (rank - 1) % size)
    """,
    "new_group": """
        if rank == 2: time.sleep(99)
        dist.new_group([1, 2])
        dist.barrier()
    """,
    "async": """
        if rank == 2: time.sleep(99)
        dist.all_reduce(t, async_op=True).wait()
    """,
    "future": """
        if rank == 2: time.sleep(99)
        dist.all_reduce(t, async_op=True).get_future().wait()
    """,
    "objects": """
        if rank == 2: time.sleep(99)
        dist.all_gather_object([None] * size, rank)
    """,
    "skips a subgroup of three": """
        three = dist.new_group([1, 2, 3])
        if rank in (1, 3): dist.all_reduce(t, group=three)
        dist.barrier()
    """,
    "leaves a pipeline early": """
        ring = [(dist.isend, (rank + 1) % size), (dist.irecv, (rank - 1) % size)]
        for step in range(1 if rank == 2 else 4):
            for work in [call(t.clone(), peer) for call, peer in ring]: work.wait()
        dist.barrier()
    """,
    "receives what nobody sends": """
        dist.recv(t, 0) if rank == 2 else dist.all_reduce(t)
    """,
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_hang_is_followed_to_its_origin(tmp_path, name):
    assert verdict(run_script(tmp_path, CHAINS[name], timeout=SHORT)) == ("hang", [2], False)


def test_two_ranks_that_wait_for_each_other_tie(tmp_path):
    body = "if rank < 2: dist.recv(t, 1 - rank)\ndist.barrier()"
    outcome = run_script(tmp_path, body, timeout=SHORT)
    assert verdict(outcome) == ("hang", [0, 1], True)
    assert "a tie" in outcome.diagnosis.summary


def test_one_call_too_many_is_the_callers_fault(tmp_path):
    body = "dist.barrier()\nif rank == 2: dist.all_reduce(t)"
    assert verdict(run_script(tmp_path, body)) == ("mismatch", [2], False)


def test_the_scripts_own_shorter_timeout_does_not_move_the_blame(tmp_path):
    body = """
    from datetime import timedelta
    if rank == 2: time.sleep(99)
    dist.all_reduce(t, async_op=True).wait(timedelta(seconds=0.2))
    """
    assert verdict(run_script(tmp_path, body)) == ("hang", [2], False)


def test_the_deadline_ends_ranks_that_are_busy(tmp_path):
    outcome = run_script(tmp_path, "while rank: pass", ranks=2, deadline=1.5)
    assert verdict(outcome) == ("deadline", [1], False)


def test_a_rank_that_destroys_its_group_too_early(tmp_path):
    body = planted("dist.destroy_process_group(); time.sleep(99)")
    outcome = run_script(tmp_path, body, timeout=SHORT)
    assert verdict(outcome) == ("exit", [2], False)
    assert "called destroy_process_group before all_reduce #41" in outcome.diagnosis.summary
