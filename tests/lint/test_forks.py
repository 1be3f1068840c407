import pytest
from support.linting import AWS, AWS_ACTION, READ, TOKEN, V2, lint, rules, steps, workflow

HEAD = "github.event.pull_request.head"
OURS = f"{HEAD}.repo.full_name == github.repository"
CHECK_OUT_THE_FORK = f"{{uses: actions/checkout@v4, with: {{ref: '${{{{ {HEAD}.sha }}}}'}}}}"


def on_pull_request(*lines):
    return workflow(TOKEN, *lines, on="[push, pull_request]")


@pytest.mark.parametrize(
    ("condition", "guards"),
    [
        (f"github.event_name != 'pull_request' || {OURS}", True),
        (f"always() && (github.event_name == 'push' || {OURS})", True),
        (f"${{{{ !{HEAD}.repo.fork }}}}", True),
        (f"{HEAD}.repo.fork == false", True),
        (f"{HEAD}.repo.id == github.event.pull_request.base.repo.id", True),
        (f"{HEAD}.repo.owner.login == github.repository_owner", True),
        (f"{HEAD}.repo.full_name == 'acme/ci'", True),
        ("github.event_name == 'push'", True),
        ("github.ref == 'refs/heads/main'", True),
        ("true", False),
        ("github.repository == 'acme/ci'", False),
        (f"{HEAD}.repo.full_name != github.repository", False),
        (f"{OURS} || contains(github.event.pull_request.labels.*.name, 'ok')", False),
    ],
)
def test_a_guard_is_known_by_its_meaning(tmp_path, condition, guards):
    findings = lint(tmp_path, on_pull_request(f"if: {condition}", steps(AWS)))
    assert rules(findings) == ["unguarded-fork"] * (not guards)


def test_the_guard_that_is_offered_works(tmp_path):
    [finding] = lint(tmp_path, on_pull_request("if: ${{ vars.A || vars.B }}", steps(AWS)))
    assert "(vars.A || vars.B)" in finding.fix
    assert lint(tmp_path, on_pull_request(finding.fix, steps(AWS))) == []


@pytest.mark.parametrize(
    ("upstream", "condition", "guards"),
    [
        (f"if: {OURS}", "success()", True),
        (f"if: {OURS}", "vars.ON", True),
        (f"if: {OURS}", "always()", False),
        (f"if: {OURS}", "always() && needs.first.result == 'success'", True),
        (f"outputs: {{ours: '${{{{ {OURS} }}}}'}}", "needs.first.outputs.ours == 'true'", True),
        ("outputs: {go: '${{ steps.paths.outputs.go }}'}", "needs.first.outputs.go", False),
    ],
)
def test_a_guard_reaches_through_needs(tmp_path, upstream, condition, guards):
    text = on_pull_request("needs: First", f"if: {condition}", steps(AWS))
    findings = lint(tmp_path, f"{text}  first:\n    {upstream}\n    steps: [run: make]\n")
    assert rules(findings) == ["unguarded-fork"] * (not guards)


@pytest.mark.parametrize(("condition", "guards"), [("env.ROLE", True), ("true", False)])
def test_a_fork_has_no_secrets(tmp_path, condition, guards):
    role = "'${{ secrets.ROLE }}'"
    step = f"{{if: {condition}, uses: {AWS_ACTION}, with: {{role-to-assume: {role}}}}}"
    findings = lint(tmp_path, on_pull_request(f"env: {{ROLE: {role}}}", steps(step)))
    assert rules(findings) == ["unguarded-fork"] * (not guards)


RUNS_THE_FORK = steps(CHECK_OUT_THE_FORK, "run: ./test.sh")


@pytest.mark.parametrize(
    ("lines", "severity"),
    [
        ([TOKEN, RUNS_THE_FORK], "error"),
        ([RUNS_THE_FORK], "error"),
        (["permissions: {contents: write}", RUNS_THE_FORK], "error"),
        ([TOKEN, steps(CHECK_OUT_THE_FORK, AWS, "run: pip install .")], "error"),
        ([TOKEN, steps(CHECK_OUT_THE_FORK, "uses: ./build")], "error"),
        ([TOKEN, steps("run: gh pr checkout 7", "run: make")], "error"),
        (
            [TOKEN, f"uses: {V2}", "with: {ref: 'refs/pull/${{ github.event.number }}/merge'}"],
            "error",
        ),
        ([TOKEN, "environment: approve", RUNS_THE_FORK], "warning"),
        ([TOKEN, "if: github.event.label.name == 'safe'", RUNS_THE_FORK], "warning"),
        ([READ, RUNS_THE_FORK], None),
        ([TOKEN, f"if: {OURS}", RUNS_THE_FORK], None),
        ([TOKEN, steps("uses: actions/checkout@v4", AWS, "run: ./label.sh")], None),
        ([TOKEN, steps(CHECK_OUT_THE_FORK, "run: git diff --stat main")], None),
        ([TOKEN, steps(CHECK_OUT_THE_FORK.replace("ref:", "path: pr, ref:"), "run: make")], None),
    ],
)
def test_pull_request_target_must_not_run_the_fork(tmp_path, lines, severity):
    findings = lint(tmp_path, workflow(*lines, on="pull_request_target"))
    found = [finding.severity for finding in findings if finding.rule != "unused-id-token"]
    assert found == ([severity] if severity else [])


def test_the_forks_code_is_followed_into_a_callee(tmp_path):
    checkout = "{uses: actions/checkout@v4, with: {ref: '${{ inputs.ref }}'}}"
    callee = {".github/workflows/b.yml": workflow(steps(checkout, "run: make"), on="workflow_call")}
    call = f"uses: ./.github/workflows/b.yml\nwith: {{ref: '${{{{ {HEAD}.sha }}}}'}}"
    [error] = lint(tmp_path, workflow(TOKEN, call, on="pull_request_target"), callee)
    assert (error.rule, len(error.chain)) == ("fork-code-with-token", 3)
    assert lint(tmp_path, workflow(TOKEN, call, on="pull_request")) == []


@pytest.mark.parametrize(
    ("environment", "needs", "severity"),
    [
        ("reviewed", "needs: ask", "warning"),
        ("''", "needs: ask", "error"),
        ("reviewed", "", "error"),
    ],
)
def test_the_approval_may_be_inside_the_callee(tmp_path, environment, needs, severity):
    callee = workflow(needs, RUNS_THE_FORK, on="workflow_call")
    callee += "  ask: {environment: '${{ inputs.environment }}', steps: [run: date]}\n"
    call = f"uses: ./.github/workflows/b.yml\nwith: {{environment: {environment}}}"
    text = workflow(TOKEN, call, on="pull_request_target")
    [finding] = lint(tmp_path, text, {".github/workflows/b.yml": callee})
    assert (finding.rule, finding.severity) == ("fork-code-with-token", severity)
