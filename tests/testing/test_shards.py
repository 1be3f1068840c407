import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.pytest_runs import run_pytest

from cclmatrix.testing.shards import split
from cclmatrix.testing.stable_ids import stable_id

IDS = st.lists(st.text(max_size=3), max_size=30, unique=True)
SECONDS = st.dictionaries(st.text(max_size=3), st.floats(0, 100))


@given(IDS, st.integers(1, 6), SECONDS)
def test_each_test_is_in_one_shard_whatever_the_order(ids, count, seconds):
    shards = split(ids, count, seconds)
    assert sorted(each for shard in shards for each in shard) == sorted(ids)
    assert split(ids[::-1], count, seconds) == shards
    assert sum(map(bool, shards)) == min(count, len(ids))


def test_durations_balance_the_shards():
    shards = split("abcde", 2, {"a": 9, "b": 3, "c": 3, "d": 3, "gone": 500})
    assert sorted(map(sorted, shards)) == [["a", "e"], ["b", "c", "d"]]


def test_runs_of_one_test_each_are_spread_out():
    chosen = {split([f"test_{n}.py"], 4, {}).index({f"test_{n}.py"}) for n in range(20)}
    assert chosen == {0, 1, 2, 3}


def test_a_parameter_that_differs_moves_no_other_test():
    def shard_of_b(port):
        shards = split([f"test_a[{port}]", "test_b", "test_c"], 3, {})
        return shards.index({"test_b"})

    assert len(set(map(shard_of_b, range(20)))) == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("<f at 0x7f01ab23cd40>", "<f at 0x7fee00aa1b10>"),
        ("0b9f6c1e-5a57-4d0e-8f7b-3c1d2e4f5a6b", "f3e1d2c4-0000-4abc-9def-0123456789ab"),
        ("/tmp/tmp8x_k2j1q/a", "/tmp/tmpzz01abcd/a"),
        ("cuda:0", "cuda:1"),
        ("/one/data/a.json", "/other/data/a.json"),
    ],
)
def test_ids_that_differ_between_processes_are_one(one, other):
    assert stable_id(f"t[{one}-1]", "/one") == stable_id(f"t[{other}-1]", "/other")
    assert stable_id(f"t[{one}-1]", "/one") != stable_id(f"t[{one}-2]", "/one")


FILES = {
    "test_some.py": """
        import subprocess, sys

        def test_slow(): pass
        def test_quick(): pass
        def test_left_out(): pass
        def test_nested():
            inner = [sys.executable, "-m", "pytest", "-q", "-k", "slow or quick"]
            assert b"2 passed" in subprocess.check_output(inner)
    """
}


def shard(folder, number, count, *arguments, files=FILES, **env):
    env |= {"CCL_SHARD": str(number), "CCL_SHARDS": str(count)}
    env["PYTEST_CURRENT_TEST"] = ""  # or it would take itself for a nested run
    return run_pytest(folder, files, *arguments, env=env)


def test_real_runs_split_what_is_selected(tmp_path):
    durations = tmp_path / "durations.json"
    seconds = {"slow": 9, "quick": 1, "nested": 1}
    durations.write_text(
        json.dumps({"seconds": {f"test_some.py::test_{k}": v for k, v in seconds.items()}})
    )
    runs = [shard(tmp_path, n, 2, "-k", "not left", CCL_DURATIONS=str(durations)) for n in (1, 2)]
    assert sorted(sorted(run.tests) for run in runs) == [
        ["test_nested", "test_quick"],
        ["test_slow"],
    ]
    assert [run.status for run in runs] == [0, 0]


@pytest.mark.parametrize("workers", ["0", "1"])
def test_an_empty_shard_is_no_failure(tmp_path, workers):
    empty = split(["test_some.py::test_slow"], 2, {}).index(set()) + 1
    run = shard(tmp_path, empty, 2, "-k", "slow", "-n", workers)
    assert (run.status, run.tests) == (0, {})


def test_last_failed_runs_all_of_this_shards_failures_again(tmp_path):
    source = "".join(f"def test_{number}(): assert False\n" for number in range(4))
    first, again = (shard(tmp_path, 1, 2, "--lf", files={"test_it.py": source}) for _ in range(2))
    assert len(first.tests) == 2
    assert again.outcomes == first.outcomes


def test_a_listing_is_whole_since_its_tests_are_split_when_they_run(tmp_path):
    assert "4 tests collected" in shard(tmp_path, 1, 2, "--collect-only", "-q").output


def test_values_that_a_set_has_numbered_stay_in_one_shard(tmp_path):
    source = """
        import pytest

        @pytest.mark.parametrize("kind", {object(), object()})
        def test_kinds(kind): pass
    """
    assert len(shard(tmp_path, 1, 2, files={"test_it.py": source}).tests) in (0, 2)


def test_a_pytest_that_starts_outside_a_test_is_not_split_either(tmp_path):
    source = """
        import subprocess, sys, pytest

        @pytest.hookimpl(trylast=True)
        def pytest_unconfigure(config):
            if config.option.xmlpath:
                subprocess.run([sys.executable, "-m", "pytest", "-q", "-k", "not nested"])
    """
    assert "3 passed" in shard(tmp_path, 1, 4, files=FILES | {"conftest.py": source}).output


def test_the_jobs_seed_is_that_of_pytest_randomly(tmp_path):
    source = """
        def pytest_addoption(parser):
            parser.addoption("--randomly-seed", default="default")

        def pytest_configure(config):
            print("seeded with", config.option.randomly_seed)
    """
    assert (
        "seeded with 7" in shard(tmp_path, 1, 1, files={"conftest.py": source}, CCL_SEED="7").output
    )


def test_a_selection_of_nothing_still_fails(tmp_path):
    assert shard(tmp_path, 1, 2, "-k", "typo").status == pytest.ExitCode.NO_TESTS_COLLECTED
