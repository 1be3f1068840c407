"""Lead each build system's compilations to `launcher.sh`.

CMake takes launcher variables, torch takes PYTORCH_NVCC for nvcc and hipcc, and setuptools, torch's
C++ and plain Makefiles get wrappers on PATH.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path

from cclmatrix.atomic import write_atomically
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.jobs.state.paths import remove_folder
from cclmatrix.report import console

_LAUNCHER = Path(__file__).with_name("launcher.sh")
_COMPILER = re.compile(r"([\w.]+(-[\w.]+)+-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+)(-[\d.]+)?")
_CMAKE_LANGUAGES = ("C", "CXX", "CUDA", "HIP")
# Each toolkit's compiler, and where torch looks: in two variables, on PATH, then in a folder.
_DEVICE_COMPILERS = {
    "cuda": ("nvcc", "CUDA_HOME", "CUDA_PATH", "/usr/local/cuda"),
    "rocm": ("hipcc", "ROCM_HOME", "ROCM_PATH", "/opt/rocm"),
}


class Wrappers:
    def __init__(self, folder: Path, tool: str, shell: Shell) -> None:
        self._folder = folder
        self._tool = tool
        self._shell = shell
        self._launcher = folder / tool
        self._notes = folder / "notes"

    def install(self, program: str, toolkit: str | None, *, caches_nvcc: bool) -> None:
        remove_folder(self._folder)
        self._folder.mkdir(parents=True)
        variables = {"here": self._folder, "tool": self._tool, "program": program}
        variables |= {"caches_nvcc": "1" * caches_nvcc, "notes": self._notes}
        lines = [f"{name}={shlex.quote(str(value))}" for name, value in variables.items()]
        self._write(self._tool, *lines, _LAUNCHER.read_text("utf-8"))
        for language in _CMAKE_LANGUAGES:
            # The whole path, since a script may put the real tool's folder first on PATH.
            self._shell.env.setdefault(f"CMAKE_{language}_COMPILER_LAUNCHER", str(self._launcher))
        self._wrap_host_compilers()
        if toolkit in _DEVICE_COMPILERS and "PYTORCH_NVCC" not in self._shell.env:
            self._wrap_device_compiler(*_DEVICE_COMPILERS[toolkit])

    def notes(self) -> Counter[str]:
        """How often the launcher noted `isolated` and `uncached-nvcc`."""
        return Counter(self._notes.read_text("utf-8").split() if self._notes.exists() else ())

    def _wrap_host_compilers(self) -> None:
        shell = self._shell
        names = _compilers_on(shell.env.get("PATH", ""))
        for name in names:
            self._write(name, self._launch(name))
        for variable in ("CC", "CXX"):  # conda sets these to whole paths
            chosen = shell.env.get(variable, "")
            if (name := Path(chosen).name) in names and shell.which(name) == chosen:
                shell.env[variable] = name
        shell.put_first("PATH", self._folder)

    def _wrap_device_compiler(self, name: str, first: str, second: str, default: str) -> None:
        if (self._tool, name) == ("sccache", "hipcc"):  # torch's own source notes that it fails
            console.warn("sccache does not cache the HIP code of a torch extension. ccache does.")
            return
        # Not under its own name: torch and CMake find the toolkit from where `nvcc` is on PATH.
        self._write(
            f"cached-{name}",
            f"home=${{{first}:-${second}}}",
            f'[ -n "$home" ] || ! command -v {name} >/dev/null || {self._launch(name)}',
            self._launch(f'"${{home:-{default}}}/bin/{name}"'),
        )
        self._shell.env["PYTORCH_NVCC"] = f"cached-{name}"

    def _launch(self, compiler: str) -> str:
        return f'exec {shlex.quote(str(self._launcher))} {compiler} "$@"'

    def _write(self, name: str, *lines: str) -> None:
        text = "\n".join(["#!/bin/sh", *lines, ""])
        write_atomically(self._folder / name, os.fsencode(text), mode=0o777)


def _compilers_on(search_path: str) -> set[str]:
    names = set()
    for folder in filter(None, search_path.split(os.pathsep)):
        with suppress(OSError):
            names |= {
                path.name for path in Path(folder).iterdir() if _COMPILER.fullmatch(path.name)
            }
    return {name for name in names if shutil.which(name, path=search_path)}
