"""`doctor --oidc` against a loopback server that speaks the runner's token protocol."""

import base64
import json

import pytest
from click.testing import CliRunner
from support.loopback import Answer, Loopback, json_answer

from cclmatrix.cli import main

BEARER = "request-token-of-this-job"
SIGNATURE = "signature-that-must-stay-secret"
SUB = "repo:acme@7/ci@42:ref:refs/heads/main"


def issue_token(request):
    if request.headers["Authorization"] != f"Bearer {BEARER}":
        return Answer(401)
    claims = json.dumps({"run_id": "9", "aud": request.query["audience"], "sub": SUB})
    payload = base64.urlsafe_b64encode(claims.encode()).rstrip(b"=").decode()
    return json_answer({"value": f"e30.{payload}.{SIGNATURE}"})


@pytest.fixture
def service(monkeypatch):
    with Loopback() as server:
        server.routes["/token"] = issue_token
        monkeypatch.setenv("GITHUB_ACTIONS", "true")
        monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_URL", f"{server.url}/token?api-version=2.0")
        monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", BEARER)
        yield server


def doctor(*arguments):
    result = CliRunner().invoke(main, ["doctor", "--oidc", *arguments], catch_exceptions=False)
    assert BEARER not in result.output and SIGNATURE not in result.output
    return result


def test_shows_the_claims_that_a_policy_tests_first(service):
    result = doctor()
    assert result.exit_code == 0
    assert [line.split() for line in result.stdout.splitlines()[-3:]] == [
        ["sub", SUB],
        ["aud", "sts.amazonaws.com"],
        ["run_id", "9"],
    ]


def test_the_audience_joins_the_query(service):
    claims = json.loads(doctor("--json", "--audience", "api://a&b").stdout)["claims"]
    assert claims["aud"] == "api://a&b"
    assert service.requests[0].query == {"api-version": "2.0", "audience": "api://a&b"}


@pytest.mark.parametrize("status", [429, 503])
def test_a_passing_fault_is_retried(service, status):
    service.faults["/token"].append(Answer(status, headers={"Retry-After": "0"}))
    assert (doctor().exit_code, len(service.requests)) == (0, 2)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Answer(403, SIGNATURE.encode()), "refuses this job (HTTP 403"),
        (Answer(404), "answers HTTP 404"),
        (Answer(200, b"<html>"), "no JSON Web Token"),
        (json_answer({"value": SIGNATURE}), "no JSON Web Token"),
        (json_answer({"value": f"a.W10.{SIGNATURE}"}), "no JSON Web Token"),
    ],
)
def test_a_bad_answer_is_explained_and_not_quoted(service, answer, cause):
    service.routes["/token"] = answer
    result = doctor()
    assert result.exit_code == 1 and cause in result.stderr


@pytest.mark.parametrize(
    ("event", "head", "cause"),
    [
        ("push", None, "not granted `id-token: write`"),
        ("pull_request", {"full_name": "acme/ci"}, "not granted `id-token: write`"),
        ("pull_request_target", {"full_name": "guest/ci"}, "not granted `id-token: write`"),
        ("pull_request", {"full_name": "guest/ci"}, "comes from a fork (guest/ci)"),
        ("pull_request", None, "comes from a fork (since deleted)"),
    ],
)
def test_no_variables_mean_no_grant_or_a_fork(tmp_path, monkeypatch, event, head, cause):
    (tmp_path / "event.json").write_text(json.dumps({"pull_request": {"head": {"repo": head}}}))
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_REPOSITORY", "acme/ci")
    monkeypatch.setenv("GITHUB_EVENT_NAME", event)
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
    result = doctor()
    assert result.exit_code == 1 and cause in result.stderr


def test_away_from_github_there_is_nothing_to_ask():
    assert doctor().exit_code == 3
