"""What a job records of its pytest runs; shards; and `--repeat`."""

import json
import shlex
import sys

import pytest
from support.projects import run_module

PYTEST = f"PYTEST_CURRENT_TEST= {shlex.quote(sys.executable)} -m pytest -p no:cacheprovider"
TESTS = """\
import os, time, pytest

def test_quick(): pass
def test_slow(): time.sleep(0.3)
def test_skipped(): pytest.skip()
def test_expected(): pytest.xfail()
def test_on_rank_1(): assert os.environ.get("RANK") != "1", f"a | {os.environ['KEY']}"
def test_odd_seeds(): assert int(os.environ["CCL_SEED"]) % 2 == 0
"""
JOB = "test-ci-none"


@pytest.fixture
def write(project):
    def write(*scripts, **keys):
        stage = json.dumps({"run": scripts, **keys})
        env = "env: {KEY: {secret: KEY, local: hunter22}}"
        project.write(f"targets: {{runner: cpu, torch: none}}\n{env}\nstages: {{test: {stage}}}")
        (project.root / "test_it.py").write_text(TESTS)

    return write


def test_the_lock_and_the_summary_show_each_run(project, write, tmp_path):
    write(f"RANK=0 {PYTEST} -q & RANK=1 {PYTEST} -q || {{ wait; exit 1; }}")
    summary = tmp_path / "summary.md"
    project.run(JOB, "--seed=2", status=1, env={"GITHUB_STEP_SUMMARY": str(summary)})
    (run,) = project.lock(JOB)["tests"]
    assert [run[name] for name in ("passed", "failed", "skipped", "xfailed")] == [3, 1, 1, 1]
    failure = {"id": "test_it.py::test_on_rank_1", "message": "AssertionError: a | ***"}
    assert run["failures"] == [failure]
    assert run["slowest"][0]["id"] == "test_it.py::test_slow"
    assert "| 3 | 1 | 1 | 1 |" in summary.read_text()
    assert "hunter22" not in summary.read_text()


def test_a_run_that_skips_every_test_is_said_aloud(project, write):
    write(f"{PYTEST} -k skipped")
    output = project.run(JOB)
    assert "-k skipped` ran no test: 1 were skipped" in output
    assert "but pytest ran no test" in output


def test_shards_run_each_test_once_and_give_the_durations(project, write):
    write(f"{PYTEST} -k 'quick or slow'", shards=3)
    project.run("test-ci")
    shards = [f"{JOB}-shard{number}of3" for number in (1, 2, 3)]
    assert sorted(project.lock(job)["tests"][0]["passed"] for job in shards) == [0, 1, 1]
    assert "2 tests from 2 jobs" in run_module("cclmatrix", "durations", cwd=project.root).stdout
    seconds = json.loads((project.root / "matrix/durations.json").read_text())["seconds"]
    assert seconds["test_it.py::test_slow"] >= 0.3
    write(f"{PYTEST} -k skipped", shards=2)
    assert "none of the 2 shards" in project.run("test-ci", status=1)


def test_shards_that_collect_different_tests_fail(project, write):
    write(f'{PYTEST} -k "$( ((CCL_SHARD == 1)) && echo quick || echo quick or expected)"', shards=2)
    output = project.run("test-ci", status=1)
    assert f"shards 1 and 2 of {JOB} collected different tests" in output
    assert "Only one of them has test_it.py::test_expected" in output


def test_a_broken_file_of_durations_is_named(project, write):
    write("true", shards=2)
    (project.root / "matrix/durations.json").write_text('{"seconds": {"a": "long"}}')
    assert "durations.json: not a valid" in project.run(f"{JOB}-shard1of2", status=1)


def test_repeat_counts_failures_and_gives_the_seed_that_brings_one_back(project, write):
    first = 'echo "$CCL_SHAKE" >>seeds'
    write(first, {"run": f"{PYTEST} -k 'seeds or quick'", "retry": 2}, setup="echo once >>seeds")
    output = project.run(JOB, "--repeat=3", "--shake", "4", status=1)
    assert (project.root / "seeds").read_text().split() == ["once", "4", "5", "6"]
    assert f"reproduce: nox -s {JOB} -- --shake 5\n" in output
    lock = project.lock(JOB)
    assert (lock["seed"], lock["shaken"], len(lock["tests"])) == (5, True, 3)
    assert [tuple(each.values()) for each in lock["repeats"]] == [
        ("run 1", 3, []),
        ("run 2", 3, [5]),
        ("test_it.py::test_odd_seeds", 3, [5]),
    ]


def test_a_failed_repeat_does_not_skip_the_next_ones_steps(project, write):
    write({"run": "exit $((CCL_SEED == 0))"}, {"run": "true", "if": "success()"}, shell="bash")
    project.run(JOB, "--repeat=2", "--seed=0", status=1)
    assert [tuple(each.values()) for each in project.lock(JOB)["repeats"]] == [
        ("run 1", 2, [0]),
        ("run 2", 1, []),
    ]
