"""What a job is granted against what it needs, within one file."""

import pytest
from support.linting import (
    AWS,
    AWS_ACTION,
    READ,
    SETTINGS,
    TOKEN,
    V2,
    V3,
    errors,
    lint,
    rules,
    steps,
    workflow,
)

ROCM = f"uses: {V2}\nwith: {{gpu-arch-type: rocm}}"
BY_ROW = f"uses: {V2}\nwith: {{gpu-arch-type: '${{{{ matrix.arch }}}}'}}"


def aws_if(condition):
    return steps(f'{{if: "{condition}", uses: {AWS_ACTION}, with: {{role-to-assume: r}}}}')


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (workflow(ROCM), "never granted: there is no `permissions` block"),
        (workflow(ROCM, top=READ), "never granted: the workflow's `permissions` (line 2) lacks"),
        (workflow(ROCM, "permissions: read-all"), "never granted: its `permissions` (line 7)"),
        (
            workflow(ROCM, READ, top=TOKEN),
            "replaces the workflow's, which drops the grant on line 2",
        ),
        (workflow(ROCM, READ, top="permissions: write-all"), "replaces the workflow's"),
        (workflow(ROCM, "permissions: {contents: read, id-token: none}"), "gives `none` (line 7)"),
        (workflow(f"uses: {V2}", f"with: {{gpu-arch-type: rocm, {TOKEN}}}"), "inside `with`"),
        (workflow(ROCM, "id-token: write"), "outside `permissions` (line 7)"),
        (
            workflow(BY_ROW, f"strategy: {{matrix: {{include: [{{arch: rocm, {TOKEN}}}]}}}}"),
            "inside the matrix (line 7)",
        ),
    ],
)
def test_says_why_the_token_is_missing(tmp_path, text, why):
    [error] = errors(lint(tmp_path, text))
    assert (error.rule, error.job, error.place.line) == ("missing-permission", "test", 5)
    assert why in error.message
    assert "  contents: read\n" in error.fix and error.fix.endswith("  id-token: write")


@pytest.mark.parametrize(
    "text",
    [
        workflow(ROCM, TOKEN),
        workflow(ROCM, top=TOKEN),
        workflow(ROCM, top="permissions: write-all"),
        workflow(ROCM, TOKEN, top="permissions: {}"),
        workflow(ROCM, on="workflow_call"),
        workflow(f"uses: {V2}"),
        workflow(f"uses: {V3}", TOKEN, on="pull_request"),
    ],
)
def test_a_granted_need_is_no_finding(tmp_path, text):
    assert lint(tmp_path, text) == []


@pytest.mark.parametrize(
    ("action", "inputs", "needed"),
    [
        (AWS_ACTION, "role-to-assume: '${{ secrets.ROLE }}'", True),
        (AWS_ACTION, "role-to-assume: r, role-chaining: false", True),
        (AWS_ACTION, "role-to-assume: r, role-chaining: true", False),
        (AWS_ACTION, "role-to-assume: r, aws-access-key-id: '${{ secrets.ID }}'", False),
        (AWS_ACTION, "role-to-assume: r, web-identity-token-file: /t", False),
        (AWS_ACTION, "role-to-assume: r, force-skip-oidc: 'true'", False),
        (AWS_ACTION, "role-to-assume: r, use-existing-credentials: true", False),
        (AWS_ACTION, "aws-region: us-east-1", False),
        ("google-github-actions/auth@v3", "workload_identity_provider: p", True),
        ("google-github-actions/auth@v3", "credentials_json: j", False),
        ("Azure/login@v2", "client-id: c", True),
        ("Azure/login@v2", "creds: c", False),
        ("Azure/login@v2", "auth-type: IDENTITY", False),
        ("pypa/gh-action-pypi-publish@release/v1", "", True),
        ("pypa/gh-action-pypi-publish@release/v1", "password: '${{ secrets.PYPI }}'", False),
        ("actions/attest-build-provenance@v3", "", True),
        ("actions/deploy-pages@v4", "", True),
        ("codecov/codecov-action@v5", "use_oidc: true", True),
        ("codecov/codecov-action@v5", "use_oidc: false", False),
        ("hashicorp/vault-action@v3", "method: jwt", True),
        ("hashicorp/vault-action@v3", "method: jwt, jwtPrivateKey: k", False),
        ("pytorch/pytorch/.github/actions/setup-rocm@main", "", True),
        ("jfrog/setup-jfrog-cli@v4", "oidc-provider-name: ci", True),
        ("jfrog/setup-jfrog-cli@v4", "", False),
        ("rubygems/release-gem@v1", "", True),
        ("rubygems/release-gem@v1", "setup-trusted-publisher: false", False),
        ("someone/unknown@v1", "", False),
    ],
)
def test_an_action_needs_a_token_by_its_inputs(tmp_path, action, inputs, needed):
    findings = lint(tmp_path, workflow(steps(f"{{uses: {action}, with: {{{inputs}}}}}")))
    assert rules(findings) == rules(errors(findings)) == ["missing-permission"] * needed


@pytest.mark.parametrize(
    ("script", "needed"),
    [
        ('curl -H "Authorization: bearer $ACTIONS_ID_TOKEN_REQUEST_TOKEN" "$URL"', True),
        ("python -c 'get(os.environ[\"ACTIONS_ID_TOKEN_REQUEST_URL\"])'", True),
        ("irm $env:ACTIONS_ID_TOKEN_REQUEST_URL", True),
        ('if [ -z "$ACTIONS_ID_TOKEN_REQUEST_URL" ]; then exit 1; fi', True),
        ("npm publish --provenance", True),
        ("bash -e ci/login.sh", True),
        ('chmod +x ci/login.sh && "$GITHUB_WORKSPACE/ci/login.sh"', True),
        (". ci/login.sh", True),
        ("shellcheck ci/login.sh", False),
        ('if [ -n "$ACTIONS_ID_TOKEN_REQUEST_URL" ]; then login; fi', False),
        ("docker run -e ACTIONS_ID_TOKEN_REQUEST_URL=$ACTIONS_ID_TOKEN_REQUEST_URL image", False),
        ("# curl $ACTIONS_ID_TOKEN_REQUEST_URL", False),
    ],
)
def test_a_script_needs_the_token_that_it_reads(tmp_path, script, needed):
    files = {"ci/login.sh": "curl ${ACTIONS_ID_TOKEN_REQUEST_URL}"}
    findings = lint(tmp_path, workflow(steps(f"run: |\n      {script}")), files)
    assert rules(findings) == ["missing-permission"] * needed


@pytest.mark.parametrize(
    ("script", "possible"),
    [
        ("uv publish -v dist/*", True),
        ("python -m twine upload dist/*", True),
        ('./cosign sign --yes "$IMAGE"', True),
        ("python -m sigstore --staging sign dist/*", True),
        ("uv publish --token=$PYPI dist/*", False),
        ("uv publish --dry-run", False),
        ('uv publish "${args[@]}"', False),
        ("twine upload -u me -p $PYPI dist/*", False),
        ("TWINE_PASSWORD=$PYPI twine upload dist/*", False),
        ("cosign sign --key env://KEY image", False),
        ("cosign verify image", False),
        ("echo now run uv publish", False),
    ],
)
def test_a_program_without_credentials_turns_to_the_token(tmp_path, script, possible):
    findings = lint(tmp_path, workflow(steps(f"run: |\n      {script}")))
    assert rules(findings) == ["possible-need"] * possible


@pytest.mark.parametrize("script", ["uv publish", "./publish.sh"])
@pytest.mark.parametrize("holder", ["workflow", "job", "step", None])
def test_a_programs_credentials_may_be_in_any_env(tmp_path, script, holder):
    env = {holder: "env: {UV_PUBLISH_TOKEN: '${{ secrets.PYPI }}'}"}
    step = f"{{run: {script}, {env.get('step', '')}}}"
    text = workflow(env.get("job"), steps(step), top=env.get("workflow", ""))
    findings = lint(tmp_path, text, {"publish.sh": "uv publish"})
    assert rules(findings) == ["possible-need"] * (holder is None)


def test_github_script_may_ask_for_the_token(tmp_path):
    step = "{uses: actions/github-script@v8, with: {script: await core.getIDToken()}}"
    assert rules(lint(tmp_path, workflow(steps(step)))) == ["missing-permission"]


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ("{arch: [cuda, rocm]}", ["missing-permission"]),
        ("{arch: [cuda], include: [{arch: rocm}]}", ["missing-permission"]),
        ("{arch: [cuda, rocm], exclude: [{arch: rocm}]}", []),
        ("'${{ fromJSON(needs.plan.outputs.rows) }}'", ["possible-need"]),
    ],
)
def test_inputs_come_through_the_matrix(tmp_path, matrix, expected):
    findings = lint(tmp_path, workflow(BY_ROW, READ, f"strategy: {{matrix: {matrix}}}"))
    assert rules(findings) == expected
    assert all("(gpu-arch-type: rocm)" in error.chain[0].text for error in errors(findings))


@pytest.mark.parametrize(
    ("on", "condition", "needed"),
    [
        ("push", "github.event_name == 'release'", False),
        ("[push, release]", "github.event_name == 'release'", True),
        ("pull_request", "github.ref == 'refs/heads/main'", False),
        ("{push: {branches: [main]}}", "startsWith(github.ref, 'refs/tags/')", False),
        ("{push: {tags: ['v*']}}", "github.ref_type == 'tag'", True),
        ("push", "steps.cache.outputs.hit != 'true'", True),
        ("push", "env.UPLOAD == 'yes'", False),
        ("{workflow_dispatch: {inputs: {up: {type: boolean}}}}", "inputs.up", True),
    ],
)
def test_a_step_that_never_runs_needs_nothing(tmp_path, on, condition, needed):
    findings = lint(tmp_path, workflow(aws_if(condition), on=on, top="env: {UPLOAD: 'no'}"))
    assert rules(findings) == ["missing-permission"] * needed


@pytest.mark.parametrize(
    "text",
    [
        workflow(steps(AWS.replace("{", "{continue-on-error: true, ", 1))),
        workflow(steps(AWS), on="[workflow_call, workflow_dispatch]"),
        workflow(aws_if("inputs.upload"), READ, on="workflow_call"),
        workflow("uses: pytorch/test-infra/.github/workflows/build_wheels_linux.yml@main"),
    ],
)
def test_what_may_work_is_only_a_warning(tmp_path, text):
    [finding] = lint(tmp_path, text)
    assert (finding.severity, finding.grants) == ("warning", {})


def test_reading_needs_a_grant_only_in_a_private_repository(tmp_path):
    text = workflow(steps("uses: actions/checkout@v7", AWS), "permissions: {id-token: write}")
    assert rules(lint(tmp_path, text)) == ["missing-read"]
    assert rules(errors(lint(tmp_path, text, {SETTINGS: "private: true"}))) == [
        "missing-permission"
    ]


def test_the_default_token_counts_once_it_is_stated(tmp_path):
    pages = workflow(steps("uses: actions/deploy-pages@v4"))
    assert len(lint(tmp_path, pages)) == 1
    assert len(lint(tmp_path, pages, {SETTINGS: "default-token: read"})) == 2
    assert lint(tmp_path, workflow(f"uses: {V3}"), {SETTINGS: "default-token: write"}) == []
    assert len(lint(tmp_path, pages)) == 1
