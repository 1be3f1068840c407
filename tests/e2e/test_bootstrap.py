"""The generated bootstrap in an image with no git, pip or ensurepip, as a user who owns nothing."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.podman import IMAGE, podman_env, toolkit_index
from support.projects import NOXFILE, run_module, write_project

from cclmatrix.generated import BUILTIN_TEMPLATES

pytestmark = pytest.mark.e2e


def test_a_job_runs_in_a_bare_image_as_a_stranger(tmp_path, distributions):
    wheel = distributions["wheel"]
    root = write_project(
        tmp_path / "checkout",
        f"tool: ./{wheel.name}\nrunners: {{cpu: {{labels: x}}}}",
        x="""
        backend: gloo
        on: push
        targets: {runner: cpu, torch: none}
        stages:
          probe:
            run: |
              if command -v git || touch here; then exit 1; fi
              id -u > "$CCL_OUTPUT/user"
        """,
    )
    shutil.copy(wheel, root)
    (root / "noxfile.py").write_text(NOXFILE)
    assert run_module("cclmatrix", "generate", cwd=root).returncode == 0
    results = tmp_path / "results"
    results.mkdir()
    results.chmod(0o777)

    with toolkit_index() as index:
        command = ["podman", "run", "--rm", "--user=4321:4321", "--workdir=/checkout"]
        command += [f"--volume={root}:/checkout", f"--volume={results}:/results"]
        command += [f"--env={name}={value}" for name, value in index.pip_env.items()]
        command += [IMAGE, "bash", ".github/cclmatrix/bootstrap.sh", "nox", "-s", "probe-x-none"]
        command += ["--", "--no-container", "--artifacts", "/results", "--results", "/results"]
        subprocess.run(command, env=os.environ | podman_env(), check=True, timeout=600)

    assert (results / "probe-x-none/output/user").read_text() == "4321\n"
    assert json.loads((results / "probe-x-none/lock.json").read_text())["format"] == 1
    assert all(path.stat().st_mode & 0o004 for path in results.rglob("*"))


def test_conda_supplies_a_python_where_the_image_has_none(tmp_path, distributions):
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    programs = tmp_path / "bin"
    programs.mkdir()
    for program in (
        conda,
        *map(shutil.which, ("awk", "bash", "cat", "grep", "mkdir", "sleep", "tee")),
    ):
        (programs / Path(program).name).symlink_to(program)
    env = {
        **os.environ,
        "PATH": str(programs),
        "CCLMATRIX_STATE": str(tmp_path / "state"),
        "CCLMATRIX_TOOL": str(distributions["wheel"]),
    }
    command = [
        "bash",
        BUILTIN_TEMPLATES / "bootstrap.sh",
        "python",
        "-c",
        "import cclmatrix, sys; print(sys.base_prefix)",
    ]
    prefix = subprocess.check_output(command, env=env, text=True, timeout=900)
    assert prefix == f"{tmp_path}/state/bootstrap/conda\n"
