"""A new user's first five minutes, from each kind of source and on the oldest and newest Python."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from zipfile import ZipFile

import pytest
from support.clones import Clone

from cclmatrix.matrix.load import load_plan

pytestmark = pytest.mark.e2e

OWN_FILES = {
    "noxfile.py": "import nox\n@nox.session(python=False)\ndef mine(session): print('mine ran')\n",
    ".github/workflows/gloo.yml": "name: mine\n",
    ".github/actionlint.yaml": "paths: {}\n",
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory, distributions):
    folder = tmp_path_factory.mktemp("source")
    with tarfile.open(distributions["sdist"]) as archive:
        archive.extractall(folder, filter="data")
    clone = Clone(next(folder.iterdir()))
    commit = clone.commit("Release")
    files = {kind: (str(path), f"{path.as_uri()}#sha256=") for kind, path in distributions.items()}
    url = f"git+{clone.root.as_uri()}"
    return {**files, "git": (url, f"{url}@{commit}")}


def install(python, requirement, venv):
    """Returns a function that runs a command line with the new environment first on PATH."""
    subprocess.run([python, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", venv, "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, requirement], check=True, timeout=600)
    path = os.pathsep.join(
        map(str, [venv / "bin", Path(sys.executable).parent, os.environ["PATH"]])
    )

    def shell(command, cwd):
        options = {"env": {**os.environ, "PATH": path}, "text": True, "timeout": 900}
        result = subprocess.run(command, shell=True, cwd=cwd, capture_output=True, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout + result.stderr

    return shell


def python_named(name):
    """Skips what is on PATH but does not run, such as a version manager's shim."""
    found = (shutil.which(name, path=folder) for folder in os.get_exec_path())
    return next(
        p for p in found if p and subprocess.run([p, "-V"], capture_output=True).returncode == 0
    )


@pytest.mark.parametrize("python", ["python3.10", "python3.13"])
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_init_generate_and_test(tmp_path, sources, source, python):
    requirement, pinned = sources[source]
    shell = install(python_named(python), requirement, tmp_path / "venv")
    for name, own_files in {"empty repository": {}, "grown repository": OWN_FILES}.items():
        clone = Clone(tmp_path / name)
        clone.commit("Start", own_files)
        shell("cclmatrix init", clone.root)
        assert load_plan(clone.root).tool.startswith(f"cclmatrix @ {pinned}")

        # The torch that runs these tests spares twelve downloads. The next test installs one.
        starter = clone.root / "matrix/gloo.yaml"
        text = re.sub(r"torch: .*\n.*index: .*", "torch: preinstalled", starter.read_text())
        starter.write_text(text.replace("{ranks: 4}", "{ranks: 2, cases: barrier}"))
        assert "test-gloo-preinstalled passed" in shell("nox -s generate test-gloo", clone.root)
        shell("cclmatrix generate --check && cclmatrix list", clone.root / "matrix")
    assert "mine ran" in shell("nox", clone.root)
    assert clone.git("diff", "--name-only") == "noxfile.py"


def test_the_starter_as_it_is_installs_torch_once(tmp_path, sources):
    shell = install(sys.executable, sources["wheel"][0], tmp_path / "venv")
    root = Clone(tmp_path / "repository").root
    first = shell("cclmatrix init && nox -s generate test-gloo", root)
    second = shell("nox -s generate test-gloo", root)
    assert "test-gloo-2.13.0 passed" in first
    assert "test-gloo-2.13.0 passed" in second
    assert ("keeping torch" in first, "keeping torch" in second) == (False, True)


def test_the_gpu_rig_does_not_ship(distributions):
    with tarfile.open(distributions["sdist"]) as sdist, ZipFile(distributions["wheel"]) as wheel:
        shipped = [*sdist.getnames(), *wheel.namelist()]
    assert [name for name in shipped if re.search(r"/tests/|/rig/|\.(cpp|so)$", f"/{name}")] == []
