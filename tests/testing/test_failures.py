"""One run of a project whose tests go wrong in every way, each followed by the next."""

import pytest
from support.pytest_runs import run_pytest

PROJECT = """
    import os, signal, time, unittest
    import pytest, torch, torch.distributed as dist

    @pytest.mark.ranks(2)
    def test_in_the_order_of_a_set():
        for name in {f"layer{index}" for index in range(20)}:
            dist.all_reduce(torch.ones(1 + int(name[5:])))

    def everyone_sums():
        dist.all_reduce(torch.ones(4))

    @pytest.mark.ranks(3)
    def test_one_rank_asserts(world):
        print("hello from", world.rank)
        values = [1, 2, 4 if world.rank == 2 else 3]
        assert values == [1, 2, 3]
        everyone_sums()

    @pytest.mark.ranks(2)
    def test_all_ranks_assert(world):
        assert world.size == 5

    @pytest.mark.ranks(3, timeout=2)
    def test_hang(world):
        everyone_sums()
        print("still here:", world.rank)
        if world.rank == 1:
            time.sleep(600)
        everyone_sums()

    @pytest.mark.ranks(3)
    def test_crash(world):
        everyone_sums()
        if world.rank == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        everyone_sums()

    @pytest.mark.ranks(2)
    def test_quiet_exit(world):
        os._exit(0)

    @pytest.mark.ranks(2)
    def test_pytest_exit(world):
        if world.rank == 1:
            pytest.exit("enough")
        everyone_sums()

    @pytest.mark.ranks(3)
    def test_wrong_op(world):
        dist.all_reduce(torch.ones(4), dist.ReduceOp.MAX if world.rank == 1 else dist.ReduceOp.SUM)

    @pytest.mark.ranks(2, deadline=1)
    def test_all_asleep(world):
        time.sleep(600)

    @pytest.fixture
    def broken_on_one(world):
        if world.rank == 1:
            raise OSError("no disk")

    @pytest.mark.ranks(2)
    def test_fixture_error(broken_on_one):
        everyone_sums()

    @pytest.fixture
    def skips_on_one(world):
        dist.barrier()
        if world.rank == 0:
            pytest.skip()

    @pytest.mark.ranks(2)
    def test_a_skip_hides_no_failure(world, skips_on_one):
        assert "ran" == "skipped"

    @pytest.fixture
    def bad_ending(world):
        yield
        assert world.rank == 0, "left a mess"

    @pytest.mark.ranks(2)
    def test_teardown_error(bad_ending):
        pass

    @pytest.mark.ranks(2)
    class TestUnittest(unittest.TestCase):
        def test_subtest(self):
            with self.subTest(part=1):
                self.assertEqual(dist.get_rank(), 0)

    @pytest.mark.ranks(1)
    def test_crashes_only_once():
        if not os.path.exists("crashed"):
            os.mkdir("crashed")
            os.kill(os.getpid(), signal.SIGKILL)

    @pytest.mark.ranks(2)
    def test_the_rest_go_on(world):
        everyone_sums()
"""
AS_RERUNFAILURES = """
    from _pytest.runner import runtestprotocol

    def pytest_runtest_protocol(item):
        if item.name == "test_crashes_only_once":
            runtestprotocol(item, log=False)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("failing project")
    (folder / "output").mkdir()
    env = {"CCL_OUTPUT": str(folder / "output"), "CCL_BACKEND": "gloo"}
    return run_pytest(folder, {"test_it.py": PROJECT, "conftest.py": AS_RERUNFAILURES}, env=env)


def test_a_failure_is_pytests_own_report_for_that_rank_alone(run):
    test = run.tests["test_one_rank_asserts"]
    assert test.outcome == "failure"
    assert test.message.startswith("rank 2: assert [1, 2, 4] == [1, 2, 3]")
    assert ">       assert values == [1, 2, 3]" in test.text
    assert "At index 2 diff: 4 != 3" in test.text
    assert "RuntimeError" not in test.text + test.stderr
    assert "[rank 2] hello from 2" in test.stdout


def test_ranks_that_fail_alike_are_shown_once(run):
    test = run.tests["test_all_ranks_assert"]
    assert "assert 2 == 5" in test.message
    assert test.text.count(">       assert world.size == 5") == 1


def test_a_hang_gives_the_diagnosis_and_what_was_printed(run):
    test = run.tests["test_hang"]
    assert test.outcome == "failure"
    assert "rank 1 did not reach all_reduce" in test.message
    assert "test_it.py:" in test.text
    assert "[rank 1] still here: 1" in test.stdout
    assert "/output/test_hang-" in test.text  # where a job uploads from


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("test_crash", ["rank 2", "SIGKILL"]),
        ("test_crashes_only_once", ["SIGKILL", "never retried"]),
        ("test_quiet_exit", ["ranks 0, 1 exited"]),
        ("test_pytest_exit", ["rank 1", "pytest ended with"]),
        ("test_a_skip_hides_no_failure", ["rank 1", "'ran' == 'skipped'"]),
        ("test_wrong_op", ["rank 1", "MAX"]),
        ("test_all_asleep", ["deadline"]),
        ("test_in_the_order_of_a_set", ["all_reduce"]),
        ("test_subtest", ["1 != 0"]),
    ],
)
def test_other_ends_fail_that_test(run, name, words):
    test = run.tests[name]
    assert test.outcome == "failure"
    assert all(word in test.message for word in words), test.message


@pytest.mark.parametrize(
    ("name", "words"),
    [("test_fixture_error", "rank 1: OSError: no disk"), ("test_teardown_error", "left a mess")],
)
def test_a_fixtures_fault_is_an_error(run, name, words):
    assert run.tests[name].outcome == "error"
    assert words in run.tests[name].message


def test_the_rest_go_on(run):
    assert run.tests["test_the_rest_go_on"].outcome == "passed"
    assert run.status == 1
