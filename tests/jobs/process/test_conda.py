"""`conda activate` works in a job's scripts, however the image offers conda."""

import pytest
from support.conda import conda_prefix, make_environment

from cclmatrix.matrix.plan import Script

pytestmark = pytest.mark.e2e


@pytest.mark.parametrize("offered", ["on PATH", "in CONDA_EXE", "in .bashrc"])
def test_an_activated_environment_stays_active_in_later_scripts(shell, tmp_path, offered):
    conda, environment = conda_prefix(), make_environment(tmp_path / "an environment")
    shell.env = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    if offered == "on PATH":
        shell.env["PATH"] += f":{conda}/condabin"
    elif offered == "in CONDA_EXE":
        shell.env["CONDA_EXE"] = f"{conda}/bin/conda"
    else:
        hook = f"{conda}/etc/profile.d/conda.sh"
        (tmp_path / ".bashrc").write_text(f'[[ $- == *i* ]] || return\n. "{hook}"\n')
    shell.run_scripts("prepare", [Script(text=f"conda activate '{environment}'")])
    assert (shell.which("python"), shell.env["ACTIVATED"]) == (f"{environment}/bin/python", "yes")
    shell.run_scripts("run", [Script(text="conda deactivate")])
    assert shell.which("python") != f"{environment}/bin/python"
