import json

import pytest
from click.testing import CliRunner
from support.github import FakeGitHub
from support.linting import AWS, AWS_ACTION, CI, ROLE, TOKEN, V2, steps, workflow, write

from cclmatrix.cli import main
from cclmatrix.git import git

SUB = "token.actions.githubusercontent.com:sub"
NAMED = ("--repository", "acme/ci", "--owner-id", "7", "--repository-id", "42")
MAIN = "ref:refs/heads/main"


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {CI: workflow(steps(AWS), TOKEN, on="{push: {branches: [main]}}")})
    return tmp_path


def run(*arguments):
    return CliRunner().invoke(main, ["trust-policy", *arguments], catch_exceptions=False)


def subjects(result):
    condition = json.loads(result.stdout)["Statement"][0]["Condition"]
    [(operator, found)] = [(name, tests[SUB]) for name, tests in condition.items() if SUB in tests]
    assert (operator == "StringLike") == any("*" in sub for sub in found)
    return found


def test_the_whole_policy():
    provider = "arn:aws:iam::123456789012:oidc-provider/token.actions.githubusercontent.com"
    assert json.loads(run(*NAMED).stdout) == {
        "Version": "2012-10-17",
        "Statement": [
            {
                "Effect": "Allow",
                "Principal": {"Federated": provider},
                "Action": "sts:AssumeRoleWithWebIdentity",
                "Condition": {
                    "StringEquals": {
                        "token.actions.githubusercontent.com:aud": "sts.amazonaws.com",
                        SUB: [f"repo:acme/ci:{MAIN}", f"repo:acme@7/ci@42:{MAIN}"],
                    }
                },
            }
        ],
    }


@pytest.mark.parametrize(
    ("on", "line", "suffixes"),
    [
        ("push", "", ["ref:refs/heads/*", "ref:refs/tags/*"]),
        ("{push: {branches: [main, 'm*']}}", "", ["ref:refs/heads/m*"]),
        ("{push: {tags: ['v[0-9]+.**', '!v0*']}}", "", ["ref:refs/tags/v?*.*"]),
        ("[pull_request, schedule, workflow_dispatch]", "", ["pull_request", MAIN]),
        ("merge_group", "", ["ref:refs/heads/gh-readonly-queue/*"]),
        ("release", "", ["ref:refs/tags/*"]),
        ("[push, pull_request]", "environment: 'prod:eu'", ["environment:prod%3Aeu"]),
        ("[push, pull_request]", "if: github.event_name == 'pull_request'", ["pull_request"]),
        ("[push, pull_request]", "if: github.ref == 'refs/heads/main'", [MAIN]),
        ("push", "if: startsWith(github.ref, 'refs/tags/ciflow/')", ["ref:refs/tags/ciflow/*"]),
        ("workflow_dispatch", "if: github.ref == 'refs/heads/next'", ["ref:refs/heads/next"]),
        (
            "push",
            "strategy: {matrix: {to: [a, b]}}\nenvironment: {name: '${{ matrix.to }}'}",
            ["environment:a", "environment:b"],
        ),
    ],
)
def test_subjects_follow_triggers_conditions_and_environments(root, on, line, suffixes):
    write(root, {CI: workflow(steps(AWS), TOKEN, line, on=on)})
    prefixes = ("repo:acme/ci", "repo:acme@7/ci@42")
    assert subjects(run(*NAMED)) == [f"{prefix}:{end}" for prefix in prefixes for end in suffixes]


def test_a_called_workflow_has_its_callers_triggers(root):
    callee = workflow(steps(AWS), on="workflow_call")
    caller = workflow("uses: ./.github/workflows/b.yml", TOKEN, on="schedule")
    write(root, {CI: caller, ".github/workflows/b.yml": callee})
    assert subjects(run(*NAMED, "--default-branch", "dev"))[0] == "repo:acme/ci:ref:refs/heads/dev"


def test_each_role_has_its_own_policy(root):
    secret = f"{{uses: {AWS_ACTION}, with: {{role-to-assume: '${{{{ secrets.DEPLOY }}}}'}}}}"
    write(root, {".github/workflows/b.yml": workflow(steps(secret), TOKEN, on="release")})
    roles = json.loads(run(*NAMED, "--json").stdout)["roles"]
    assert [role["role"] for role in roles] == ["${{ secrets.DEPLOY }}", ROLE]
    assert roles[0]["notes"] == ["replace ACCOUNT_ID, or give --account"]
    assert subjects(run(*NAMED, "--role", "ci"))[0] == f"repo:acme/ci:{MAIN}"
    assert "::000011112222:" in run(*NAMED, "--role", "DEPLOY", "--account", "000011112222").stdout
    assert "Did you mean 'DEPLOY'?" in run(*NAMED, "--role", "depoy").stderr


def test_computed_roles_are_not_taken_for_one(root):
    step = f"{{uses: {AWS_ACTION}, with: {{role-to-assume: '${{{{ steps.a.outputs.role }}}}'}}}}"
    write(root, dict.fromkeys([CI, ".github/workflows/b.yml"], workflow(steps(step), TOKEN)))
    assert len(json.loads(run(*NAMED, "--json").stdout)["roles"]) == 2


@pytest.mark.parametrize("url", ["git@github.com:acme/ci.git", "https://github.com/acme/ci/"])
def test_the_name_comes_from_origin_and_unknown_ids_admit_nobody(root, url):
    git(root, "init")
    assert run().exit_code == 2
    git(root, "remote", "add", "origin", url)
    result = run()
    assert subjects(result)[1] == f"repo:acme@OWNER_ID/ci@REPOSITORY_ID:{MAIN}"
    assert "--online" in result.stderr


def test_online_looks_up_the_ids(monkeypatch):
    with FakeGitHub() as github:
        github.sign_in(monkeypatch)
        repository = github.add_repository("acme/ci")
        by_id = subjects(run("--repository", "acme/ci", "--online"))[1]
    assert by_id == f"repo:acme@{repository.owner_id}/ci@{repository.id}:{MAIN}"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({CI: workflow(f"uses: {V2}\nwith: {{gpu-arch-type: rocm}}")}, "assumes an AWS role"),
        ({".github/workflows/b.yml": "jobs: ["}, "b.yml:"),
    ],
)
def test_no_policy_is_better_than_a_wrong_one(root, files, cause):
    write(root, files)
    result = run(*NAMED)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
