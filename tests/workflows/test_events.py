"""The gate through sequences of events. It is never green unless the commit's due jobs passed."""

import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
from support.actions_service import (
    ActionsService,
    event,
    githubs_evaluator,
    merge_queue,
    our_evaluator,
    pull_request,
)
from support.loopback import Answer, Loopback
from support.rendering import text_of

MATRIX = """
    backend: gloo
    on: {pull_request: , push: , merge_group: }
    drafts: skip
    targets:
      - {variant: cpu, runner: cpu, torch: none}
      - {variant: gpu, runner: box, torch: none, when: [{label: gpu}, {event: merge_group}]}
      - {variant: aws, runner: lab, rocm: 7.2, torch: none, unless: {label: no aws}}
    stages: {test: {run: make}}
"""
CPU, GPU, AWS = "test-x-none-cpu", "test-x-none-gpu", "test-x-rocm7.2-none-aws"
GATE = "gate-x"


@pytest.fixture(scope="module", params=["ours", pytest.param("GitHub's", marks=pytest.mark.e2e)])
def evaluate(request):
    with nullcontext(our_evaluator) if request.param == "ours" else githubs_evaluator() as evaluate:
        yield evaluate


@pytest.fixture
def service_for(evaluate, tmp_path):
    with Loopback() as api:

        def make(matrix=MATRIX):
            text = text_of(tmp_path, matrix)
            return ActionsService(text, tmp_path, evaluate=evaluate, api=api)

        make.api = api
        yield make


def finished(service, github, outcomes=None, **options):
    run = service.fire(github, outcomes, **options)
    service.finish()
    return run


def bot_label(name="CLA Signed", **details):
    return pull_request("labeled", label=name, **{"labels": [name], **details})


@pytest.mark.parametrize(
    ("github", "outcomes", "ran", "gate", "says"),
    [
        (pull_request("opened"), {}, [CPU, AWS], "success", f"{GPU}: not due"),
        (pull_request(labels=["gpu"]), {GPU: "failure"}, [CPU, GPU, AWS], "failure", "was due"),
        (pull_request(), {CPU: "cancelled"}, [CPU, AWS], "failure", "'cancelled'"),
        (pull_request(labels=["No AWS"]), {}, [CPU], "success", f"{AWS}: not due"),
        (pull_request(fork=True), {}, [CPU], "success", "::warning::Gloo went partly untested"),
        (pull_request(fork=True), {CPU: "failure"}, [CPU], "failure", "was due"),
        (pull_request(draft=True), {}, [], None, "::notice::No job ran"),
        (merge_queue(), {}, [CPU, GPU, AWS], "success", f"{GPU}: passed"),
        (merge_queue(), {GPU: "failure"}, [CPU, GPU, AWS], "failure", "was due"),
        (event("push"), {AWS: "failure"}, [CPU, AWS], "failure", "was due"),
        (bot_label(), {CPU: "failure"}, [CPU, AWS], "failure", "was due"),
    ],
)
def test_one_event(service_for, github, outcomes, ran, gate, says):
    service = service_for()
    run = finished(service, github, outcomes)
    assert (run.ran, service.required_check(GATE)) == (ran, gate)
    assert says in run.log


@pytest.mark.parametrize("outcome", ["success", "failure"])
def test_other_labels_disturb_no_job_and_repeat_the_verdict(service_for, outcome):
    service = service_for()
    first = service.fire(pull_request("opened"), {CPU: outcome})
    labelled = [service.fire(bot_label(name)) for name in ("CLA Signed", "size: small")]
    service.finish()
    assert (first.ran, first.conclusion) == ([CPU, AWS], outcome)
    assert service.required_check(GATE) == outcome
    labelled.append(finished(service, pull_request("unlabeled", label="size: small")))
    assert service.required_check(GATE) == outcome
    assert [run.ran for run in labelled] == [[], [], []]
    assert "https://github.invalid/runs/" in labelled[-1].log


def test_a_label_of_ours_starts_its_job_and_other_labels_do_not_hide_it(service_for):
    service = service_for()
    finished(service, pull_request("opened"))
    ours = service.fire(bot_label("gpu"), {GPU: "failure"})
    finished(service, bot_label(labels=["gpu", "CLA Signed"]))
    assert (ours.ran, service.required_check(GATE)) == ([CPU, GPU, AWS], "failure")


def test_taking_off_a_label_that_kept_a_job_away_starts_it(service_for):
    service = service_for()
    finished(service, pull_request("opened", labels=["no aws"]))
    finished(service, pull_request("unlabeled", label="no aws"), {AWS: "failure"})
    assert service.required_check(GATE) == "failure"


@pytest.mark.parametrize("why", ["cancelled", "another commit", "a draft", "no answer"])
def test_with_no_verdict_to_repeat_a_label_runs_the_jobs(service_for, why):
    service = service_for()
    sha = "b" if why == "another commit" else "a"
    finished(service, pull_request("opened", sha=sha, draft=why == "a draft"))
    if why == "cancelled":
        service.cancel(service.fire(bot_label("gpu")))
    if why == "no answer":
        service_for.api.faults["/repos/us/repo/actions/workflows/7/runs"].append(Answer(503))
    run = finished(service, bot_label(), {AWS: "failure"})
    assert (run.ran, service.required_check(GATE)) == ([CPU, AWS], "failure")


def test_a_repeated_failure_clears_once_the_real_run_has_passed(service_for):
    service = service_for()
    real = finished(service, pull_request("opened"), {CPU: "failure"})
    labelled = finished(service, bot_label())
    for run in (real, labelled):
        service.rerun(run)
        service.finish()
    assert (real.ran, labelled.ran, service.required_check(GATE)) == ([CPU], [], "success")


def test_a_draft_has_no_required_check_until_its_jobs_have_run(service_for):
    service = service_for()
    draft = finished(service, pull_request("opened", draft=True))
    assert (draft.checks[f"{GATE} (draft)"], service.required_check(GATE)) == ("success", None)
    finished(service, pull_request("ready_for_review"), {CPU: "failure"})
    assert service.required_check(GATE) == "failure"


def test_a_push_cancels_the_older_run_and_leaves_its_gate_red(service_for):
    service = service_for()
    old = service.fire(pull_request("opened"))
    finished(service, pull_request(sha="b"))
    assert (old.conclusion, old.ran) == ("cancelled", [])
    assert [service.required_check(GATE, sha) for sha in "ab"] == ["failure", "success"]


def test_a_called_run_and_a_direct_one_do_not_cancel_each_other(service_for):
    service = service_for(MATRIX.replace("push: ", "workflow_call: "))
    runs = [service.fire({**pull_request(), "workflow": name}) for name in ("x", "the caller")]
    service.finish()
    assert [run.conclusion for run in runs] == ["success", "success"]


HANDOVER = """
    backend: gloo
    on: push
    targets: {{runner: {tester}, torch: none{extra}}}
    stages:
      build: {{runner: {builder}, run: make, artifacts: out}}
      test: {{needs: build, run: make test}}
"""
BUILD, TEST = "build-x-none", "test-x-none"


@pytest.mark.parametrize("builder", ["cpu", "a10g"])
@pytest.mark.parametrize("tester", ["box", "h100"])
def test_a_rerun_tests_the_build_that_passed(service_for, builder, tester):
    service = service_for(HANDOVER.format(builder=builder, tester=tester, extra=""))
    run = finished(service, event("push"), {BUILD: "failure"})
    for outcomes, ran, gate in (
        ({TEST: "failure"}, [BUILD, TEST], "failure"),
        ({}, [TEST], "success"),
    ):
        service.rerun(run, outcomes)
        service.finish()
        assert (run.ran, run.received[TEST], run.checks[GATE]) == (ran, [(2, True)], gate)
    assert {f"{TEST}-attempt2", f"{TEST}-attempt3"} <= set(run.artifacts)


@pytest.mark.parametrize("runner", ["cpu", "a10g", "h100"])
def test_an_allowed_failure_is_said_and_spares_the_jobs_after_it(service_for, runner):
    matrix = HANDOVER.format(builder=runner, tester="box", extra=", allow-failure: flaky")
    run = finished(service_for(matrix), event("push"), {BUILD: "failure"})
    assert (run.ran, run.checks[BUILD], run.checks[GATE]) == ([BUILD], "failure", "success")
    assert f"::warning::{BUILD}: failure, which is allowed: flaky" in run.log
    assert "passed" not in run.log.replace("No job ran and passed", "")


@pytest.mark.parametrize(("template", "runner"), [("plain", "cpu"), ("test-infra", "a10g")])
def test_an_override_that_hides_a_failure_is_not_called_passed(
    service_for, tmp_path, template, runner
):
    released = Path(__file__).parents[1] / "released/format1/templates"
    (tmp_path / "matrix/templates").mkdir(parents=True)
    shutil.copy(released / f"{template}.yml.j2", tmp_path / "matrix/templates")
    matrix = HANDOVER.format(builder=runner, tester=runner, extra=", allow-failure: flaky")
    run = finished(service_for(matrix), event("push"), {TEST: "failure"})
    assert run.ran == [BUILD, TEST]
    assert f"::warning::{TEST}: unknown, which is allowed" in run.log


@pytest.mark.parametrize(
    ("keys", "outcome", "gate"),
    [
        ("continue-on-error: true, strategy: {matrix: {a: [1, 2]}}", "failure", "success"),
        ("continue-on-error: '${{ vars.SET }}'", "failure", "success"),
        ("continue-on-error: '${{ vars.SET }}'", "cancelled", "failure"),
    ],
)
def test_a_raw_job_whose_failure_cannot_be_seen_is_not_called_passed(
    service_for, keys, outcome, gate
):
    job = f"docs: {{runs-on: ubuntu-24.04, steps: [{{run: make}}], {keys}}}"
    run = finished(service_for(f"{MATRIX}    jobs: {{{job}}}"), event("push"), {"docs": outcome})
    assert run.checks[GATE] == gate
    assert ("::warning::docs: unknown, which is allowed" in run.log) == (gate == "success")
