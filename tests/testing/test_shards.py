import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.pytest_runs import run_pytest

from cclmatrix.testing.shards import split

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


def shard(folder, number, count, *arguments, **env):
    env |= {"CCL_SHARD": str(number), "CCL_SHARDS": str(count)}
    env["PYTEST_CURRENT_TEST"] = ""  # or it would take itself for a nested run
    return run_pytest(folder, FILES, *arguments, env=env)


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


def test_a_selection_of_nothing_still_fails(tmp_path):
    assert shard(tmp_path, 1, 2, "-k", "typo").status == pytest.ExitCode.NO_TESTS_COLLECTED
