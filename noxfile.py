"""This repository's own checks, beside the sessions that its matrix gives."""

import os
from pathlib import Path

import nox

from cclmatrix.nox import register

PYPROJECT = nox.project.load_toml("pyproject.toml")
PROGRAMS = Path(".programs").resolve()  # filled by scripts/install-programs
RIGS = Path(".nox/rigs").resolve()
TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"
# Many tests wait for a timeout, so one more worker than cores is quicker.
IN_PARALLEL = ("--numprocesses=3", "--dist=loadfile")

nox.options.reuse_venv = "yes"

register()


def install(session: nox.Session, *groups: str) -> None:
    (torch,) = nox.project.dependency_groups(PYPROJECT, "torch")
    # The CPU build is a tenth of the size. Where its index is out of reach, any build will do.
    session.install(
        *(torch, "--no-deps", "--index-url", TORCH_CPU_INDEX, "--retries=0", "--timeout=10"),
        success_codes=[0, 1],
    )
    session.install("--editable", ".", torch, *nox.project.dependency_groups(PYPROJECT, *groups))


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on all code, strict mypy on the source, and the import contracts."""
    install(session, "lint", "test")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")
    session.run("cclmatrix", "lint")


@nox.session
def tests(session: nox.Session) -> None:
    """The tests that need only Python. Arguments go to pytest."""
    install(session, "test")
    session.run("pytest", *(session.posargs or IN_PARALLEL))


@nox.session(default=False)
def e2e(session: nox.Session) -> None:
    """The tests that drive act, podman, Slurm and more. Needs root and scripts/install-programs."""
    install(session, "test", "launchers")
    session.env["PATH"] = os.pathsep.join([os.environ["PATH"], str(PROGRAMS / "bin")])
    session.run("pytest", "-m", "e2e", "--durations=10", *(session.posargs or IN_PARALLEL))


def gpu_test_files() -> list[str]:
    """Named one by one, because collecting the other files needs more packages."""
    files = sorted(Path("tests").rglob("test_*.py"))
    return [str(path) for path in files if "mark.gpu" in path.read_text(encoding="utf-8")]


def build_rig(session: nox.Session, group: str) -> str:
    """Returns the rig's bin/, which has the torch of this dependency group."""
    (torch,) = nox.project.dependency_groups(PYPROJECT, group)
    version = torch.removeprefix("torch==")
    session.run_install("python", "tests/rig/build.py", RIGS / version, version)
    return str(RIGS / version / "bin")


@nox.session(default=False)
def rig(session: nox.Session) -> None:
    """The `gpu` tests with no GPU, on torch's two NCCL process groups. Arguments go to pytest."""
    session.install("--editable", ".", *nox.project.dependency_groups(PYPROJECT, "rig"))

    def pytest(programs: str, *arguments: str, **env: str) -> None:
        # `env` sets PATH, because nox would put the session's own programs first.
        path = f"PATH={programs}{os.pathsep}{os.environ['PATH']}"
        session.run("env", path, "pytest", *arguments, env=env, external=True)

    older, newest = build_rig(session, "torch-old-nccl"), build_rig(session, "torch-newest")
    # A test of a hang mostly waits, so there are more workers than cores.
    gpu_tests = session.posargs or ["--numprocesses=4", "--dist=worksteal", *gpu_test_files()]
    for programs in (older, newest):
        pytest(programs, "-m", "gpu", "--gpu-table", *gpu_tests)
    if not session.posargs:
        on_cpus = ("tests/ranks", "tests/smoke/test_suite.py")
        pytest(newest, "-m", "not gpu", "--numprocesses=2", *on_cpus, RIG_GPUS="0")


@nox.session(default=False, venv_backend="none")
def gpu(session: nox.Session) -> None:
    """The `gpu` tests on this machine's GPUs, with the torch of `python`. Installs nothing."""
    try:
        session.run("python", "-c", "import cclmatrix.cli, pytest, torch")
    except nox.command.CommandFailed:
        session.error("`python` needs torch, and then: python -m pip install -e . pytest numpy")
    arguments = session.posargs or gpu_test_files()
    session.run("python", "-m", "pytest", "-m", "gpu", "--gpu-table", *arguments)


@nox.session(default=False)
def benchmarks(session: nox.Session) -> None:
    """Each benchmark beside its peer, or those named: -- smoke lint."""
    install(session, "test", "benchmark")
    scripts = sorted(path.stem for path in Path("benchmarks").glob("*.py"))
    for name in session.posargs or [name for name in scripts if name != "measure"]:
        session.run("python", f"benchmarks/{name}.py")
