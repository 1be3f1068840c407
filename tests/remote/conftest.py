import pytest
from support.github import FakeGitHub


@pytest.fixture
def github(monkeypatch):
    with FakeGitHub() as github:
        github.sign_in(monkeypatch)
        yield github


@pytest.fixture
def pauses(monkeypatch):
    """The waits between retries, recorded instead of slept."""
    recorded = []
    monkeypatch.setattr("cclmatrix.retry.time.sleep", recorded.append)
    return recorded
