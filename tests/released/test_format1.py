"""What was written against the first release, or stored with it, still works.

Commit b052adf wrote or accepted everything in `format1/`. Never edit those files.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.projects import run_module

from cclmatrix.jobs.state.lock import read_lock

HERE = Path(__file__).parent
STORED = HERE / "format1"


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(STORED, tmp_path / "project")


def cclmatrix(project, *arguments):
    result = run_module("cclmatrix", *arguments, cwd=project)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def is_within(stored, loaded):
    if isinstance(stored, dict):
        return all(key in loaded and is_within(stored[key], loaded[key]) for key in stored)
    if isinstance(stored, list):
        return len(stored) == len(loaded) and all(map(is_within, stored, loaded))
    return stored == loaded


def test_no_public_name_is_gone(project):
    today = subprocess.check_output([sys.executable, HERE / "surface.py"], cwd=project, text=True)
    released = (STORED / "surface.txt").read_text()
    assert sorted(set(released.splitlines()) - set(today.splitlines())) == []


def test_the_matrix_renders_with_its_pins(project):
    cclmatrix(project, "generate")
    pin = json.loads((STORED / "matrix/pins.json").read_text())["pins"]
    (commit,) = (entry["commit"] for entry in pin.values())
    assert f"Jimver/cuda-toolkit@{commit}" in (project / ".github/workflows/gpu.yml").read_text()


@pytest.mark.parametrize("names", ["*", "gate.*", "workflow.*", "plain.*", "test-infra*"])
def test_copies_of_the_templates_still_serve_as_overrides(project, names):
    overrides = project / "matrix/templates"
    overrides.mkdir()
    for template in STORED.glob(f"templates/{names}"):
        shutil.copy(template, overrides)
    cclmatrix(project, "generate")
    workflow = (project / ".github/workflows/gpu.yml").read_text()
    assert "nox -s test-gpu-cuda13.0-py3.11-nightly" in workflow


@pytest.mark.parametrize("job", ["build-cpu-preinstalled", "test-cpu-preinstalled"])
def test_a_lock_opens_whole(job):
    path = STORED / "results" / job / "lock.json"
    assert is_within(json.loads(path.read_text()), read_lock(path).model_dump(mode="json"))


def test_a_job_takes_the_artifacts_of_a_stored_manifest(project):
    torch = pytest.importorskip("torch")
    manifest = project / "results/build-cpu-preinstalled/manifest.json"
    # A job insists on the torch that its build had, and the tests run with any.
    manifest.write_text(manifest.read_text().replace("2.13.0+cpu", str(torch.__version__)))
    output = cclmatrix(project, "run", "test-cpu-preinstalled", "--artifacts", "results")
    assert "\nbuilt\n" in output


def test_a_saved_benchmark_is_compared_at_every_size(project):
    sizes = ["--ranks=2", "-b", "64", "-e", "256", "-n", "2", "-w", "1"]
    cclmatrix(
        project, "bench", *sizes, "--compare=bench.json", "--threshold=1e9", "--json=new.json"
    )
    stored, new = (json.loads((project / name).read_text()) for name in ("bench.json", "new.json"))
    assert [row["change_percent"] is not None for row in new["measurements"]] == [True] * 3
    assert stored.keys() <= new.keys()
    assert stored["measurements"][0].keys() <= new["measurements"][0].keys()


def test_the_python_names_are_where_the_manual_put_them():
    import cclmatrix
    from cclmatrix import nox, pytest_plugin
    from cclmatrix.ranks import world

    assert cclmatrix.register is nox.register
    assert (cclmatrix.World, cclmatrix.safe_teardown) == (world.World, world.safe_teardown)
    assert {"new_group", "subgroup", "synchronize"} <= set(dir(cclmatrix.World))
    assert pytest_plugin.world


def test_importing_the_package_loads_nothing_else():
    code = "import sys; old = {*sys.modules}; import cclmatrix; print(*{*sys.modules} - old)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "cclmatrix\n"
