"""A random workflow and its import do the same: the same jobs run, and bash prints the same.

The old workflow's side uses nothing of cclmatrix. It pastes values into scripts, as GitHub does.
"""

import itertools
import json
import re
import subprocess
from contextlib import suppress
from unittest.mock import Mock

import yaml
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from support.actions_service import ActionsService, event, pull_request
from support.importing import imported

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.always import then_always
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.jobs.process.supervisor import JobSupervisor
from cclmatrix.jobs.state.secrets import Secrets

VALUES = ["plain", "two words", "", "it's", 'a "b"', "$JOB", "a;b", "*", "X=1", "{a,b}", "é #", 3]
VALUES += [True, False, "false", "show c", "a\\tb"]
# How a script may hold an expression.
PLACES = [
    "show @",
    'show "<@>"',
    "show '<@>' x@y",
    "show \"$(echo '@')\"",
    "cat <<END >>$LOG\n@ $JOB\nEND",
    "cat <<'END' >>$LOG\n@ $JOB\nEND",
    "@",
    "@ show $X",
    "export V=@; show $V",
    'STEP=changed; show "@"',
]
EXPRESSIONS = ["matrix.a", "matrix.b", "matrix.extra", "env.STEP", "env.JOB", "steps.s0.outputs.o"]
LINES = [
    "export LEAK=1; cd ..",
    'show "$LEAK" "$SAVED" "$STEP" "$JOB" "$TOP" "${PWD##*/}" "${PATH%%:*}"',
    'echo SAVED=yes >>"$GITHUB_ENV"; echo /added >>"$GITHUB_PATH"; echo o=out >>"$GITHUB_OUTPUT"',
    "false | true",
    "false",
    "pip install nothing 2>/dev/null",
]
SHELLS = {None: "bash -e", "bash": "bash -eo pipefail", "bash {0}": "bash"}
STEP_CONDITIONS = {
    None: lambda ok, row: ok,
    "always()": lambda ok, row: True,
    "failure()": lambda ok, row: not ok,
    "matrix.a": lambda ok, row: ok and bool(row["a"]),
    "${{ !cancelled() && matrix.b == 'plain' }}": lambda ok, row: row.get("b") == "plain",
}
EVENTS = {
    "main": event("push"),
    "tag": event("push", "refs/tags/v1"),
    "request": pull_request(),
    "labelled": pull_request(labels=["gpu"]),
    "nightly": event("schedule"),
}
JOB_CONDITIONS = {
    None: set(EVENTS),
    "github.event_name == 'push'": {"main", "tag"},
    "github.event_name != 'schedule'": {"main", "tag", "request", "labelled"},
    "startsWith(github.ref, 'refs/tags/v') || github.event_name == 'schedule'": {"tag", "nightly"},
    "github.ref == 'refs/heads/main' && github.event_name != 'push'": {"nightly"},
    "contains(github.event.pull_request.labels.*.name, 'gpu')": {"labelled"},
    "${{ !startsWith(github.ref, 'refs/tags/') }}": {"main", "request", "labelled", "nightly"},
}
PROGRAMS = {"show": 'printf "[%s]" "$@" >>"$LOG"; echo >>"$LOG"', "pip": "true"}

values = st.sampled_from(VALUES)
lines = st.sampled_from(LINES) | st.builds(
    lambda place, expression: place.replace("@", f"${{{{ {expression} }}}}"),
    st.sampled_from(PLACES),
    st.sampled_from(EXPRESSIONS),
)
steps = st.fixed_dictionaries(
    {"run": st.lists(lines, min_size=1, max_size=3).map("\n".join)},
    optional={
        "if": st.sampled_from([*filter(None, STEP_CONDITIONS)]),
        "shell": st.sampled_from([*filter(None, SHELLS)]),
        "working-directory": st.just("sub"),
        "env": st.fixed_dictionaries({"STEP": values | st.just("<${{ matrix.a }}>")}),
        "continue-on-error": st.just(True),
    },
)
jobs = st.fixed_dictionaries(
    {
        "a": st.lists(values, min_size=1, max_size=2, unique_by=str),
        "b": st.lists(st.sampled_from(VALUES[:6]), min_size=1, max_size=2, unique=True),
        "exclude": st.booleans(),
        "extra": st.none() | values,
        "env": values | st.just("${{ matrix.b }}"),
        "steps": st.lists(steps, min_size=1, max_size=4),
        "if": st.sampled_from([*JOB_CONDITIONS]),
        "waits": st.booleans(),
        "called": st.booleans(),
    }
).filter(lambda job: len({str(value).lower() for value in job["a"]}) == len(job["a"]))


def rows_of(job):
    rows = [{"a": a, "b": b} for a, b in itertools.product(job["a"], job["b"])]
    if job["exclude"] and len(job["b"]) > 1:
        del rows[0]
    extra = {} if job["extra"] is None else {"extra": job["extra"]}
    return [row | extra if row["b"] == job["b"][-1] else row for row in rows]


def workflow_files(drawn):
    on = {"push": None, "pull_request": None, "schedule": [{"cron": "0 0 * * *"}]}
    files = {"ci": {"on": on, "env": {"TOP": "top"}, "jobs": {}}}
    for number, job in enumerate(drawn):
        matrix = {"a": job["a"], "b": job["b"]}
        if job["exclude"] and len(job["b"]) > 1:
            matrix["exclude"] = [{"a": job["a"][0], "b": job["b"][0]}]
        if job["extra"] is not None:
            matrix["include"] = [{"b": job["b"][-1], "extra": job["extra"]}]
        numbered = [{"id": f"s{index}", **step} for index, step in enumerate(job["steps"])]
        body = {
            "runs-on": "ubuntu-24.04",
            "strategy": {"matrix": matrix},
            "env": {"JOB": job["env"]},
            "steps": [{"uses": "actions/checkout@v4"}, *numbered],
        }
        if job["called"]:
            files[f"callee{number}"] = {"on": "workflow_call", "jobs": {"inner": body}}
            body = {"uses": f"./.github/workflows/callee{number}.yml"}
        body |= {"if": job["if"]} if job["if"] else {}
        body |= {"needs": f"job{number - 1}"} if number and job["waits"] else {}
        files["ci"]["jobs"][f"job{number}"] = body
    return {name: json.dumps(workflow, indent=1) for name, workflow in files.items()}


def pasted(text, known):
    def as_text(value):
        return str(value).lower() if isinstance(value, bool) else str(value)

    return re.sub(r"\$\{\{ (\S+) \}\}", lambda m: as_text(known.get(m[1], "")), as_text(text))


def run_as_github_does(job, row, root, base):
    known = {f"matrix.{key}": value for key, value in row.items()}
    env = {"JOB": pasted(job["env"], known), **({} if job["called"] else {"TOP": "top"})}
    files = {name: root.parent / name for name in ("GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT")}
    ok = True
    for index, step in enumerate(job["steps"]):
        if not STEP_CONDITIONS[step.get("if")](ok, row):
            continue
        own = env | {name: pasted(value, known) for name, value in step.get("env", {}).items()}
        script = root.parent / "step.sh"
        script.write_text(pasted(step["run"], known | {f"env.{k}": v for k, v in own.items()}))
        for file in files.values():
            file.write_text("")
        done = subprocess.run(
            [*SHELLS[step.get("shell")].split(), script],
            cwd=root / step.get("working-directory", ""),
            env={**base, **own, **files},
            capture_output=True,
        )
        ok &= not done.returncode or "continue-on-error" in step
        if files["GITHUB_ENV"].read_text():
            env |= {"SAVED": "yes", "PATH": f"/added:{base['PATH']}"}
            known |= {f"steps.s{index}.outputs.o": "out"}
    return ok


def run_as_imported(job, root, base, supervisor):
    scratch = root.parent / "scratch"
    scratch.mkdir(exist_ok=True)
    shell = Shell(supervisor, root=root, env={**base, **job.env}, scratch=scratch)
    with suppress(CheckFailed):
        with then_always(job.always, shell, Mock(), tuple):
            shell.run_scripts("setup", job.setup)
            shell.run_scripts("run", job.run)
        return True
    return False


@settings(
    max_examples=30,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],  # shrinking takes minutes
)
@given(drawn=st.lists(jobs, min_size=1, max_size=2))
def test_an_imported_workflow_does_the_same(tmp_path_factory, drawn):
    folder = tmp_path_factory.mktemp("import")
    root, log = folder / "repository", folder / "log"
    (root / "sub").mkdir(parents=True)
    result = imported(root, **workflow_files(drawn))
    for name, text in PROGRAMS.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    base = {"PATH": f"{folder}:/usr/bin:/bin", "LOG": str(log)}

    def outcome(run, *arguments):
        log.write_text("")
        return run(*arguments), log.read_text()

    reports = [result.reports[f"ci:job{number}"] for number in range(len(drawn))]
    for report in reports:  # The self-check must never be what stops a job.
        assert re.search("^$|none of its steps|can never run", report.reason), report
    if not any(report.status == "imported" for report in reports):
        return
    plan, supervisor = result.plan, JobSupervisor(Secrets(), seconds=600)
    try:
        for job, report in zip(drawn, reports, strict=True):
            if report.status != "imported" or "GitHub only" in str(report.differences):
                continue
            old = [outcome(run_as_github_does, job, row, root, base) for row in rows_of(job)]
            new = [
                outcome(run_as_imported, plan.job(i), root, base, supervisor) for i in report.ids
            ]
            assert sorted(new) == sorted(old), (root / "matrix/ci.yaml").read_text()
    finally:
        supervisor.close()

    workflow = yaml.safe_load(result.text())
    del workflow["jobs"]["gate-ci"]  # it has tests of its own, and starts a shell
    for name, github in EVENTS.items():
        service = ActionsService(yaml.dump(workflow), folder)
        run = service.fire(github)
        service.finish()
        due = [name in JOB_CONDITIONS[job["if"]] for job in drawn]
        due[-1] &= due[0] or not drawn[-1]["waits"]
        wanted = [
            i for report, is_due in zip(reports, due, strict=True) for i in report.ids if is_due
        ]
        assert sorted(run.ran) == sorted(wanted), name
