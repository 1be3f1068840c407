import subprocess
import sys

import pytest
from support.projects import REPOSITORY


@pytest.fixture(scope="session")
def distributions(tmp_path_factory):
    """This project's sdist and the wheel built from it."""
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "build", f"--outdir={folder}", REPOSITORY]
    subprocess.run(build, check=True, capture_output=True, timeout=600)
    return {"sdist": next(folder.glob("*.tar.gz")), "wheel": next(folder.glob("*.whl"))}
