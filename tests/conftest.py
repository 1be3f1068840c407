import os
import uuid
from contextlib import suppress

import pytest

pytest_plugins = ["support.gpu_plugin"]

with suppress(ModuleNotFoundError):  # the `gpu` tests run in a Python that may lack it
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


@pytest.fixture(autouse=True)
def _own_package_cache(tmp_path_factory, monkeypatch):
    """No test finds what another installed, and none fills the user's cache."""
    folder = tmp_path_factory.getbasetemp() / "caches" / uuid.uuid4().hex
    monkeypatch.setenv("CCLMATRIX_CACHE", str(folder))
