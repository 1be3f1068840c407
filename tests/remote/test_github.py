import time

import pytest
from support.github import TOKEN, refusal
from support.loopback import DROP, Answer, json_answer

from cclmatrix.errors import BadInput, CannotRunHere, CheckFailed
from cclmatrix.remote.github import GitHub, NotFound
from cclmatrix.remote.http import body


@pytest.fixture
def ci(github):
    return github.add_repository("acme/ci", private=True)


def test_reads_a_repositorys_ids(ci):
    repository = GitHub().repository("acme/ci")
    assert (repository.id, repository.owner.id) == (ci.id, ci.owner_id)


def test_reads_a_file_at_a_ref(ci):
    ci.add_file("release/1 #2", ".github/a b.yml", "on: push")
    assert GitHub().file("acme/ci", ".github/a b.yml", "release/1 #2") == b"on: push"
    with pytest.raises(NotFound):
        GitHub().file("acme/ci", ".github/a b.yml", "main")


@pytest.mark.parametrize("name", ["acme", "acme/..", "../user", "a/b/c", "a/b?x=1"])
def test_refuses_what_is_no_repository(github, name):
    with pytest.raises(BadInput, match="OWNER/NAME"):
        GitHub().repository(name)
    assert not github.requests


def test_a_private_repository_without_a_token_says_how_to_sign_in(ci, monkeypatch):
    monkeypatch.delenv("GITHUB_TOKEN")
    with pytest.raises(NotFound, match=r"private and no token was found.*gh auth login"):
        GitHub().repository("acme/ci")


def test_a_bad_token_is_named_but_not_shown(ci, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "ghp_revoked")
    with pytest.raises(CannotRunHere, match="Bad credentials") as caught:
        GitHub().repository("acme/ci")
    assert "ghp_revoked" not in str(caught.value)


def test_netrc_does_not_replace_the_token(ci, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert GitHub().repository("acme/ci").id == ci.id


def test_follows_link_headers(github, ci):
    github.page_size = 2
    ci.route("/numbers", lambda request: github.page(request, [1, 2, 3, 4, 5]))
    assert list(GitHub().pages("/repos/acme/ci/numbers", list[int])) == [[1, 2], [3, 4], [5]]


def test_a_link_to_another_host_is_not_followed(github, ci):
    ci.route("/numbers", json_answer([1], headers={"Link": f'<{github.storage.url}>; rel="next"'}))
    with pytest.raises(CheckFailed, match="next page"):
        list(GitHub().pages("/repos/acme/ci/numbers", list[int]))
    assert not github.storage.requests


def test_a_renamed_repository_keeps_the_token(github, ci):
    github.routes["/api/v3/repos/acme/old"] = Answer(301, headers={"Location": ci.path})
    assert GitHub().repository("acme/old").full_name == "acme/ci"


def test_storage_gets_no_token_and_a_stale_link_is_asked_for_again(github, ci, pauses, capsys):
    ci.route("/blob", Answer(302, headers={"Location": f"{github.storage.url}/b?sig=SIGNED"}))
    github.storage.routes["/b"] = Answer(200, b"content")
    github.storage.faults["/b"] = [Answer(403)]
    assert GitHub().fetch("/repos/acme/ci/blob", body) == b"content"
    assert [r.headers["Authorization"] for r in github.requests] == [f"Bearer {TOKEN}"] * 2
    assert [r.headers["Authorization"] for r in github.storage.requests] == [None, None]
    assert "SIGNED" not in capsys.readouterr().err


def spent_for(seconds):
    return {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()) + seconds)}


@pytest.mark.parametrize("status", [403, 429])
@pytest.mark.parametrize(
    ("message", "headers", "wait"),
    [
        ("API rate limit exceeded", lambda: spent_for(100), 100),
        ("You have exceeded a secondary rate limit", lambda: {"Retry-After": "7"}, 7),
        ("You have exceeded a secondary rate limit", dict, 60),
    ],
)
def test_waits_as_long_as_a_rate_limit_asks(github, ci, pauses, status, message, headers, wait):
    github.faults[ci.path] = [refusal(status, message, headers())]
    assert GitHub().repository("acme/ci").id == ci.id
    assert pauses == [pytest.approx(wait, rel=0.2)]


def test_a_secondary_limit_that_persists_is_backed_away_from(github, ci, pauses):
    ci.route("", refusal(403, "You have exceeded a secondary rate limit"))
    with pytest.raises(CannotRunHere, match="rate limit"):
        GitHub().repository("acme/ci")
    assert pauses == [60, 120]


@pytest.mark.parametrize("location", ["file:///nowhere", "http://["])
def test_a_redirect_to_no_web_address_is_an_error(ci, location):
    ci.route("", Answer(302, headers={"Location": location}))
    with pytest.raises(BadInput, match="no usable http"):
        GitHub().repository("acme/ci")


def test_a_long_rate_limit_is_told_instead_of_waited_for(github, ci, pauses):
    github.faults[ci.path] = [refusal(403, "API rate limit exceeded", spent_for(1800))]
    with pytest.raises(CannotRunHere, match="another 30 minutes"):
        GitHub().repository("acme/ci")
    assert not pauses


def test_a_plain_403_is_not_retried(github, ci, pauses):
    github.faults[ci.path] = [refusal(403, "Resource not accessible by integration")]
    with pytest.raises(CannotRunHere, match="not accessible"):
        GitHub().repository("acme/ci")
    assert not pauses


def test_server_errors_back_off(github, ci, pauses):
    github.faults[ci.path] = [Answer(502), DROP, Answer(503)]
    assert GitHub().repository("acme/ci").id == ci.id
    assert len(pauses) == 3
    assert pauses == sorted(pauses)


@pytest.mark.parametrize("answer", [Answer(200, b"<html>Sign in"), json_answer({"id": "x"})])
def test_a_reply_of_another_shape_is_an_error(ci, answer):
    ci.route("", answer)
    with pytest.raises(CheckFailed, match="does not answer as GitHub's API does"):
        GitHub().repository("acme/ci")
