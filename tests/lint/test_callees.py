"""Needs that come through local actions and called workflows."""

import pytest
from support.linting import (
    AWS,
    AWS_ACTION,
    CI,
    READ,
    TOKEN,
    V2,
    V3,
    composite,
    lint,
    rules,
    steps,
    workflow,
)

from cclmatrix.lint.engine import Linter

CALLEE = ".github/workflows/callee.yml"
CALL = f"uses: ./{CALLEE}"
BY_INPUT = f"uses: {V2}\nwith: {{gpu-arch-type: '${{{{ inputs.arch }}}}'}}"
TAKES_ARCH = "{workflow_call: {inputs: {arch: {type: string, default: cuda}}}}"


def test_the_chain_names_every_hop(tmp_path):
    files = {
        CALLEE: workflow(steps("uses: ./outer"), on="workflow_call"),
        "outer/action.yml": composite("uses: $/inner"),
        "inner/action.yaml": composite(AWS),
    }
    [error] = lint(tmp_path, workflow(CALL, READ), files)
    assert [(link.place.path, link.place.line) for link in error.chain] == [
        (CI, 5),
        (CALLEE, 6),
        ("outer/action.yml", 5),
        ("inner/action.yaml", 5),
    ]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("{}", []),
        ("{arch: rocm}", ["missing-permission"]),
        ("{arch: \"${{ github.event_name == 'schedule' && 'rocm' || 'cuda' }}\"}", []),
        ("{arch: \"${{ github.ref_name == 'x' && 'rocm' || 'cpu' }}\"}", ["missing-permission"]),
        ("{arch: '${{ github.ref_name }}'}", ["possible-need"]),
    ],
)
def test_a_callers_inputs_are_resolved(tmp_path, given, expected):
    files = {CALLEE: workflow(BY_INPUT, on=TAKES_ARCH)}
    assert rules(lint(tmp_path, workflow(CALL, READ, f"with: {given}"), files)) == expected


@pytest.mark.parametrize(("given", "needed"), [("{}", False), ("{role: r}", True)])
def test_an_actions_inputs_are_resolved(tmp_path, given, needed):
    step = f"{{uses: {AWS_ACTION}, with: {{role-to-assume: '${{{{ inputs.role }}}}'}}}}"
    files = {"a/action.yml": composite(step, inputs="{role: {default: ''}}")}
    findings = lint(tmp_path, workflow(steps(f"{{uses: ./a, with: {given}}}")), files)
    assert rules(findings) == ["missing-permission"] * needed


def test_a_shared_action_may_decide_at_run_time(tmp_path):
    step = AWS.replace("{", "{if: steps.profile.outputs.found != 'true', ", 1)
    findings = lint(tmp_path, workflow(steps("uses: ./a")), {"a/action.yml": composite(step)})
    assert rules(findings) == ["possible-need"]


@pytest.mark.parametrize(("repository", "needed"), [("", True), ("acme/other", False)])
def test_an_action_is_found_where_it_was_checked_out(tmp_path, repository, needed):
    checkout = f"{{uses: actions/checkout@v7, with: {{path: src, repository: '{repository}'}}}}"
    text = workflow(steps(checkout, "uses: ./src/a"))
    assert len(lint(tmp_path, text, {"a/action.yml": composite(AWS)})) == needed


@pytest.mark.parametrize(
    "callee",
    [
        workflow(steps("run: make"), TOKEN, on="workflow_call"),
        workflow(steps("run: make"), READ, on="workflow_call", top=TOKEN),
        workflow(steps("run: make"), TOKEN, "if: false", on="workflow_call"),
        workflow(f"uses: {V3}", on="workflow_call"),
    ],
)
@pytest.mark.parametrize("condition", ["", "if: false"])
def test_a_callee_may_not_ask_for_more_even_unused(tmp_path, callee, condition):
    [error] = lint(tmp_path, workflow(CALL, READ, condition), {CALLEE: callee})
    assert (error.rule, error.severity, error.place.path) == ("callee-exceeds-grant", "error", CI)
    assert lint(tmp_path, workflow(CALL, TOKEN, condition), {CALLEE: callee}) == []


def test_a_callee_may_ask_for_what_the_default_may_hold(tmp_path):
    callee = workflow(steps("run: make"), "permissions: {issues: write}", on="workflow_call")
    assert lint(tmp_path, workflow(CALL), {CALLEE: callee}) == []
    assert rules(lint(tmp_path, workflow(CALL, "permissions: read-all"))) == [
        "callee-exceeds-grant"
    ]


def test_a_callee_that_lowers_the_grant_is_at_fault_once(tmp_path):
    files = {CALLEE: workflow(BY_INPUT, READ, on=TAKES_ARCH)}
    lint(tmp_path, workflow(CALL, TOKEN, "with: {arch: rocm}"), files)
    [error] = Linter(tmp_path).lint_files([tmp_path / CALLEE, tmp_path / CI])
    assert (error.rule, error.place.path, error.place.line) == ("missing-permission", CALLEE, 5)


def test_cycles_and_absent_callees_are_unknown(tmp_path):
    files = {CALLEE: workflow(CALL, on="workflow_call"), "a/action.yml": composite("uses: ./a")}
    assert lint(tmp_path, workflow(CALL, TOKEN), files) == []
    assert lint(tmp_path, workflow(steps("uses: ./a", "uses: ./b", "uses: ./../c"), TOKEN)) == []


def test_a_deep_and_wide_tree_of_actions_is_walked_once(tmp_path):
    files = {f"a{n}/action.yml": composite(*[f"uses: ./a{n + 1}"] * 4) for n in range(40)}
    files["a40/action.yml"] = composite(AWS)
    [error] = lint(tmp_path, workflow(steps("uses: ./a0")), files)
    assert len(error.chain) == 42


def test_inputs_that_multiply_at_every_level_meet_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("cclmatrix.permissions.frame.MAX_VISITS", 300)
    call = "{{uses: ./a{}, with: {{x: '${{{{ inputs.x }}}}{}'}}}}".format
    files = {f"a{n}/action.yml": composite(call(n + 1, 0), call(n + 1, 1)) for n in range(40)}
    files["a40/action.yml"] = composite(AWS)
    [error] = lint(tmp_path, workflow(steps("uses: ./a0")), files)
    assert error.rule == "unreadable-file" and "limit of 300 steps" in error.message


def test_an_unreadable_callee_is_a_finding(tmp_path):
    [error] = lint(tmp_path, workflow(CALL), {CALLEE: "jobs: [\n"})
    assert (error.rule, error.place.path) == ("unreadable-file", CALLEE)
