import pytest
from support.github import signed_in_github  # noqa: F401


@pytest.fixture
def pauses(monkeypatch):
    """The waits between retries, recorded instead of slept."""
    recorded = []
    monkeypatch.setattr("cclmatrix.retry.time.sleep", recorded.append)
    return recorded
