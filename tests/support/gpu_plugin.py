"""The `gpu` marker, the `share_gpus` fixture, and the table of what ran on GPUs."""

import functools
import json
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import pytest

from cclmatrix.backends import BACKENDS
from cclmatrix.errors import CannotRunHere
from cclmatrix.ranks.sharing import check_can_share

# In a child, because most test processes never import torch and must not start CUDA.
_PROBE = """
import json, torch
models = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
print(json.dumps({
    "models": models,
    "torch": torch.__version__,
    "backend": "rccl" if torch.version.hip else "nccl",
    "library": ".".join(map(str, torch.cuda.nccl.version())) if models else None,
}))
"""


@dataclass(frozen=True)
class Gpus:
    models: list
    torch: str = ""
    backend: str = "nccl"
    library: str | None = None

    def reason_not_to_run(self, ranks=1, *, shared=True):
        """The arguments are the marker's."""
        if not self.models:
            return "torch sees no GPU here"
        if ranks <= len(self.models):
            return None
        if not shared:
            return f"needs {ranks} GPUs"
        try:
            check_can_share(BACKENDS[self.backend], self.library)
        except CannotRunHere as error:
            return f"needs {ranks} GPUs: {error}"
        return None

    def __str__(self):
        models = ", ".join(f"{count} x {name}" for name, count in Counter(self.models).items())
        return f"{models}; torch {self.torch}, {BACKENDS[self.backend].title} {self.library}"


@functools.cache
def gpus_here():
    """Those of the GPU rig count too."""
    if not (shutil.which("nvidia-smi") or Path("/dev/kfd").exists()):
        return Gpus(models=[])
    return Gpus(**json.loads(subprocess.check_output([sys.executable, "-c", _PROBE])))


def pytest_addoption(parser):
    parser.addoption(
        "--gpu-table",
        action="store_true",
        help="Refuse to start without a GPU, and print a table of the tests that ran.",
    )


def pytest_sessionstart(session):
    if session.config.getoption("--gpu-table") and not gpus_here().models:
        pytest.exit(f"the torch of {sys.executable} sees no GPU.", returncode=3)


def pytest_runtest_setup(item):
    if marker := item.get_closest_marker("gpu"):
        if reason := gpus_here().reason_not_to_run(*marker.args, **marker.kwargs):
            pytest.skip(reason)
        item.user_properties.append(("shares_gpus", _must_share(marker)))


@pytest.fixture
def share_gpus(request):
    """Whether this machine has fewer GPUs than the test's marker has ranks."""
    return _must_share(request.node.get_closest_marker("gpu"))


def _must_share(marker):
    return bool(marker.args) and marker.args[0] > len(gpus_here().models)


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("--gpu-table") or not gpus_here().models:
        return
    rows = defaultdict(Counter)
    for outcome in ("passed", "failed", "error", "xfailed", "skipped"):
        for report in terminalreporter.stats.get(outcome, ()):
            name = report.nodeid.removeprefix("tests/").partition("[")[0]
            rows[name][_in_words(outcome, report)] += 1
    terminalreporter.section(f"ran on {gpus_here()}")
    width = max(map(len, rows), default=0)
    for name, counts in sorted(rows.items()):
        results = ", ".join(f"{count} {words}" for words, count in counts.items())
        terminalreporter.line(f"{name:{width}}  {results}")


def _in_words(outcome, report):
    if outcome == "skipped":
        _, _, reason = report.longrepr
        return f"skipped ({reason.removeprefix('Skipped: ')})"
    shares = ("shares_gpus", True) in getattr(report, "user_properties", ())
    return f"{outcome} on shared GPUs" if shares else outcome
