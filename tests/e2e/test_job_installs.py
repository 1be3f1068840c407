"""Real pip and real conda against indexes that misbehave."""

import re
import shutil
import sys
from dataclasses import replace

import pytest
from support.job_project import PROJECT, JobProject
from support.loopback import DROP, Answer
from support.wheel_index import WheelIndex, make_wheel

from cclmatrix.jobs.runner import run_job
from cclmatrix.jobs.state.options import Pins, RunOptions
from cclmatrix.matrix.load import load_plan

pytestmark = pytest.mark.e2e


@pytest.fixture
def index():
    with WheelIndex() as index:
        yield index


@pytest.fixture
def project(tmp_path, index):
    return JobProject(tmp_path / "my project", index.pip_env | {"PYTHONDONTWRITEBYTECODE": ""})


def write_test_job(project, index, target="torch: 2.13.0", more="", /, **options):
    matrix = f"""
        targets: [{{runner: cpu, {target}, index: "{index.url}"}}]
        stages: {{test: {{run: python -c "import torch"}}}}
        {more}
    """
    project.write(matrix, **options)


def test_dropped_connections_a_cut_download_and_503_are_survived(project, index):
    wheel = index.add_torch("2.13.0+cpu", requires=["sympy"])
    dependency = index.add("sympy", "1.0")
    index.faults["/torch/"] = [DROP, Answer(503)]
    index.faults[wheel] = [replace(index.routes[wheel], cut_short=True), Answer(503), DROP]
    index.faults["/sympy/"] = [Answer(503)]
    index.faults[dependency] = [Answer(200, index.routes[dependency].body[:99])]
    write_test_job(project, index, project=PROJECT.replace("attempts: 4", "attempts: 6"))
    output = project.run("test-ci", env={"PIP_RESUME_RETRIES": "0"})
    assert re.findall(r"attempt (\d) of 6", output) == list("1234512")
    assert project.lock("test-ci-2.13.0")["packages"]["sympy"] == "1.0"


def test_an_index_that_stays_down_fails_when_the_attempts_are_spent(project, index):
    index.routes["/torch/"] = Answer(503)
    write_test_job(project, index)
    assert "failed after 4 attempts" in project.run("test-ci", status=1)
    assert len(index.requests) == 4


def test_a_file_that_is_gone_is_not_retried(project, index):
    index.routes[index.add_torch("2.13.0+cpu")] = Answer(404)
    write_test_job(project, index)
    assert "404" in project.run("test-ci", status=1, env={"CCLMATRIX_INSTALLER": "pip"})
    assert len(index.downloads) == 1
    assert "trying again" not in project.run("test-ci", status=1)


@pytest.mark.parametrize(
    ("version", "phase", "cause"),
    [("2.13.0+cu130", "torch", "needs rocm7.2"), ("2.13.0", "check", "is built for CUDA 13.0")],
)
def test_the_wrong_torch_build_is_caught(project, index, version, phase, cause):
    index.add_torch(version, cuda="13.0")
    write_test_job(project, index, "rocm: 7.2, torch: 2.13.0", backend="rccl")
    assert cause in project.run("test-ci", status=1)
    assert project.lock("test-ci-rocm7.2-2.13.0")["phase"] == phase


def test_a_torch_that_setup_swaps_is_caught(project, index):
    index.add_torch("2.13.0+cpu")
    index.add_torch("2.14.0")
    write_test_job(
        project, index, "torch: 2.13.0", "setup: PIP_CONSTRAINT= pip install --upgrade torch"
    )
    assert "torch 2.13.0+cpu was replaced" in project.run("test-ci", status=1)


def test_an_isolated_build_gets_the_jobs_torch_and_refresh_gets_a_newer_one(project, index):
    with WheelIndex() as torch_index:
        torch_index.add_torch("2.13.0+cpu")
        index.add_torch("2.99.0")
        write_test_job(project, torch_index, "torch: stable", "setup: pip wheel --no-deps -v .")
        (project.root / "pyproject.toml").write_text(
            '[build-system]\nrequires = ["torch"]\nbuild-backend = "backend"\nbackend-path = ["."]'
        )
        name, content = make_wheel("ccl", "1.0")
        (project.root / "backend.py").write_text(
            "import pathlib, torch\n"
            "def build_wheel(folder, *_, **__):\n"
            "    print('building with', torch.__version__)\n"
            f"    pathlib.Path(folder, {name!r}).write_bytes({content!r})\n"
            f"    return {name!r}\n"
        )
        assert "building with 2.13.0+cpu" in project.run("test-ci")
        torch_index.add_torch("2.14.0+cpu")
        assert "building with 2.14.0+cpu" in project.run("test-ci", "--refresh")


def test_a_wheel_is_rebuilt_and_reinstalled_only_when_its_sources_change(project):
    project.write("""
        targets: [{runner: cpu, torch: none}]
        stages:
          build: {run: mkdir -p dist; cp *.whl dist, artifacts: dist/*.whl}
          test: {needs: build, run: python -m ccl}
    """)
    for edition in ("first", "second"):
        name, content = make_wheel("ccl", "1.0", files={"ccl.py": f"print('{edition} edition')"})
        (project.root / name).write_bytes(content)
        output = project.run("test-ci")
        assert "build-ci-none passed" in output and f"{edition} edition" in output
    output = project.run("test-ci")
    assert "build-ci-none is up to date" in output and "Installing" not in output

    matrix = project.root / "matrix/ci.yaml"
    matrix.write_text(matrix.read_text().replace("needs: build", "needs: build, extras: dve"))
    assert "no wheel has the extra 'dve'" in project.run("test-ci", status=1)


def test_pins_bring_back_earlier_versions(project, index, monkeypatch):
    for torch, sympy in (("2.12.0+cpu", "1.0"), ("2.13.0+cpu", "2.0")):
        index.add_torch(torch, requires=["sympy"])
        index.add("sympy", sympy)
    write_test_job(project, index, "torch: stable")
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    pins = Pins(torch="2.12.0+cpu", packages={"sympy": "1.0", "gone": "1.0"}, env={"A": "1"})
    outcome = run_job(load_plan(project.root), "test-ci-stable", RunOptions(pins=pins, seed=7))
    lock = outcome.lock
    assert (lock.status, lock.seed, lock.env) == ("passed", 7, {"A": "1"})
    assert (lock.torch.version, lock.packages["sympy"]) == ("2.12.0+cpu", "1.0")


def test_conda_supplies_a_missing_python_and_prepare_may_activate_it(tmp_path):
    micromamba = shutil.which("micromamba")
    assert micromamba, "micromamba is not installed"
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/micromamba").symlink_to(micromamba)
    hiding_other_pythons = {
        "PATH": f"{tmp_path}/bin:/usr/bin:/bin",
        **dict.fromkeys(
            ("PYENV_ROOT", "RUNNER_TOOL_CACHE", "UV_PYTHON_INSTALL_DIR"), str(tmp_path)
        ),
    }
    project = JobProject(tmp_path / "project", hiding_other_pythons)
    version = "3.10" if sys.version_info[:2] != (3, 10) else "3.13"
    project.write(f"""
        targets: [{{runner: cpu, python: "{version}", torch: none}}]
        stages:
          supplied: {{run: python --version}}
          activated:
            prepare: |
              set +u
              eval "$(micromamba shell hook --shell bash)"
              micromamba activate "$PWD/.cclmatrix/pythons/conda/$CCL_PYTHON_VERSION"
            run: test "$CCL_PYTHON" = "$CONDA_PREFIX/bin/python"; set +u; micromamba deactivate
    """)
    assert f"\nPython {version}." in project.run("supplied-ci")
    assert "activated by `prepare`" in project.run("activated-ci")
