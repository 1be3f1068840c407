"""The hook, in real interpreters."""

import os
import subprocess
import sys

import pytest

from cclmatrix.startup import search_path_with_hook


def run_python(code, **env):
    env = {**os.environ, **env, "PYTHONPATH": search_path_with_hook(env)}
    return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)


@pytest.mark.parametrize(("gpus", "expected"), [("2", "1"), ("", "5"), ("0", "5")])
def test_local_rank_names_a_gpu_that_exists(gpus, expected):
    done = run_python(
        "import os; print(os.environ['LOCAL_RANK'])", LOCAL_RANK="5", CCL_SHARED_GPUS=gpus
    )
    assert (done.stdout.strip(), done.stderr) == (expected, "")


def test_the_users_own_sitecustomize_runs_and_keeps_its_name(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine ran'); OWNER = 'user'")
    done = run_python("import sitecustomize; print(sitecustomize.OWNER)", PYTHONPATH=str(tmp_path))
    assert (done.stdout, done.stderr) == ("mine ran\nuser\n", "")


def test_an_error_in_the_users_own_sitecustomize_is_still_shown(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import absent_module")
    assert "absent_module" in run_python("pass", PYTHONPATH=str(tmp_path)).stderr
