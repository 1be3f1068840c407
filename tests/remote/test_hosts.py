import pytest
from support.github import GITHUB_VARIABLES

from cclmatrix.errors import BadInput
from cclmatrix.remote.hosts import Host


@pytest.fixture(autouse=True)
def no_account(monkeypatch, tmp_path):
    for name in GITHUB_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.parametrize(
    ("url", "api"),
    [
        ("https://github.com/a/b", "https://api.github.com"),
        ("http://www.GitHub.com/a/b", "https://api.github.com"),
        ("https://acme.ghe.com/a/b", "https://api.acme.ghe.com"),
        ("https://git.example:8443/a/b", "https://git.example:8443/api/v3"),
        ("https://github.com@git.example/a/b", "https://git.example/api/v3"),
    ],
)
def test_api_address(url, api):
    assert Host.of(url).api == api


@pytest.mark.parametrize(
    ("settings", "url", "token"),
    [
        ({}, "https://github.com", "cloud"),
        ({}, "https://git.example", None),
        ({}, "https://other.ghe.com", None),
        ({}, "https://github.com.example", None),
        ({"GH_HOST": "git.example"}, "https://git.example", "enterprise"),
        ({"GH_HOST": "git.example"}, "http://git.example", None),
        ({"GH_HOST": "git.example"}, "https://other.example", None),
        ({"GH_HOST": "git.example"}, "https://github.com", "cloud"),
        ({"GH_HOST": "acme.ghe.com"}, "https://acme.ghe.com", "cloud"),
        ({"GH_HOST": "acme.ghe.com"}, "https://github.com", None),
        ({"GITHUB_SERVER_URL": "https://git.example"}, "https://git.example", "enterprise"),
        ({"GITHUB_SERVER_URL": "https://git.example"}, "https://github.com", None),
    ],
)
def test_a_token_goes_only_to_its_own_host(monkeypatch, settings, url, token):
    tokens = {"GITHUB_TOKEN": "cloud", "GH_ENTERPRISE_TOKEN": "enterprise"}
    for name, value in (tokens | settings).items():
        monkeypatch.setenv(name, value)
    assert Host.of(url).find_token() == token


def test_gh_token_comes_before_github_token(monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "second")
    monkeypatch.setenv("GH_TOKEN", "first\n")
    assert Host.default().find_token() == "first"


def test_gh_is_asked_for_that_host_and_cannot_pass_on_anothers_token(monkeypatch, tmp_path):
    gh = tmp_path / "gh"
    gh.write_text('#!/bin/sh\necho "${GH_ENTERPRISE_TOKEN:-stored for $3}"\n')
    gh.chmod(0o755)
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", "enterprise")
    assert Host.of("https://git.example").find_token() == "stored for --hostname=git.example"


def test_a_garbled_token_is_refused_unseen(monkeypatch):
    monkeypatch.setenv("GH_TOKEN", "one\ntwo")
    with pytest.raises(BadInput, match=r"^GH_TOKEN holds characters that no token has\.$"):
        Host.default().find_token()
