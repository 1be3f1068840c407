"""GitHub's own parser and expression evaluator, and actionlint, on what we generate."""

import json
import re
import subprocess

import pytest
from support.actions_service import (
    ActionsService,
    event,
    githubs_evaluator,
    merge_queue,
    pull_request,
)
from support.projects import COMMITTED_PROJECTS, committed_workflows
from support.rendering import text_of

pytestmark = pytest.mark.e2e


RUNS = {
    "push": event("push"),
    "tag": event("push", "refs/tags/ciflow/rocm/7"),
    "schedule": event("schedule", repository={"fork": False}),
    "fork-schedule": event("schedule", repository={"fork": True}),
    "queue": merge_queue(),
    "pr": pull_request(),
    "labelled": pull_request(labels=["other", "it's ${{ rocm }}"]),
    "fork": pull_request(fork=True),
    "draft": pull_request(draft=True),
    "dependabot": pull_request(author="dependabot[bot]"),
}
MATRIX = """
    backend: gloo
    on: {pull_request: , push: , merge_group: , schedule: {cron: 0 3 * * *}}
    drafts: skip
    fork-schedules: skip
    dependabot: skip
    targets:
      - {variant: always, runner: cpu}
      - {variant: v3, runner: h100}
      - {variant: v2-rocm, runner: mi350, rocm: 7.2}
      - {variant: aws, runner: lab, rocm: 7.2, events: [schedule, pull_request]}
      - {variant: main, runner: cpu, when: {branch: main}}
      - {variant: into-main, runner: cpu, when: {event: [pull_request, merge_group], branch: ma*}}
      - {variant: asked, runner: cpu, when: [{tag: ciflow/rocm/*}, {label: "it's ${{ rocm }}"}]}
      - {variant: unasked, runner: cpu, unless: [{label: other}, {event: push}]}
      - {variant: raw, runner: cpu, when: {event: push, if: vars.UNSET || vars.SET}}
"""
EXPECTED = {
    "push": "always v3 v2-rocm main raw",
    "tag": "always v3 v2-rocm asked raw",
    "schedule": "always v3 v2-rocm aws main unasked",
    "fork-schedule": "",
    "queue": "always v3 v2-rocm into-main unasked",
    "pr": "always v3 v2-rocm aws into-main unasked",
    "labelled": "always v3 v2-rocm aws into-main asked",
    "fork": "always v3 into-main unasked",
    "draft": "",
    "dependabot": "always v3 into-main unasked",
}


def ask(request):
    answer = subprocess.check_output(["github-evaluator"], input=json.dumps(request), text=True)
    return json.loads(answer)


@pytest.fixture(scope="module")
def run_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    with githubs_evaluator() as evaluate:

        def run_of(text, name, *, cancelled=False):
            service = ActionsService(text, folder, evaluate=evaluate)
            run = service.fire(RUNS[name])
            if run and cancelled:
                service.cancel(run)
            service.finish()
            return run

        yield run_of


@pytest.mark.parametrize("name", RUNS)
def test_each_run_starts_the_right_jobs(tmp_path, run_of, name):
    run = run_of(text_of(tmp_path, MATRIX), name)
    assert " ".join(re.sub(".*stable-", "", job) for job in run.ran) == EXPECTED[name]
    assert run.conclusion == "success"
    assert ("Gloo went partly untested" in run.log) == (name in ("fork", "dependabot"))


@pytest.mark.parametrize("path", committed_workflows(), ids=lambda p: f"{p.parts[-4]}/{p.name}")
def test_github_parses_it_and_its_gate_expects_the_jobs_that_start(run_of, path):
    text = path.read_text()
    assert ask({"parse": text}) == []
    for name in RUNS:
        if run := run_of(text, name):
            assert "was due" not in run.log, name
            if run.ran and "allowed" not in (log := run_of(text, name, cancelled=True).log):
                assert "was due" in log, name


def test_the_parser_does_refuse_a_wrong_workflow():
    assert ask({"parse": "on: push\njobs: {a.b: {runs-on: x, steps: [{run: x}]}}"})


@pytest.mark.parametrize("root", COMMITTED_PROJECTS, ids=lambda root: root.name)
def test_actionlint_and_shellcheck_find_nothing(root):
    config = [f"-config-file={path}" for path in root.glob(".github/actionlint.yaml")]
    for command in (
        ["actionlint", *config, *root.glob(".github/workflows/*.yml")],
        ["shellcheck", root / ".github/cclmatrix/bootstrap.sh"],
    ):
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (result.returncode, result.stdout) == (0, "")
