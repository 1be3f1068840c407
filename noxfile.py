"""This repository's own checks, beside the sessions that its matrix gives."""

import os
from pathlib import Path

import nox

from cclmatrix.nox import register

PYPROJECT = nox.project.load_toml("pyproject.toml")
PROGRAMS = Path(".programs").resolve()  # filled by scripts/install-programs
TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"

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
    session.run("pytest", *(session.posargs or ["--numprocesses=2", "--dist=loadfile"]))


@nox.session(default=False)
def e2e(session: nox.Session) -> None:
    """The tests that drive act, podman, Slurm and more. Needs root and scripts/install-programs."""
    install(session, "test")
    session.env["PATH"] = os.pathsep.join([os.environ["PATH"], str(PROGRAMS / "bin")])
    session.run("pytest", "-m", "e2e", "--durations=10", *(session.posargs or ["tests/e2e"]))


@nox.session(default=False)
def benchmarks(session: nox.Session) -> None:
    """Each benchmark beside its peer, or those named: -- smoke lint."""
    install(session, "test", "benchmark")
    scripts = sorted(path.stem for path in Path("benchmarks").glob("*.py"))
    for name in session.posargs or [name for name in scripts if name != "measure"]:
        session.run("python", f"benchmarks/{name}.py")
