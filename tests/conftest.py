import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_OUTSIDE_SETTINGS = ("CCL_", "CCLMATRIX_", "GITHUB_", "GH_", "ACTIONS_", "RUNNER_", "SLURM_")


def pytest_configure(config):
    """The tests may themselves run inside a CI job, whose settings and tokens are not theirs."""
    for name in list(os.environ):
        if name.startswith(_OUTSIDE_SETTINGS) or name == "PYTEST_PLUGINS":
            del os.environ[name]
    # Or each of the hundreds of programs that the tests start compiles its source again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["CCLMATRIX_ENGINE"] = "podman"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _has_gpu():
        pytest.skip("no GPU here")


@functools.cache
def _has_gpu():
    """On the GPU rig too. torch is not asked, because most tests never import it."""
    nvidia = shutil.which("nvidia-smi") and subprocess.run(
        ["nvidia-smi", "-L"], capture_output=True
    )
    return bool(nvidia and nvidia.returncode == 0) or Path("/dev/kfd").exists()
