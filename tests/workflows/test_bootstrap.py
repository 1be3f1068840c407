"""The bootstrap against a real pip and an index that misbehaves."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.loopback import Answer
from support.wheel_index import WheelIndex, make_wheel

from cclmatrix.generated import BUILTIN_TEMPLATES
from cclmatrix.jobs.install import cache, downloads


@pytest.fixture
def index():
    with WheelIndex() as index:
        index.add("tool", "1.0", files={"tool.py": "print('ran')"})
        yield index


def bootstrap(index, state, tool, **variables):
    env = {
        **os.environ,
        **index.pip_env,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PIP_RETRIES": "0",
        "CCLMATRIX_STATE": str(state),
        "CCLMATRIX_TOOL": tool,
        "CCLMATRIX_INSTALLER": "pip",  # this tool has no second half to hand over to
        "CCLMATRIX_DELAY": "0.01",
        **variables,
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


def test_it_retries_what_cclmatrix_itself_retries_and_parts_the_same_events():
    text = (BUILTIN_TEMPLATES / "bootstrap.sh").read_text()
    faults = re.findall(r"'(.*)'", re.search(r"network_faults=\(\n(.*?)\n\)", text, re.S)[1])
    assert "|".join(faults) == downloads.NETWORK_FAULT
    assert f"permanent_fault='{downloads.PERMANENT_FAULT}'" in text
    assert f"^({cache.UNTRUSTED_EVENT.pattern})$" in text


def test_an_images_constraint_does_not_bind_the_tool_and_a_conflict_is_not_retried(tmp_path, index):
    (tmp_path / "ngc.txt").write_text("tool==0.1\n")
    result = bootstrap(index, tmp_path, "tool", PIP_CONSTRAINT=str(tmp_path / "ngc.txt"))
    assert result.stdout == "ran\n"
    index.add("torn", "1.0", requires=["tool<1", "tool>=1"])
    result = bootstrap(index, tmp_path, "torn")
    assert result.returncode == 3 and "trying again" not in result.stderr


def test_a_lasting_runner_keeps_the_tool_unless_it_or_its_files_change(tmp_path, index):
    def run(edition=None, event="push"):
        if edition:
            source = f"import sys; print({edition!r}, __file__)"
            wheel.write_bytes(make_wheel("tool", "1.0", files={"tool.py": source})[1])
        runner = {"RUNNER_WORKSPACE": str(tmp_path), "GITHUB_EVENT_NAME": event}
        shown = bootstrap(index, "", str(wheel), CCLMATRIX_CACHE="", TMPDIR=str(tmp_path), **runner)
        edition, file = shown.stdout.split()
        return edition, Path(file), Path(file).stat().st_mtime_ns

    wheel = tmp_path / "tool-1.0-py3-none-any.whl"
    first = run("first")
    assert first[1].is_relative_to(tmp_path / f"cclmatrix-cache/trusted-{os.getuid()}")
    assert run() == first
    first[1].write_text("print('spoilt', __file__)")
    assert run()[0] == "first"
    assert "/pull-requests-" in str(run(event="pull_request_target")[1])
    assert run("second")[0] == "second"
