import pytest
from click.testing import CliRunner
from support.clones import Clone
from support.github import signed_in_github  # noqa: F401
from support.github_runs import FakeActions
from support.wheel_index import WheelIndex

from cclmatrix.cli import main


@pytest.fixture
def actions(github):
    return FakeActions(github.add_repository("acme/ccl", private=True))


@pytest.fixture
def index(monkeypatch):
    with WheelIndex() as index:
        for name, value in index.pip_env.items():
            monkeypatch.setenv(name, value)
        yield index


@pytest.fixture
def clone(tmp_path):
    return Clone(tmp_path / "my work")


@pytest.fixture
def invoke(clone, monkeypatch):
    """Runs a command that starts no job in this process, and returns what it printed."""
    monkeypatch.chdir(clone.root)

    def invoke(*arguments, status, input=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return invoke
