import os
import sys

import pytest
from support.job_project import JobProject
from support.wheel_index import WheelIndex

from cclmatrix.jobs.install.environment import JobEnvironment
from cclmatrix.jobs.install.interpreter import describe
from cclmatrix.jobs.install.pip import Pip
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.jobs.process.supervisor import JobSupervisor
from cclmatrix.jobs.state.secrets import Secrets
from cclmatrix.retry import RetryPolicy


@pytest.fixture(scope="session")
def quick_pip(tmp_path_factory):
    """Every environment links to one compiled pip, which saves two seconds each."""
    folder = tmp_path_factory.mktemp("virtualenv")
    yield {
        "VIRTUALENV_OVERRIDE_APP_DATA": str(folder),
        "VIRTUALENV_SYMLINK_APP_DATA": "1",
        "VIRTUALENV_SETUPTOOLS": "none",
        "PYTHONDONTWRITEBYTECODE": "",
    }
    for parent, _, _ in os.walk(folder):
        os.chmod(parent, 0o700)  # noqa: PTH101  virtualenv made them read-only


@pytest.fixture
def pypi():
    with WheelIndex() as index:
        yield index


@pytest.fixture
def torch_index():
    with WheelIndex() as index:
        yield index


@pytest.fixture
def project(tmp_path, pypi, quick_pip):
    return JobProject(tmp_path / "my project", pypi.pip_env | quick_pip)


@pytest.fixture
def shell(tmp_path):
    root, scratch = tmp_path / "my project", tmp_path / "scratch folder"
    root.mkdir(exist_ok=True)
    scratch.mkdir()
    supervisor = JobSupervisor(Secrets(), seconds=300)
    yield Shell(supervisor, root=root, env=os.environ, scratch=scratch)
    supervisor.close()


@pytest.fixture
def pip(shell, tmp_path, pypi, quick_pip):
    shell.env |= pypi.pip_env | quick_pip
    environment = JobEnvironment(tmp_path / "an environment", shell)
    python = environment.create(describe(sys.executable, shell.env), overlay=False)
    environment.enter()
    return Pip(python, shell, RetryPolicy(attempts=5, delay=0.01))
