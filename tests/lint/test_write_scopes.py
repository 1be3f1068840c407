"""Steps that write to GitHub need a grant, but only when they use the job's own token."""

import json

import pytest
from support.linting import CI, READ, lint, rules, steps, workflow, write

from cclmatrix.lint.engine import Linter
from cclmatrix.permissions.access import Deriver
from cclmatrix.yamlfile import parse_yaml

OWN, OWN_SECRET, PAT = "${{ github.token }}", "${{ secrets.GITHUB_TOKEN }}", "${{ secrets.PAT }}"
CHECKOUT = "uses: actions/checkout@v4"


def action(uses, env=None, **inputs):
    inputs = {name.replace("__", "-"): value for name, value in inputs.items()}
    return json.dumps({"uses": uses, "with": inputs, "env": env or {}})


def script(text, **env):
    return json.dumps({"run": text, "env": env})


def login(password=OWN_SECRET, registry="ghcr.io"):
    return action("docker/login-action@v3", registry=registry, password=password)


def push(tags="ghcr.io/acme/ci:1", push=True):
    return action("docker/build-push-action@v6", push=push, tags=tags)


def missing(root, *job_steps, on="push", grant=READ, top=""):
    findings = lint(root, workflow(grant, steps(*job_steps), on=on, top=top))
    return sorted((found.severity, found.message.split("`")[1]) for found in findings)


WRITES = [
    ("packages", [login(), push()]),
    ("packages", [login(), script('image=ghcr.io/a/b\ndocker push "$image"')]),
    (
        "packages",
        [
            script('echo "$KEY" | docker login ghcr.io -u me --password-stdin', KEY=OWN),
            script("docker buildx build --push -t $IMAGE .", IMAGE="ghcr.io/${{ github.actor }}"),
        ],
    ),
    (
        "packages",
        [
            login(),
            "{id: meta, uses: docker/metadata-action@v5, with: {images: 'ghcr.io/${{ vars.A }}'}}",
            push("${{ steps.meta.outputs.tags }}"),
        ],
    ),
    ("contents", [action("softprops/action-gh-release@v2")]),
    ("contents", [action("ncipollo/release-action@v1", token=OWN_SECRET)]),
    ("contents", [script("gh release upload v1 dist/*", GITHUB_TOKEN=OWN_SECRET)]),
    ("contents", [CHECKOUT, script("git commit -am x && git push")]),
    ("contents", [CHECKOUT, action("stefanzweifel/git-auto-commit-action@v5")]),
    ("issues", [action("JasonEtco/create-an-issue@v2", env={"GITHUB_TOKEN": OWN})]),
    ("issues", [script('url=$(gh issue create \\\n  --title "Red")', GH_TOKEN=OWN)]),
    ("issues", [action("actions/github-script@v7", script="await github.rest.issues.create({})")]),
    ("pull-requests", [script("gh pr create --fill", GH_TOKEN=OWN)]),
    ("actions", [script("gh workflow run docs.yml", GH_TOKEN=OWN)]),
    (
        "statuses",
        [script('gh api "repos/${{ github.repository }}/statuses/1" -f a=b', GH_TOKEN=OWN)],
    ),
    ("security-events", [action("github/codeql-action/upload-sarif@v3")]),
]


@pytest.mark.parametrize(("scope", "job_steps"), WRITES)
def test_a_write_without_its_grant_is_an_error(tmp_path, scope, job_steps):
    assert missing(tmp_path, *job_steps) == [("error", f"{scope}: write")]
    granted = json.dumps({"contents": "read", scope: "write"})
    assert missing(tmp_path, *job_steps, grant=f"permissions: {granted}") == []


@pytest.mark.parametrize(("scope", "job_steps"), WRITES)
def test_the_generator_grants_it(tmp_path, scope, job_steps):
    granted = Deriver(tmp_path).access(parse_yaml(steps(*job_steps), "job")).permissions
    assert [name for name, level in granted.items() if level == "write"] == [scope]


@pytest.mark.parametrize(
    "job_steps",
    [
        [login(PAT), push()],
        [login(), push(push=False)],
        [login(), push("acme/ci:1")],
        [login(), script('image="acme/ci:$TAG"\ndocker push "$image"')],
        [login(registry="quay.io"), push()],
        [push()],
        [action("softprops/action-gh-release@v2", token=PAT)],
        [action("softprops/action-gh-release@v2", env={"GITHUB_TOKEN": PAT})],
        [action("actions/labeler@v5", repo__token="${{ steps.app.outputs.token }}")],
        [action("actions/github-script@v7", github__token=PAT, script="github.issues.create()")],
        [script("gh issue create", GH_TOKEN=PAT, GITHUB_TOKEN=OWN)],
        [script("GH_TOKEN=$OTHER gh issue create", GH_TOKEN=OWN)],
        [script("gh issue list; gh api repos/a/b/issues -X GET -f state=open", GH_TOKEN=OWN)],
        [script("gh run cancel 1 || true", GH_TOKEN=OWN)],
        [script('echo "now (gh pr create)"\n# gh pr create', GH_TOKEN=OWN)],
        [script("cat <<EOF\ngh pr create\nEOF", GH_TOKEN=OWN)],
        [action("actions/checkout@v4", token=PAT), script("git push")],
        [action("actions/checkout@v4", ssh__key="${{ secrets.KEY }}"), script("git push")],
        [CHECKOUT, script("git remote set-url origin $URL"), script("git push origin main")],
        [CHECKOUT, script("git push mirror main; git push --dry-run")],
    ],
)
def test_another_token_or_no_write_needs_nothing(tmp_path, job_steps):
    assert missing(tmp_path, *job_steps) == []


@pytest.mark.parametrize(
    "job_steps",
    [
        [login(), push("${{ vars.TAGS }}")],
        [login("${{ secrets.PAT || github.token }}"), push()],
    ],
)
def test_what_the_file_does_not_settle_is_a_warning(tmp_path, job_steps):
    assert missing(tmp_path, *job_steps) == [("warning", "packages: write")]


def test_a_token_reaches_a_script_file_and_a_local_action(tmp_path):
    local = f"inputs: {{token: {{default: '{OWN}'}}}}\nruns:\n  using: composite\n  steps:\n"
    files = {
        "act/action.yml": f"{local}    - {login('${{ inputs.token }}')}",
        "release.sh": "gh release create v1\n",
    }
    write(tmp_path, files)
    job_steps = ["uses: ./act", push(), "run: ./release.sh"]
    assert missing(tmp_path, *job_steps, top=f"env: {{GH_TOKEN: '{OWN}'}}") == [
        ("error", "contents: write"),
        ("error", "packages: write"),
    ]


@pytest.mark.parametrize(
    ("on", "granted", "asked"),
    [
        ("pull_request", "contents", ["pull-requests"]),
        ("issues", "pull-requests", ["issues"]),
        ("issue_comment", "contents", ["issues", "pull-requests"]),
        ("issue_comment", "pull-requests", []),
    ],
)
def test_a_comment_takes_the_scope_of_what_it_is_on(tmp_path, on, granted, asked):
    comment = action("peter-evans/create-or-update-comment@v4")
    found = missing(tmp_path, comment, on=on, grant=f"permissions: {{{granted}: write}}")
    assert found == [("error", f"{scope}: write") for scope in asked]


@pytest.mark.parametrize(
    ("files", "step", "needed"),
    [
        ({"package.json": '{"publishConfig": {"provenance": true}}'}, script("npm publish"), True),
        ({".npmrc": "provenance=true\n"}, script("npm publish --access public"), True),
        ({}, script("npm publish", NPM_CONFIG_PROVENANCE=True), True),
        ({}, script("NPM_CONFIG_PROVENANCE=true npm publish"), True),
        ({".npmrc": "provenance=true\n"}, script("npm publish --provenance=false"), False),
        (
            {".npmrc": "provenance=true\n"},
            script("npm publish", NPM_CONFIG_PROVENANCE=False),
            False,
        ),
        ({"package.json": "{}"}, script("npm publish"), False),
    ],
)
def test_npm_takes_provenance_from_its_settings(tmp_path, files, step, needed):
    write(tmp_path, files)
    assert missing(tmp_path, step) == [("error", "id-token: write")] * needed


@pytest.mark.parametrize(("ref", "asks"), [("v4", True), ("v5.4.2", True), ("v5", False)])
def test_only_some_releases_of_codecov_ask_a_fork_for_a_token(tmp_path, ref, asks):
    upload = steps(action(f"codecov/codecov-action@{ref}", use_oidc=True))
    text = workflow("permissions: {id-token: write}", upload, on="pull_request")
    assert rules(lint(tmp_path, text)) == ["unguarded-fork"] * asks


def test_a_release_candidates_upload_uses_its_token(tmp_path):
    callee = "uses: pytorch/test-infra/.github/workflows/_binary_upload.yml@main"
    write(
        tmp_path, {CI: workflow(callee, "permissions: {id-token: write}", on="{push: {tags: v*}}")}
    )
    assert Linter(tmp_path).lint_files([tmp_path / CI]) == []


@pytest.mark.parametrize(
    ("label", "install", "warned"),
    [
        ("ubuntu-latest", "pip install torch && pytest", True),
        ("ubuntu-24.04", "uv pip install -U numpy 'torch>=2.6'", True),
        ("ubuntu-latest", "pip install torch --index-url $CPU_WHEELS", False),
        ("ubuntu-latest", "pip install torchmetrics pytorch-ignite", False),
        ("macos-15", "pip install torch", False),
        ("self-hosted", "pip install torch", False),
    ],
)
def test_the_cuda_build_on_a_runner_without_gpus(tmp_path, label, install, warned):
    findings = lint(tmp_path, workflow(f"runs-on: {label}", steps(script(install))))
    assert rules(findings) == ["cuda-torch-on-cpu"] * warned
