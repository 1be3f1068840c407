"""`cache: ccache` and `cache: sccache`: send a job's compilations through the tool, and count hits.

Each build system has its own way in. CMake takes launcher variables, torch takes PYTORCH_NVCC for
nvcc and hipcc, and setuptools, torch's C++ and plain Makefiles get wrappers on PATH.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import socket
from contextlib import suppress
from pathlib import Path

from cclmatrix import git
from cclmatrix.atomic import write_atomically
from cclmatrix.errors import CclmatrixError
from cclmatrix.jobs.install.cache import cache_folder
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.lock import CacheStatistics
from cclmatrix.jobs.state.paths import remove_folder
from cclmatrix.matrix.caches import COMPILER_CACHE_FOLDER, has_own_storage
from cclmatrix.process import capture
from cclmatrix.report import console

_SIZE_ON_GITHUB = "2G"  # each run uploads the folder, and a repository's caches share 10 GB
_COMPILER = re.compile(r"([\w.]+(-[\w.]+)+-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+)(-[\d.]+)?")
_CMAKE_LANGUAGES = ("C", "CXX", "CUDA", "HIP")
# Each toolkit's compiler, and where torch looks: in two variables, on PATH, then in a folder.
_DEVICE_COMPILERS = {
    "cuda": ("nvcc", "CUDA_HOME", "CUDA_PATH", "/usr/local/cuda"),
    "rocm": ("hipcc", "ROCM_HOME", "ROCM_PATH", "/opt/rocm"),
}
# A wrapper leaves PATH before the tool runs. Else the tool would take it for the compiler, and
# would not notice when the real one is upgraded.
_WRAPPER = """#!/bin/sh
here={here}
PATH=:$PATH:
while :; do
  case $PATH in *":$here:"*) PATH=${{PATH%%":$here:"*}}:${{PATH#*":$here:"}} ;; *) break ;; esac
done
PATH=${{PATH#:}}
PATH=${{PATH%:}}
{body}
"""
_INSTALL = """
[ "$(id -u)" = 0 ] || sudo='sudo --non-interactive'
if command -v apt-get; then
  apt="$sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq --yes -o Acquire::Retries=3"
  $apt update && $apt install --no-install-recommends "$1"
else
  manager=$(command -v dnf || command -v yum) || exit
  install="$sudo $manager install -y"
  $install "$1" || { $install epel-release && $install "$1"; }
fi
"""


class CompilerCache:
    def __init__(self, context: RunContext, shell: Shell) -> None:
        assert context.job.compiler_cache
        self._tool = context.job.compiler_cache
        self._context = context
        self._shell = shell
        self._program: str | None = None
        self._env: dict[str, str] = {}
        self._before: tuple[int, int] | None = None
        self._owns_server = False

    @property
    def waits_for_setup(self) -> bool:
        """`setup` may compile, so the cache comes first, unless `setup` installs the tool."""
        return any(self._tool in script.text.lower() for script in self._context.job.setup)

    def enable(self) -> None:
        shell, tool = self._shell, self._tool
        if not shell.which(tool) and self._machine_is_disposable():
            shell.run(["sh", "-c", _INSTALL, "sh", tool])
        if not (program := shell.which(tool)):
            console.warn(f"{tool} is not installed, so nothing is cached. Install it in `prepare`.")
            return
        shell.env = {**self._settings(), **shell.env, **self._storage()}
        if tool == "sccache" and not self._start_server(program):
            return
        self._program, self._env = program, dict(shell.env)
        self._before = self._counts()
        self._wrap_compilers(program)
        console.say(f"{tool} stores in {shell.env.get(f'{tool.upper()}_DIR', 'its own place')}")

    def finish(self) -> CacheStatistics | None:
        """Call this while the job's processes, and so sccache's server, still run."""
        if not self._program:
            return None
        after = self._counts()
        if self._owns_server:  # so that it finishes writing
            with suppress(CclmatrixError):
                capture([self._program, "--stop-server"], env=self._env)
        if not (after and self._before):
            console.warn(f"{self._tool} gave no statistics")
            return None
        if after < self._before:  # a script has set them to zero
            self._before = 0, 0
        hits, misses = (max(new - old, 0) for new, old in zip(after, self._before, strict=True))
        statistics = CacheStatistics(tool=self._tool, hits=hits, misses=misses)
        console.say(str(statistics))
        return statistics

    def _machine_is_disposable(self) -> bool:
        is_hosted = console.on_github() and os.environ.get("RUNNER_ENVIRONMENT") == "github-hosted"
        return is_hosted or self._context.image is not None

    def _settings(self) -> dict[str, str]:
        """Defaults. The paths in a command line must not tie a result to one checkout."""
        top = str(git.top_folder(self._context.root) or self._context.root)
        is_uploaded = console.on_github() and not has_own_storage(self._context.job)
        if self._tool == "sccache":
            # torch would choose ccache by itself wherever both are installed.
            settings = {"SCCACHE_BASEDIRS": top, "TORCH_NO_COMPILER_WRAPPER": "1"}
            settings |= {"SCCACHE_CACHE_SIZE": _SIZE_ON_GITHUB} if is_uploaded else {}
        else:
            # By content, because a compiler that `prepare` installs has a new mtime in each run.
            settings = {"CCACHE_BASEDIR": top, "CCACHE_COMPILERCHECK": "content"}
            settings["CCACHE_NOHASHDIR"] = "1"
            settings |= {"CCACHE_MAXSIZE": _SIZE_ON_GITHUB} if is_uploaded else {}
        launchers = {f"CMAKE_{each}_COMPILER_LAUNCHER": self._tool for each in _CMAKE_LANGUAGES}
        if self._tool == "sccache":  # which fails on hipcc, as torch's own source notes
            del launchers["CMAKE_HIP_COMPILER_LAUNCHER"]
        return settings | launchers

    def _storage(self) -> dict[str, str]:
        name, paths = f"{self._tool.upper()}_DIR", self._context.paths
        if has_own_storage(self._context.job):
            return {}
        if console.on_github():
            saved = self._context.root / COMPILER_CACHE_FOLDER
            saved.mkdir(parents=True, exist_ok=True)
            write_atomically(saved / ".gitignore", "*\n")  # or restoring it makes the tree dirty
            folder = saved / self._tool
        elif name in self._shell.env:
            return {}
        elif paths.in_container:  # whose home folder does not last
            folder = paths.state / "work" / self._tool
        else:
            folder = cache_folder(os.environ) / self._tool
        return {name: str(folder)}

    def _start_server(self, program: str) -> bool:
        """One of its own, since another job's server has that job's settings and counts."""
        shell = self._shell
        if {"SCCACHE_SERVER_PORT", "SCCACHE_SERVER_UDS"} & shell.env.keys():
            shell.run([program, "--start-server"])  # which fails if it is running already
            return True
        with socket.create_server(("127.0.0.1", 0)) as free:
            server = {"SCCACHE_SERVER_PORT": str(free.getsockname()[1])}
        started = shell.run([program, "--start-server"], {**server, "SCCACHE_IDLE_TIMEOUT": "0"})
        if started.status:
            console.warn(f"sccache did not start, so nothing is cached: {started.last_line}")
            shell.env = {
                name: value
                for name, value in shell.env.items()
                if not (name.endswith("_COMPILER_LAUNCHER") and value == "sccache")
            }
            return False
        shell.env |= server
        self._owns_server = True
        return True

    def _wrap_compilers(self, program: str) -> None:
        shell, run = self._shell, f"exec {shlex.quote(program)}"
        # The same folder in every run: CMake remembers where it found the compiler.
        folder = self._context.paths.environment.with_suffix(".compilers")
        remove_folder(folder)
        folder.mkdir(parents=True)

        def write(name: str, body: str) -> None:
            text = _WRAPPER.format(here=shlex.quote(str(folder)), body=body)
            write_atomically(folder / name, os.fsencode(text), mode=0o777)

        names = _compilers_on(shell.env.get("PATH", ""))
        for name in names:
            write(name, f'{run} {name} "$@"')
        # As CMake's launcher, the tool is given one of the wrappers above to run.
        unwrap = 'case $1 in "$here"/*) name=${1##*/}; shift; set -- "$name" "$@" ;; esac'
        write(self._tool, f'{unwrap}\n{run} "$@"')
        for variable in ("CC", "CXX"):  # conda sets these to whole paths
            chosen = shell.env.get(variable, "")
            if (name := Path(chosen).name) in names and shell.which(name) == chosen:
                shell.env[variable] = name
        shell.put_first("PATH", folder)

        vendor = self._context.job.vendor
        if not vendor or vendor.toolkit not in _DEVICE_COMPILERS or "PYTORCH_NVCC" in shell.env:
            return
        name, first, second, default = _DEVICE_COMPILERS[vendor.toolkit]
        if (self._tool, name) == ("sccache", "hipcc"):
            console.warn("sccache cannot run hipcc, so device code is not cached. ccache can.")
            return
        # Not under its own name: torch and CMake find the toolkit from where `nvcc` is on PATH.
        write(
            f"cached-{name}",
            f"home=${{{first}:-${second}}}\n"
            f'[ -n "$home" ] || ! command -v {name} >/dev/null || {run} {name} "$@"\n'
            f'{run} "${{home:-{default}}}/bin/{name}" "$@"',
        )
        shell.env["PYTORCH_NVCC"] = f"cached-{name}"

    def _counts(self) -> tuple[int, int] | None:
        """Hits and misses so far."""
        assert self._program
        try:
            if self._tool == "ccache":
                text = capture([self._program, "--print-stats"], env=self._env).stdout
                counts = {name: int(count) for name, count in re.findall(r"(\w+)\t(\d+)", text)}
                hits = counts["direct_cache_hit"] + counts["preprocessed_cache_hit"]
                return hits, counts["cache_miss"]
            command = [self._program, "--show-stats", "--stats-format=json"]
            stats = json.loads(capture(command, env=self._env).stdout)["stats"]
            hits, misses = (stats[kind]["counts"] for kind in ("cache_hits", "cache_misses"))
            return sum(hits.values()), sum(misses.values())
        except (CclmatrixError, ValueError, LookupError, TypeError):
            return None


def _compilers_on(search_path: str) -> set[str]:
    names = set()
    for folder in filter(None, search_path.split(os.pathsep)):
        with suppress(OSError):
            names |= {
                path.name for path in Path(folder).iterdir() if _COMPILER.fullmatch(path.name)
            }
    return {name for name in names if shutil.which(name, path=search_path)}
