import pytest
from support.projects import problems_of
from support.rendering import jobs_of, run_step

PROJECT = """
    tool: "."
    registries:
      nvcr.io: {username: $oauthtoken, secret: NGC_KEY}
      docker.io: {username: acme, secret: HUB_TOKEN}
      lab:5000: {username: "no", secret: LAB_KEY}
    runners:
      box: {labels: box, container: nvcr.io/acme/ci:1}
      hosted: {labels: linux.2xlarge, executor: test-infra-v2}
"""
NGC = {"username": "$oauthtoken", "password": "${{ secrets.NGC_KEY }}"}
HUB = {"username": "acme", "password": "${{ secrets.HUB_TOKEN }}"}


def job_and_gate(root, target, project=PROJECT):
    matrix = f"backend: gloo\non: [pull_request, push]\ntargets: {target}"
    return jobs_of(root, matrix, project).values()


@pytest.mark.parametrize(
    ("image", "credentials"),
    [
        ("nvcr.io/acme/ci:2", NGC),
        ("NVCR.io/acme/ci:2", NGC),
        ("ubuntu:24.04", HUB),
        ("rocm/pytorch:7.2", HUB),
        ("docker.io/rocm/pytorch:7.2", HUB),
        ("lab:5000/ci:1", {"username": "no", "password": "${{ secrets.LAB_KEY }}"}),
        ("nvcr.io.example.com/acme/ci:1", None),
        ("quay.io/nvcr.io/ci:1", None),
        ("localhost/ci:1", None),
    ],
)
def test_a_password_goes_only_to_its_own_registry(tmp_path, image, credentials):
    job, _ = job_and_gate(tmp_path, f'{{runner: box, container: "{image}"}}')
    assert job["container"].get("credentials") == credentials
    assert ("head.repo.full_name" in job.get("if", "")) == bool(credentials)
    assert job["permissions"] == {"contents": "read"}


@pytest.mark.parametrize(
    ("login", "packages", "guarded"),
    [
        ("", "read", False),
        ("ghcr.io: {username: bot, secret: GITHUB_TOKEN}", "read", False),
        ("ghcr.io: {username: bot, secret: OTHER_ORG}", None, True),
    ],
)
def test_githubs_registry_is_read_with_the_jobs_own_token(tmp_path, login, packages, guarded):
    project = PROJECT.replace("registries:", f"registries:\n      {login}")
    job, _ = job_and_gate(tmp_path, "{runner: box, container: ghcr.io/acme/ci:1}", project)
    assert job["permissions"].get("packages") == packages
    assert ("if" in job) == guarded


def test_a_callee_pulls_its_own_image(tmp_path):
    job, _ = job_and_gate(tmp_path, "{runner: hosted}")
    assert "if" not in job
    assert "HUB_TOKEN" not in str(job)


def test_the_gate_says_what_a_fork_lacked(tmp_path):
    _, gate = job_and_gate(tmp_path, "{runner: box}")
    (step,) = gate["steps"]
    row = step["env"]["CCL_ROW_1"].replace("${{ needs.test-x-stable.result }}", "skipped")
    result = run_step(step, step["env"] | {"TOKENLESS": "a fork", "CCL_ROW_1": row}, tmp_path)
    assert result.returncode == 0
    assert (
        "Gloo went untested: a pull request from a fork gets no registry password" in result.stdout
    )


@pytest.mark.parametrize(
    ("login", "cause"),
    [
        ("https://quay.io: {username: a, secret: B}", "is not a registry's host"),
        ("quay.io: {username: a}", "the key 'secret' is missing"),
        ("quay.io: {username: a, secret: 'a }} ${{ b'}", "is not a variable's name"),
        ("quay.io: {username: '${{ github.actor }}', secret: B}", "takes plain text"),
    ],
)
def test_a_wrong_login_is_refused(tmp_path, login, cause):
    project = PROJECT.replace("registries:", f"registries:\n      {login}")
    (problem,) = problems_of(
        tmp_path, project, x="{backend: gloo, on: push, targets: {runner: box}}"
    )
    assert cause in problem
