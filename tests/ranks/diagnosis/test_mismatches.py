"""Ranks that disagree about a call, including where torch exits 0 with wrong values."""

import pytest
from support.scripts import line_of, run_script, verdict

# What the others call, what rank 2 calls, and what the summary must say.
MISMATCHES = {
    "skips to a barrier": ("all_reduce(t)", "barrier()", "rank 2 called barrier #1"),
    "another collective": ("all_reduce(t)", "broadcast(t, 0)", "rank 2 called broadcast"),
    "larger": ("all_reduce(t)", "all_reduce(torch.ones(64))", "element count 64"),
    "smaller": ("all_reduce(t)", "all_reduce(torch.ones(2))", "element count 2"),
    "wider dtype": ("all_reduce(t)", "all_reduce(t.double())", "dtype float64"),
    "dtype of one width": ("all_reduce(t)", "all_reduce(t.int())", "dtype int32"),
    "reduce op": ("all_reduce(t)", "all_reduce(t, dist.ReduceOp.MAX)", "reduce op MAX"),
    "root": ("broadcast(t, 0)", "broadcast(t, src=1)", "root 1"),
    "root of reduce": ("reduce(t, 0)", "reduce(t, group_dst=3)", "root 3"),
    "async": (
        "all_reduce(t, async_op=True).wait()",
        "all_reduce(t.int(), async_op=True).wait()",
        "dtype int32",
    ),
    "all_gather": (
        "all_gather([t.clone() for _ in range(4)], t)",
        "all_gather([t.int() for _ in range(4)], t.int())",
        "dtype int32",
    ),
    "all_to_all": (
        "all_to_all_single(t.clone(), t)",
        "all_to_all_single(t.clone(), t, None, [1, 1, 2, 4])",
        "rank 2 sends 1 elements to rank 0, which expects 2",
    ),
}


@pytest.mark.parametrize("name", MISMATCHES)
def test_the_minority_is_blamed(tmp_path, name):
    usual, odd, words = MISMATCHES[name]
    outcome = run_script(tmp_path, f"if rank == 2:\n  dist.{odd} # odd\nelse:\n  dist.{usual}")
    assert verdict(outcome) == ("mismatch", [2], False)
    assert words in outcome.diagnosis.summary
    assert outcome.diagnosis.line == line_of(tmp_path, "# odd")


def test_late_ranks_are_waited_for_before_the_vote(tmp_path):
    body = "time.sleep(1 if rank > 1 else 0)\ndist.all_reduce(t.int() if rank == 0 else t)"
    assert verdict(run_script(tmp_path, body)) == ("mismatch", [0], False)


@pytest.mark.parametrize("ranks", [2, 4])
def test_equal_sides_tie(tmp_path, ranks):
    outcome = run_script(tmp_path, "dist.all_reduce(t.int() if rank % 2 else t)", ranks=ranks)
    assert verdict(outcome) == ("mismatch", list(range(ranks)), True)
    assert "a tie" in outcome.diagnosis.summary


def test_a_message_of_another_dtype_is_a_tie_of_its_two_ends(tmp_path):
    body = "if rank == 1: dist.send(t, 3)\nif rank == 3: dist.recv(t.int(), 1)"
    assert verdict(run_script(tmp_path, body)) == ("mismatch", [1, 3], True)


def test_uneven_messages_do_not_hide_a_later_mismatch_in_a_subgroup(tmp_path):
    body = """
    three = dist.new_group([1, 2, 3])
    if rank:
        dist.monitored_barrier(three)
        if rank == 1: dist.send(t, 2, three)
        if rank == 2: dist.recv(t, 1, three)
        dist.all_reduce(t, dist.ReduceOp.MIN if rank == 3 else dist.ReduceOp.SUM, three)
    """
    outcome = run_script(tmp_path, body)
    assert verdict(outcome) == ("mismatch", [3], False)
    assert "group [1, 2, 3]" in outcome.diagnosis.summary
