"""What runner groups, `first`, `cancel`, inputs and `permissions` put in the workflow."""

import json

import pytest
import yaml
from support.actions_service import ActionsService, event, our_evaluator, pull_request
from support.projects import PROJECT, plan_of
from support.rendering import jobs_of, text_of

from cclmatrix.errors import BadFile
from cclmatrix.workflows.render import render

HEAD = "backend: auto\non: push\ntargets: {runner: cpu, torch: none}\n"
POOLS = f"{PROJECT}  pool: {{group: gpus}}\n  both: {{group: gpus, labels: ubuntu-24.04}}\n"
ON_POOLS = """
    backend: auto
    on: push
    targets: {runner: [pool, both], python: 3.12}
    first: {name: Mend permissions, run: sudo chown -R ci .}
"""


def test_a_runner_group_is_never_taken_for_a_hosted_runner(tmp_path):
    pool, both, _ = jobs_of(tmp_path, ON_POOLS, POOLS).values()
    assert pool["runs-on"] == {"group": "gpus"}
    assert both["runs-on"] == {"group": "gpus", "labels": "ubuntu-24.04"}
    assert pool["steps"][0]["name"] == "Mend permissions"
    assert "setup-python" not in str(pool) + str(both)


def test_a_copied_template_cannot_drop_a_key_in_silence(tmp_path):
    (tmp_path / "matrix/templates").mkdir(parents=True)
    copy = "    runs-on: x\n    steps:\n      - run: make\n"
    (tmp_path / "matrix/templates/plain.yml.j2").write_text(copy)
    with pytest.raises(BadFile, match=r"leaves out `first`(.|\n)*leaves out `group`"):
        text_of(tmp_path, ON_POOLS, POOLS)


def on_ref(name, ref):
    return event(name, ref, repository={"default_branch": "main"})


@pytest.mark.parametrize(
    ("cancel", "cancelled"),
    [
        ("pull-requests", ["pull request"]),
        ("superseded", ["pull request", "branch", "tag"]),
        ("never", []),
    ],
)
def test_which_runs_a_newer_one_cancels(tmp_path, cancel, cancelled):
    on = "{push: , pull_request: , release: , schedule: {cron: 0 3 * * *}}"
    text = text_of(tmp_path, f"backend: gloo\non: {on}\ncancel: {cancel}\ntargets: {{runner: cpu}}")
    service = ActionsService(text, tmp_path)
    events = {
        "pull request": pull_request(),
        "main": on_ref("push", "refs/heads/main"),
        "branch": on_ref("push", "refs/heads/work"),
        "tag": on_ref("push", "refs/tags/v1"),
        "schedule": event("schedule"),
    }
    older = {name: service.fire(github) for name, github in events.items()}
    newer = [service.fire(github) for github in events.values()]
    service.fire(on_ref("release", "refs/tags/v1"))
    assert [name for name, run in older.items() if run.conclusion == "cancelled"] == cancelled
    assert not any(run.conclusion for run in newer)


@pytest.mark.parametrize("runner", ["cpu", "a10g", "h100"])
def test_inputs_reach_the_job_as_text_on_every_executor(tmp_path, runner):
    matrix = f"""
        backend: auto
        on: {{workflow_dispatch: {{inputs: {{pick: {{}}, dry-run: {{type: boolean}}}}}}}}
        targets: {{runner: {runner}, torch: none}}
        env: {{A: {{input: pick}}, B: {{input: dry-run}}, C: {{expression: github.run_id}}}}
        stages: {{test: {{run: make, gpus: 0}}}}
    """
    job = jobs_of(tmp_path, matrix)["test-x-none"]
    if runner == "cpu":
        (carrier,) = (step["env"]["CCL_VARS"] for step in job["steps"] if "env" in step)
    else:
        (carrier,) = (line for line in job["with"]["script"].splitlines() if "inputs." in line)
    hostile = 'it\'s "$(x)"\nJSON\n'
    context = {"inputs": {"pick": hostile, "dry-run": True}, "github": {"run_id": 7}}
    (line,) = our_evaluator([carrier], context)
    assert "\n" not in line
    assert json.loads(line) == {"inputs.pick": hostile, "inputs.dry-run": "true", "env.C": "7"}


def test_permissions_add_up_and_never_lower_a_grant(tmp_path):
    matrix = f"""{HEAD}permissions: {{issues: write, contents: none}}
stages: {{test: {{run: make, permissions: {{issues: read, Pull_Requests: write}}}}}}
jobs:
  a: {{runs-on: x, permissions: {{contents: none, pages: write}}, steps: [uses: actions/checkout]}}
  b: {{runs-on: x, permissions: read-all, steps: [uses: actions/checkout]}}
"""
    jobs = jobs_of(tmp_path, matrix)
    assert jobs["test-x-none"]["permissions"] == {
        "contents": "read",
        "issues": "write",
        "pull-requests": "write",
    }
    assert jobs["a"]["permissions"] == {"contents": "read", "pages": "write"}
    assert jobs["b"]["permissions"] == "read-all"


TOKEN = "'${{ github.token }}'"
UNKNOWN = f"{{uses: a/b@{'0' * 40}, with: {{token: {TOKEN}}}}}"


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        (f"stages: {{test: {{run: make, after: {UNKNOWN}MORE}}}}", "the step 'a/b@0"),
        (f"stages: {{test: {{run: ./tell, env: {{T: {TOKEN}}}MORE}}}}", "`env` gives the scripts"),
        (f"stages: {{test: {{first: {{run: ./tell, env: {{T: {TOKEN}}}}}MORE}}}}", "'./tell'"),
        ("stages: {test: {run: twine upload dist/*MORE}}", "seems to need `id-token: write`"),
        (f"jobs: {{a: {{runs-on: x, steps: [{UNKNOWN}]MORE}}}}", "in the job 'a'"),
        (f"jobs: {{a: {{uses: a/b/.github/workflows/c.yml@{'0' * 40}MORE}}}}", "the job 'a' calls"),
    ],
)
def test_a_token_of_unknown_use_is_warned_of_until_permissions_are_given(tmp_path, keys, says):
    def warnings(more):
        matrix = HEAD.replace("none", "stable") + keys.replace("MORE", more)
        return [str(each) for each in render(plan_of(tmp_path, x=matrix)).warnings]

    (warning,) = warnings("")
    assert warning.startswith("matrix/x.yaml:4:")
    assert says in warning
    assert "permissions" in warning
    assert warnings(", permissions: {id-token: write}") == []


RAW_JOB = """
jobs:
  wheels:
    name: Wheels for ${{ matrix.python }}
    permissions: {contents: read}
    strategy: {fail-fast: false, matrix: {python: ["3.10", "3.12"], include: [{os: null}]}}
    runs-on: {group: big}
    services: {db: {image: "redis:7", ports: ["6379:6379"]}}
    steps:
      - if: ${{ !cancelled() }}
        run: |
          echo "needs.wheels.result: ${{ matrix.python }}" # 'no'
"""


def test_a_raw_job_is_kept_as_written(tmp_path):
    generated = yaml.safe_load(text_of(tmp_path, f"on: push{RAW_JOB}"))
    assert generated["jobs"]["wheels"] == yaml.safe_load(RAW_JOB)["jobs"]["wheels"]
