"""GitHub's own parser and expression evaluator, and actionlint, on what we generate."""

import json
import re
import subprocess

import pytest
import yaml
from support.projects import COMMITTED_PROJECTS, committed_workflows
from support.rendering import jobs_of, run_step

pytestmark = pytest.mark.e2e


def pull_request(repository="us/repo", labels=(), draft=False, author="someone"):
    details = {
        "head": {"repo": {"full_name": repository}},
        "labels": [{"name": label} for label in labels],
        "draft": draft,
        "user": {"login": author},
    }
    return {
        "event_name": "pull_request",
        "ref": "refs/pull/1/merge",
        "base_ref": "main",
        "event": {"pull_request": details},
    }


def schedule(fork):
    event = {"repository": {"fork": fork}}
    return {"event_name": "schedule", "ref": "refs/heads/main", "event": event}


RUNS = {
    "push": {"event_name": "push", "ref": "refs/heads/main"},
    "tag": {"event_name": "push", "ref": "refs/tags/ciflow/rocm/7"},
    "schedule": schedule(fork=False),
    "fork-schedule": schedule(fork=True),
    "queue": {
        "event_name": "merge_group",
        "ref": "refs/heads/gh-readonly-queue/main/pr-1",
        "event": {"merge_group": {"base_ref": "refs/heads/main"}},
    },
    "pr": pull_request(),
    "labelled": pull_request(labels=["other", "it's ${{ rocm }}"]),
    "fork": pull_request("them/repo"),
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


def evaluate(texts, run, needs):
    github = {"repository": "us/repo", **RUNS[run]}
    context = {"github": github, "vars": {"SET": "yes"}, "needs": needs}
    return dict(
        zip(texts, ask({"evaluate": list(texts.values()), "context": context}), strict=True)
    )


def starting(jobs, run):
    """The jobs whose `if` holds, and whose `needs` do too."""
    conditions = {key: job.get("if", "true") for key, job in jobs.items() if "gate-" not in key}
    started = []
    for key, value in evaluate(conditions, run, {}).items():
        if value not in ("", "false") and all(n in started for n in jobs[key].get("needs", ())):
            started.append(key)
    return started


def gate_result(jobs, run, passed, cwd):
    (step,) = next(job for key, job in jobs.items() if "gate-" in key)["steps"]
    needs = {key: {"result": "success" if key in passed else "skipped"} for key in jobs}
    return run_step(step, evaluate({k: str(v) for k, v in step["env"].items()}, run, needs), cwd)


@pytest.mark.parametrize("run", RUNS)
def test_each_run_starts_the_right_jobs(tmp_path, run):
    jobs = {name.replace(".", "_"): job for name, job in jobs_of(tmp_path, MATRIX).items()}
    started = starting(jobs, run)
    assert " ".join(re.sub(".*stable-", "", key) for key in started) == EXPECTED[run]
    gate = gate_result(jobs, run, started, tmp_path)
    assert gate.returncode == 0
    assert ("Gloo went partly untested" in gate.stdout) == (run in ("fork", "dependabot"))


@pytest.mark.parametrize("path", committed_workflows(), ids=lambda p: f"{p.parts[-4]}/{p.name}")
def test_github_parses_it_and_its_gate_expects_the_jobs_that_start(tmp_path, path):
    assert ask({"parse": path.read_text()}) == []
    workflow = yaml.safe_load(path.read_text())
    jobs, events = workflow["jobs"], workflow[True]
    for run in (run for run in RUNS if RUNS[run]["event_name"] in events):
        started = starting(jobs, run)
        gate = gate_result(jobs, run, started, tmp_path)
        assert "was due" not in gate.stdout, run
        if started and "allowed" not in (output := gate_result(jobs, run, [], tmp_path).stdout):
            assert "was due" in output, run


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
