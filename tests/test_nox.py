"""`register()` under the real nox."""

import json

import pytest
from support.projects import run_module, write_project

NOXFILE = """\
import sys
import nox
from cclmatrix.nox import register

@nox.session(venv_backend="none")
def mine(session):
    print("mine ran; torch loaded:", "torch" in sys.modules)

register()
"""
RCCL = "backend: rccl\non: push\ntargets: {runner: box, rocm: 7.2, torch: 2.13.0}\n"


@pytest.fixture
def nox(tmp_path):
    root = write_project(tmp_path / "my project", rccl=RCCL)
    (root / "noxfile.py").write_text(NOXFILE)

    def run(*arguments):
        # No AMD GPU is visible, whatever this machine has.
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("ROCR_VISIBLE_DEVICES", "")
            result = run_module("nox", *arguments, cwd=root)
        return result.returncode, result.stdout + result.stderr

    run.root = root
    return run


def test_only_the_projects_own_sessions_run_by_default(nox):
    status, output = nox()
    assert (status, output.count("Running session")) == (0, 1)
    assert "mine ran; torch loaded: False" in output


def test_every_stage_and_job_is_a_session(nox):
    names = ["generate", "generate-check", "repro", "test-rccl", "test-rccl-rocm7.2-2.13.0"]
    status, output = nox("--list", "--json", "-s", *names)
    assert (status, [session["session"] for session in json.loads(output)]) == (0, names)


def test_generate_then_check(nox):
    assert nox("-s", "generate-check")[0] == 1
    assert nox("-s", "generate", "generate-check")[0] == 0
    assert (nox.root / ".github/workflows/rccl.yml").exists()


def test_a_missing_gpu_fails_before_any_download(nox):
    status, output = nox("-s", "test-rccl")
    assert status == 1
    assert "2 AMD GPUs" in output
    assert not list(nox.root.rglob("pyvenv.cfg"))


def test_arguments_go_to_run_and_not_to_generate(nox):
    status, output = nox("-s", "generate", "test-rccl", "--", "--allow-skip")
    assert (status, "test-rccl skipped" in output) == (0, True)
    status, output = nox("-s", "test-rccl", "--", "--dry-run")
    assert (status, "https://download.pytorch.org/whl/rocm7.2" in output) == (0, True)


def test_a_broken_matrix_spares_the_projects_own_sessions(nox):
    write_project(nox.root, rccl=RCCL.replace("box", "bxo"))
    assert nox("-s", "mine")[0] == 0
    status, output = nox("-s", "test-rccl")
    assert status != 0
    assert "matrix/rccl.yaml:3:19: unknown runner 'bxo'" in output


def test_a_name_that_is_taken_stays_the_projects(nox):
    (nox.root / "noxfile.py").write_text(NOXFILE.replace("def mine", "def generate"))
    status, output = nox("-s", "generate", "cclmatrix-generate")
    assert (status, "mine ran" in output, "wrote .github" in output) == (0, True, True)
