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
    """Each once, though shims and links lead to it by many names."""
    found: dict[tuple[str, str], Interpreter] = {}
    for python in _that_run([sys.executable, *_on_path(env), *_kept_by_tools(env, state)], env):
        found.setdefault((python.prefix, python.version), python)
    return list(found.values())


def find_python(request: str, env: Mapping[str, str], state: Path) -> Interpreter | None:
    series = minor_release(request).removesuffix("t")
    candidates = [*map(str, _on_path(env)), sys.executable, *map(str, _kept_by_tools(env, state))]
    # Each costs a process to ask, so first those whose path names the version.
    candidates.sort(key=lambda path: series not in os.path.realpath(path))
    return next((found for found in _that_run(candidates, env) if found.satisfies(request)), None)


def nearest_python(
    at_hand: Interpreter,
    model: str | None,
    required: str | None,
    env: Mapping[str, str],
    state: Path,
) -> Interpreter | None:
    """Of those that are `required`: the very release `model`, else one of its series, else any."""
    for request in (*((model, minor_release(model)) if model else ()), required):
        found = (
            at_hand
            if not request or at_hand.satisfies(request)
            else find_python(request, env, state)
        )
        if found and found.satisfies(required):
            return found
    return None


def python_with_torch(request: str | None, env: Mapping[str, str]) -> Interpreter:
    for python in _that_run(_on_path(env), env):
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


def _on_path(env: Mapping[str, str]) -> Iterator[Path]:
    for folder in filter(None, dict.fromkeys(os.get_exec_path(env))):
        with suppress(OSError):
            programs = Path(folder).glob("python*")
            yield from sorted(path for path in programs if _PROGRAM_NAME.fullmatch(path.name))


def _kept_by_tools(env: Mapping[str, str], state: Path) -> Iterator[Path]:
    home = Path(env.get("HOME", "/"))
    for folder, pattern in (
        (env.get("RUNNER_TOOL_CACHE", "/opt/hostedtoolcache"), "Python/3.*/*/bin"),
        (env.get("PYENV_ROOT", home / ".pyenv"), "versions/3.*/bin"),
        (env.get("UV_PYTHON_INSTALL_DIR", home / ".local/share/uv/python"), "cpython-3.*/bin"),
        ("/opt/python", "cp3*/bin"),  # manylinux images
        (state / "pythons/uv", "cpython-3.*/bin"),
        (state / "pythons/conda", "*/finished"),
    ):
        with suppress(OSError):
            for found in sorted(Path(folder).glob(pattern), reverse=True):
                yield found.parent / "bin/python3"


def _that_run(paths: Iterable[str | Path], env: Mapping[str, str]) -> Iterator[Interpreter]:
    seen = set()
    for path in map(Path, paths):
        # Two links to one program are two Pythons when they stand in different environments.
        identity = (os.path.realpath(path.parent), os.path.realpath(path))
        if identity not in seen:
            seen.add(identity)
            with suppress(CclmatrixError):
                yield describe(path, env)
