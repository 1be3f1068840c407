"""The bootstrap against a real pip and an index that misbehaves."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.loopback import Answer
from support.wheel_index import WheelIndex

from cclmatrix.generated import BUILTIN_TEMPLATES


@pytest.fixture
def index():
    with WheelIndex() as index:
        index.add("tool", "1.0", files={"tool.py": "print('ran')"})
        yield index


def bootstrap(index, state, tool):
    env = {
        **os.environ,
        **index.pip_env,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PIP_RETRIES": "0",
        "CCLMATRIX_STATE": str(state),
        "CCLMATRIX_TOOL": tool,
        "CCLMATRIX_DELAY": "0.01",
    }
    command = ["bash", BUILTIN_TEMPLATES / "bootstrap.sh", "python", "-m", "tool"]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)


def test_it_survives_an_outage_and_installs_once(tmp_path, index):
    index.faults["/tool/"].append(Answer(status=503))
    first = bootstrap(index, tmp_path / "a folder", "tool")
    assert (first.returncode, first.stdout) == (0, "ran\n")
    assert "attempt 1 of 4 failed" in first.stderr
    assert bootstrap(index, tmp_path / "a folder", "tool").stdout == "ran\n"
    assert len(index.downloads) == 1


def test_a_version_that_does_not_exist_fails_at_once(tmp_path, index):
    result = bootstrap(index, tmp_path, "tool==2")
    assert result.returncode == 3
    assert "trying again" not in result.stderr
