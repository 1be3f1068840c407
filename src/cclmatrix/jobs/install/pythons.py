"""Find the Python that a job asks for, or have uv or conda supply it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from cclmatrix.errors import CannotRunHere, CclmatrixError, CheckFailed
from cclmatrix.jobs.install.downloads import download
from cclmatrix.jobs.install.interpreter import Interpreter, describe
from cclmatrix.jobs.install.pip import Pip
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.jobs.process.supervisor import TimedOut
from cclmatrix.jobs.state.paths import remove_folder
from cclmatrix.matrix.plan import minor_release
from cclmatrix.retry import RetryPolicy

_PROGRAM_NAME = re.compile(r"python(3(\.\d+t?)?)?")
_CONDAS = ("micromamba", "mamba", "conda")


class NoSuchPython(CannotRunHere):
    """The Python is not here, and could not be supplied."""


def all_pythons(env: Mapping[str, str], state: Path) -> list[Interpreter]:
    """Every installation and every environment on PATH, each once."""
    found: dict[tuple[str, str], Interpreter] = {}
    paths: list[str | Path] = [sys.executable, *_on_path(env), *_discover("3", env, state)]
    for python in _working(paths, env):
        found.setdefault((python.prefix, python.version), python)
    return list(found.values())


def find_python(request: str, env: Mapping[str, str], state: Path) -> Interpreter | None:
    found = _working(_discover(request, env, state), env)
    return next((python for python in found if python.satisfies(request)), None)


def nearest_python(
    default: Interpreter,
    recorded: str | None,
    required: str | None,
    env: Mapping[str, str],
    state: Path,
) -> Interpreter | None:
    """One that satisfies `required`: the release `recorded`, else its series, else any."""
    for request in (*((recorded, minor_release(recorded)) if recorded else ()), required):
        found = (
            default
            if not request or default.satisfies(request)
            else find_python(request, env, state)
        )
        if found and found.satisfies(required):
            return found
    return None


def python_with_torch(request: str | None, env: Mapping[str, str]) -> Interpreter:
    for python in _working(_on_path(env), env):
        if python.has_torch and python.satisfies(request):
            return python
    wanted = f"Python {request}" if request else "a Python"
    raise NoSuchPython(f"needs {wanted} on PATH that has torch (`preinstalled`); found none")


def supply_python(request: str, shell: Shell, state: Path, retry: RetryPolicy) -> Interpreter:
    home = state / "pythons"
    home.mkdir(exist_ok=True)
    conda = next(filter(None, map(shell.which, _CONDAS)), shell.env.get("CONDA_EXE"))
    suppliers = [partial(_by_uv, request, shell, home, retry)]
    if conda:
        by_conda = partial(_by_conda, conda, request, shell, home, retry)
        suppliers.insert(1 if shell.which("uv") else 0, by_conda)
    failures = []
    try:
        with FileLock(home / "claim", timeout=max(shell.supervisor.seconds_left, 0)):
            for supply in suppliers:
                try:
                    supply()
                except (CheckFailed, CannotRunHere) as error:
                    failures.append(str(error))
                if python := find_python(request, shell.env, state):
                    return python
    except Timeout:
        raise TimedOut from None
    here = ", ".join(dict.fromkeys(python.version for python in all_pythons(shell.env, state)))
    raise NoSuchPython("; ".join([f"needs Python {request}; found {here}", *failures]))


def _by_uv(request: str, shell: Shell, home: Path, retry: RetryPolicy) -> None:
    uv = shell.which("uv") or home / "uv-program/bin/uv"
    if not Path(uv).exists():
        pip = Pip(describe(sys.executable, shell.env), shell, retry)
        pip.install("uv", "--upgrade", "--target", str(home / "uv-program"), "uv")
    settings = {"UV_PYTHON_INSTALL_DIR": str(home / "uv"), "UV_PYTHON_INSTALL_BIN": "0"}
    download(
        f"uv python install {request}", [uv, "python", "install", request], shell, retry, settings
    )


def _by_conda(conda: str, request: str, shell: Shell, home: Path, retry: RetryPolicy) -> None:
    prefix = home / "conda" / request
    if (prefix / "finished").exists():
        return
    remove_folder(prefix)
    package = "python-freethreading" if request.endswith("t") else "python"
    command = [conda, "create", "--yes", "--quiet", "--prefix", str(prefix), "--override-channels"]
    command += ["--channel", "conda-forge", f"{package}={request.removesuffix('t')}"]
    download(f"{Path(conda).name} create python={request}", command, shell, retry)
    (prefix / "finished").touch()


def _discover(request: str, env: Mapping[str, str], state: Path) -> Iterator[str]:
    """python-discovery searches PATH and uv's store. We add the folders that are not on PATH."""
    from python_discovery import iter_interpreters

    folders = os.get_exec_path(env)
    for parent, pattern in (
        (env.get("RUNNER_TOOL_CACHE", "/opt/hostedtoolcache"), "Python/3.*/*/bin"),
        (env.get("PYENV_ROOT", f"{env.get('HOME')}/.pyenv"), "versions/3.*/bin"),
        ("/opt/python", "cp3*/bin"),  # manylinux images
        (state / "pythons/uv", "cpython-3.*/bin"),
        (state / "pythons/conda", "*/finished"),
    ):
        with suppress(OSError):
            found = sorted(Path(parent).glob(pattern), reverse=True)
            folders += [str(path.parent / "bin") for path in found]
    # Asking a Python costs a process, so the folders that name the version come first.
    series = minor_release(request).removesuffix("t")
    folders.sort(key=lambda folder: "." in series and series not in folder)
    for python in iter_interpreters(request, env={**env, "PATH": os.pathsep.join(folders)}):
        yield str(python.executable)


def _on_path(env: Mapping[str, str]) -> Iterator[Path]:
    """With virtual environments, which python-discovery counts as their base interpreter."""
    for folder in filter(None, dict.fromkeys(os.get_exec_path(env))):
        with suppress(OSError):
            programs = Path(folder).glob("python*")
            yield from sorted(path for path in programs if _PROGRAM_NAME.fullmatch(path.name))


def _working(paths: Iterable[str | Path], env: Mapping[str, str]) -> Iterator[Interpreter]:
    seen = set()
    for path in map(Path, paths):
        # Two links to one program are two Pythons when they are in different environments.
        identity = (os.path.realpath(path.parent), os.path.realpath(path))
        if identity not in seen:
            seen.add(identity)
            with suppress(CclmatrixError):
                yield describe(path, env)
