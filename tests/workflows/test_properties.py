"""Any valid matrix renders to YAML that reads back the same, passes our lint, and is stable."""

import shlex
import tempfile
from pathlib import Path

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support.projects import plan_of

from cclmatrix.lint.engine import Linter
from cclmatrix.matrix.load import load_plan
from cclmatrix.workflows.render import render
from cclmatrix.workflows.yamltext import Evaluated, after_key

AWKWARD = ["no", "On", "~", "3.10", "1e3", "0o17", "1:30", "2026-01-01", "<<", "=", "- a", "a: b"]
AWKWARD += ["a #b", "*a", "&a", "!a", "'", '"', "\\", "$(id)", "`id`", "%", "{", "]", "é日😀", "?"]
words = st.lists(
    st.sampled_from(AWKWARD) | st.text("ab :#'$}{", min_size=1), min_size=1, max_size=3
)
lines = words.map(lambda parts: "".join(parts).strip()).filter(bool)
constants = lines.filter(lambda line: "${{" not in line)
reasons = (lines | st.just("${{ secrets.A }}")).filter(
    lambda line: line.lower() not in ("no", "on")
)
texts = st.text() | lines | st.lists(lines | st.just(""), max_size=4).map("\n".join)
data = st.recursive(
    st.booleans() | st.integers() | texts.map(Evaluated),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(constants, inner, max_size=3),
    max_leaves=8,
)


def some(*values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=2, unique=True)


@st.composite
def matrices(draw):
    backend = draw(st.sampled_from(["gloo", "nccl", "rccl"]))
    executors = ["plain", "test-infra-v2", "test-infra-v3"][: 2 if backend == "rccl" else 3]
    runner = {"executor": draw(st.sampled_from(executors)), "labels": draw(constants), "gpus": 4}
    if runner["executor"] == "plain" and draw(st.booleans()):
        runner["aws"] = {"role": "arn:aws:iam::123456789012:role/ci", "region": "us-east-1"}
        runner["container"] = "example/ci:{python}"
    toolkit = {"nccl": {"cuda": some("12.6", "13.0")}, "rccl": {"rocm": some("7.2", "7.10")}}
    target = st.fixed_dictionaries(
        {"runner": st.just("r"), "python": some("3.10", "3.14t"), **toolkit.get(backend, {})},
        optional={
            "torch": some("stable", "nightly", "2.13.0"),
            "when": st.lists(st.fixed_dictionaries({"label": lines}), min_size=1, max_size=2),
            "unless": st.just({"branch": "wip/*"}),
            "allow-failure": reasons,
        },
    )
    stages = {"build": {"run": "make", "artifacts": "out"}, "test": {"needs": "build", "smoke": {}}}
    workflow = st.fixed_dictionaries(
        {
            "backend": st.just(backend),
            "name": constants,
            "on": st.fixed_dictionaries(
                {"pull_request": st.sampled_from([None, {"paths": ["src/**"]}])},
                optional={
                    "push": st.fixed_dictionaries({"branches": st.tuples(constants).map(list)})
                },
            ),
            "targets": target,
        },
        optional={
            "stages": st.just(stages),
            "drafts": st.just("skip"),
            "dependabot": st.just("skip"),
            "env": st.just({"A": {"var": "A"}, "B": {"secret": "B"}}),
        },
    )
    tool = draw(lines.map(lambda line: f"./{line}"))
    return {"tool": tool, "runners": {"r": runner}}, draw(workflow)


@given(data)
@settings(max_examples=400)
def test_any_data_reads_back_the_same(value):
    assert yaml.safe_load(f"key:{after_key(value, 2)}\n") == {"key": value}


@given(matrices())
@settings(max_examples=40)
def test_any_valid_matrix(matrix):
    project, workflow = matrix
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        plan = plan_of(root, yaml.safe_dump(project), x=yaml.safe_dump(workflow))
        files = render(plan).files
        text = files[".github/workflows/x.yml"]
        assert render(load_plan(root)).files == files
        assert Linter(root).lint_text("x.yml", text) == []

    parsed = yaml.safe_load(text)
    jobs = {job["name"]: job for job in parsed["jobs"].values()}
    assert parsed["name"] == workflow["name"]
    assert parsed[True].get("push") == workflow["on"].get("push")  # YAML 1.1 reads `on` so
    rows = "\n".join(map(str, parsed["jobs"]["gate-x"]["steps"][0]["env"].values()))
    for job in plan.jobs.values():
        written = jobs[job.id]
        assert (written.get("runs-on") or written["with"]["runner"]) == job.runner.labels[0]
        assert (job.allow_failure or "").replace("${{", "${{ '${{' }}") in rows
        for rule in workflow["targets"].get("when", ()):
            assert "'" + rule["label"].replace("'", "''") + "'" in written["if"]
    (assignment,) = shlex.split(files[".github/cclmatrix/bootstrap.sh"].splitlines()[2])
    assert assignment == f"CCLMATRIX_TOOL={project['tool']}"
