"""`once`, `if-needs`, raw jobs and shards, through whole runs of the generated workflow."""

import random

import pytest
import yaml
from support.actions_service import (
    ActionsService,
    event,
    githubs_evaluator,
    our_evaluator,
    pull_request,
)
from support.rendering import jobs_of, run_step, text_of

from cclmatrix.errors import BadFile

RELEASE = """
    backend: auto
    on: {pull_request: , push: , schedule: {cron: 0 3 * * *}}
    targets:
      - {variant: a, runner: cpu, torch: none}
      - {variant: b, runner: a10g, cuda: 13.0, torch: none, events: push}
      - {variant: c, runner: cpu, torch: none, allow-failure: new}
    stages:
      build: {run: make, artifacts: dist}
      test: {needs: build, run: make test}
      publish: {once: true, runner: cpu, needs: [build, test], when: {tag: v*}, run: upload}
      verify: {needs: publish, only: {variant: a}, run: pip install it}
      triage: {once: true, runner: cpu, needs: test, if-needs: failed, run: tell}
      logs: {needs: test, only: {variant: a}, if-needs: finished, run: collect}
    jobs:
      docs: {runs-on: ubuntu-24.04, needs: build, steps: [{run: make html}]}
      pages: {runs-on: ubuntu-24.04, needs: docs, steps: [{run: deploy}]}
"""
TAG, NIGHT = event("push", "refs/tags/v1"), event("schedule")
BUILD_B, TEST_B = "build-x-cuda13.0-none-b", "test-x-cuda13.0-none-b"


@pytest.fixture
def run_of(tmp_path):
    def run(matrix, github, outcomes=None, evaluate=our_evaluator):
        service = ActionsService(text_of(tmp_path, matrix), tmp_path, evaluate=evaluate)
        run = service.fire(github, outcomes)
        service.finish()
        return run

    return run


def later_stages(run):
    return {name.split("-")[0] for name in run.ran} - {"build", "test"}


@pytest.mark.parametrize(
    ("github", "outcomes", "ran", "gate"),
    [
        (TAG, {}, "publish verify logs docs pages", "success"),
        (NIGHT, {}, "logs docs pages", "success"),
        (TAG, {TEST_B: "failure"}, "triage logs docs pages", "failure"),
        (TAG, {BUILD_B: "cancelled"}, "triage logs", "failure"),
        (NIGHT, {"build-x-none-a": "failure"}, "triage logs", "failure"),
        (TAG, {"build-x-none-c": "failure"}, "publish verify logs docs pages", "success"),
        (TAG, {"publish-x": "failure"}, "publish logs docs pages", "failure"),
        (NIGHT, {"docs": "failure"}, "logs docs", "failure"),
    ],
)
def test_what_runs_after_the_targets(run_of, github, outcomes, ran, gate):
    run = run_of(RELEASE, github, outcomes)
    assert (later_stages(run), run.checks["gate-x"]) == (set(ran.split()), gate)


@pytest.mark.e2e
@pytest.mark.parametrize("outcomes", [{"build-x-none-c": "failure"}, {TEST_B: "cancelled"}])
def test_githubs_own_evaluator_agrees(run_of, outcomes):
    with githubs_evaluator() as evaluate:
        theirs = run_of(RELEASE, TAG, outcomes, evaluate)
    assert theirs.checks == run_of(RELEASE, TAG, outcomes).checks


def test_a_once_stage_gets_the_files_of_the_builds_that_ran_and_passed(run_of):
    matrix = RELEASE.replace("when: {tag: v*}, ", "")
    assert len(run_of(matrix, TAG).received["publish-x"]) == 3
    assert len(run_of(matrix, NIGHT, {"build-x-none-c": "failure"}).received["publish-x"]) == 1


def test_a_target_that_a_fork_cannot_test_holds_a_once_stage_back(run_of):
    matrix = """
        backend: auto
        on: pull_request
        targets: [{runner: cpu, torch: none}, {runner: lab, rocm: 7.2, torch: none}]
        stages: {test: {run: make}, report: {once: true, runner: cpu, needs: test, run: tell}}
    """
    run = run_of(matrix, pull_request(fork=True))
    assert run.ran == ["test-x-none"]
    assert "RCCL went partly untested" in run.log


@pytest.mark.parametrize(
    ("check", "outcomes", "ran", "gate"),
    [
        ("outputs: {new: 'yes'}", {}, ["changes", "build-x-none", "test-x-none"], "success"),
        ("outputs: {new: 'no'}", {}, ["changes"], "success"),
        ("outputs: {new: 'yes'}", {"changes": "failure"}, ["changes"], "failure"),
        ("if: github.event_name == 'push'", {}, [], "success"),
    ],
)
def test_a_raw_job_decides_whether_stages_are_due(run_of, check, outcomes, ran, gate):
    matrix = f"""
        backend: gloo
        on: {{schedule: {{cron: 0 3 * * *}}}}
        targets: {{runner: cpu, torch: none}}
        jobs:
          changes: {{runs-on: ubuntu-24.04, {check}, steps: [{{run: look}}]}}
        stages:
          build: {{needs: changes, when: {{if: needs.changes.outputs.new == 'yes'}}, run: make}}
          test: {{needs: build, run: make test}}
    """
    run = run_of(matrix, NIGHT, outcomes)
    assert (run.ran, run.checks["gate-x"]) == (ran, gate)


def test_a_raw_job_reads_a_stages_worst_result(run_of):
    alarm = "if: \"always() && needs.test.result == 'failure'\""
    matrix = f"{RELEASE}      alarm: {{runs-on: x, needs: test, {alarm}, steps: [{{run: ring}}]}}\n"
    assert "alarm" in run_of(matrix, TAG, {TEST_B: "failure"}).ran
    assert "alarm" not in run_of(matrix, TAG).ran


def test_a_raw_job_that_may_fail_is_not_said_to_have_passed(run_of):
    matrix = "on: push\njobs: {a: {runs-on: x, continue-on-error: true, steps: [{run: x}]}}"
    run = run_of(matrix, TAG, {"a": "failure"})
    assert run.checks["gate-x"] == "success"
    assert "a: failure, which is allowed" in run.log


def test_a_raw_job_obeys_the_path_filter(tmp_path):
    matrix = "on: {push: {paths: src/**}}\njobs: {a: {runs-on: x, if: always(), steps: [{run: x}]}}"
    service = ActionsService(text_of(tmp_path, matrix), tmp_path)
    runs = [service.fire(event("push"), changed=changed) for changed in (True, False)]
    service.finish()
    assert [(run.ran, run.checks["gate-x"]) for run in runs] == [
        (["a"], "success"),
        ([], "success"),
    ]


def test_a_stage_has_no_outputs(tmp_path):
    matrix = RELEASE.replace("make html", "'echo ${{ needs.build.outputs.version }}'")
    with pytest.raises(BadFile, match="'build' is a stage, which has a `result` but no outputs"):
        text_of(tmp_path, matrix)


def test_needs_on_waits_for_other_targets_and_takes_no_files(run_of):
    matrix = """
        backend: auto
        on: [push, pull_request]
        targets:
          - {variant: [a, b], runner: cpu, torch: none}
          - {variant: c, runner: cpu, torch: none, events: push}
          - {variant: gpu, runner: a10g, cuda: 13.0, torch: none}
        stages:
          build: {only: {runner: cpu}, run: make, artifacts: dist}
          test: {only: {runner: a10g}, needs: build, needs-on: {build: all}, run: make test}
    """
    test = "test-x-cuda13.0-none-gpu"
    assert run_of(matrix, pull_request()).received[test] == []
    assert test not in run_of(matrix, TAG, {"build-x-none-c": "failure"}).ran


SHARDED = RELEASE.replace("test: {needs: build,", "test: {needs: build, shards: 2,").replace(
    "docs: {runs-on: ubuntu-24.04, needs: build", "docs: {runs-on: ubuntu-24.04, needs: test"
)


def empty(target, *numbers):
    return {f"{target}-shard{number}of2": "empty" for number in numbers}


@pytest.mark.parametrize(
    ("github", "outcomes", "ran", "gate"),
    [
        (TAG, empty(TEST_B, 1), "publish verify logs docs pages", "success"),
        (TAG, empty(TEST_B, 1, 2), "triage logs", "failure"),
        (TAG, empty("test-x-none-c", 1, 2), "publish verify logs docs pages", "success"),
        (NIGHT, {}, "logs docs pages", "success"),
    ],
)
def test_shards_that_ran_no_test_are_a_failed_need(run_of, github, outcomes, ran, gate):
    run = run_of(SHARDED, github, outcomes)
    assert (later_stages(run), run.checks["gate-x"]) == (set(ran.split()), gate)


@pytest.mark.parametrize("excuse", ["", "allow-failure: new, "])
@pytest.mark.parametrize("runner", ["cpu", "h100"])
def test_the_next_stage_waits_for_a_shard_that_ran_a_test(tmp_path, runner, excuse):
    matrix = f"""
        backend: gloo
        on: push
        targets: {{{excuse}runner: {runner}, torch: none}}
        stages: {{test: {{shards: 2, run: pytest}}, deploy: {{needs: test, run: upload}}}}
    """
    service = ActionsService(text_of(tmp_path, matrix), tmp_path)
    run = service.fire(TAG, empty("test-x-none", 1, 2))
    service.finish()
    assert "::error::None of the 2 shards of test-x-none ran a test." in run.log
    assert (later_stages(run), run.checks["gate-x"]) == (set(), "success" if excuse else "failure")

    service.rerun(run, empty("test-x-none", 1), everything=True)
    service.finish()
    assert (later_stages(run), run.checks["gate-x"]) == ({"deploy"}, "success")


@pytest.mark.parametrize(
    ("collected", "status", "says"),
    [
        ({1: "a\nb\n", 2: "a\nb\n"}, 0, ""),
        ({1: "a\nb\n", 2: "a\nc\n"}, 1, "::error::Shards 1 and 2 of test-x-none collected"),
        ({1: "a\n"}, 0, "::warning::Cannot tell"),
    ],
)
def test_all_shards_must_have_split_the_same_tests(tmp_path, collected, status, says):
    matrix = "backend: gloo\non: push\ntargets: {runner: cpu, torch: none}\n"
    jobs = jobs_of(tmp_path, matrix + "stages: {test: {shards: 2, run: pytest}}")
    _, check = jobs["shards of test-x-none"]["steps"]
    for number, tests in collected.items():
        shard = f"test-x-none-shard{number}of2"
        reports = tmp_path / "shards" / shard / shard / "reports"
        reports.mkdir(parents=True)
        (reports / "collected.txt").write_text(tests)
    result = run_step(
        check, check["env"] | {"RESULTS": tmp_path / "shards", "COUNT": "2"}, tmp_path
    )
    assert (result.returncode, result.stdout[: len(says) or None]) == (status, says)


def random_matrix(rng):
    def conditions():
        choices = [{}, {}, {}, {"events": "push"}, {"allow-failure": "new"}, {"disabled": "old"}]
        return rng.choice([*choices, {"unless": {"branch": "main"}}])

    targets = [{"variant": name, "runner": "cpu", "torch": "none", **conditions()} for name in "ab"]
    stages = {}
    for name in ("s0", "s1", "s2", "s3"):
        stage = {"run": "make", **conditions()}
        if needs := rng.sample(list(stages), rng.randint(0, min(2, len(stages)))):
            stage |= {
                "needs": needs,
                "if-needs": rng.choice(["passed"] * 3 + ["failed", "finished"]),
            }
        stages[name] = stage | rng.choice([{}, {}, {"once": True, "runner": "cpu"}])
    return {"backend": "gloo", "on": ["push", "pull_request"], "targets": targets, "stages": stages}


@pytest.mark.parametrize("seed", range(16))
def test_the_gate_is_red_exactly_when_a_job_fails_without_an_excuse(tmp_path, seed):
    rng = random.Random(seed)
    service = ActionsService(text_of(tmp_path, yaml.safe_dump(random_matrix(rng))), tmp_path)
    jobs = {job["name"]: job for job in service.workflow["jobs"].values()}
    for github in (event("push"), pull_request()):
        for share in (0, 0.3):
            outcomes = {name: "failure" for name in jobs if rng.random() < share}
            run = service.fire(github, outcomes)
            service.finish()
            red = [n for n in run.ran if n in outcomes and not jobs[n].get("continue-on-error")]
            assert run.checks["gate-x"] == ("failure" if red else "success"), run.log
