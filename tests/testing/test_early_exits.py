"""A rank that skips must not hide what the others go on to find."""

import pytest
from support.pytest_runs import run_pytest

TESTS = """
    import time
    import pytest, torch, torch.distributed as dist

    pytestmark = pytest.mark.ranks(2)

    def test_late_failure(world):
        if world.rank == 1:
            pytest.skip("only rank 0 checks")
        time.sleep(2.5)
        assert "found" == "late"

    def test_late_pass(world):
        if world.rank == 1:
            pytest.xfail("not on rank 1")
        time.sleep(2.5)

    def test_disagreed_before(world):
        dist.all_reduce(torch.ones(1), dist.ReduceOp.MAX if world.rank else dist.ReduceOp.SUM)
        if world.rank == 1:
            pytest.skip()

    def test_cut_off(world):
        if world.rank == 1:
            pytest.skip("no data")
        dist.all_reduce(torch.ones(1))
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_pytest(tmp_path_factory.mktemp("early"), {"test_early.py": TESTS})


def test_the_gravest_outcome_wins_whenever_it_comes(run):
    assert run.outcomes == {
        "test_late_failure": "failure",
        "test_late_pass": "xfail",
        "test_disagreed_before": "failure",
        "test_cut_off": "skip",
    }
    assert "'found' == 'late'" in run.tests["test_late_failure"].message
    assert "MAX" in run.tests["test_disagreed_before"].message


def test_a_rank_that_a_skip_cut_off_is_named(run):
    notice = "rank 0 did not finish the test, because rank 1 left it early"
    assert notice in run.tests["test_cut_off"].message
    assert run.output.count(f"RuntimeWarning: {notice}") == 1
