"""One job's use of ccache or sccache: install it, set it up, and report its hit rate."""

from __future__ import annotations

import os
import re
import socket
from contextlib import suppress

from cclmatrix import git
from cclmatrix.atomic import write_atomically
from cclmatrix.errors import CclmatrixError
from cclmatrix.jobs.compiler_cache.counts import Counts, read_counts
from cclmatrix.jobs.compiler_cache.wrappers import Wrappers
from cclmatrix.jobs.install.cache import cache_folder
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.lock import CacheStatistics
from cclmatrix.matrix.caches import COMPILER_CACHE_FOLDER, has_own_storage
from cclmatrix.process import capture
from cclmatrix.report import console

_SIZE_ON_GITHUB = "2G"  # each run uploads the folder, and a repository's caches share 10 GB
# Earlier releases hash nvcc's code for one GPU architecture, and so miss edits to the rest.
_SCCACHE_FOR_NVCC = (0, 9)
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
        self._before: Counts | None = None
        # The same folder in every run: CMake remembers where it found the compiler.
        folder = context.paths.environment.with_suffix(".compilers")
        self._wrappers = Wrappers(folder, self._tool, shell)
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
        self._before = read_counts(tool, program, self._env)
        vendor = self._context.job.vendor
        toolkit = vendor.toolkit if vendor else None
        self._wrappers.install(program, toolkit, caches_nvcc=self._caches_nvcc(program))
        console.say(f"{tool} stores in {shell.env.get(f'{tool.upper()}_DIR', 'its own place')}")

    def finish(self) -> CacheStatistics | None:
        """Call this while the job's processes, and so sccache's server, still run."""
        if not self._program:
            return None
        after = read_counts(self._tool, self._program, self._env)
        if self._owns_server:  # so that it finishes writing
            with suppress(CclmatrixError):
                capture([self._program, "--stop-server"], env=self._env)
        if not (after and self._before):
            console.warn(f"{self._tool} gave no statistics")
            return None
        counts = after.since(self._before)
        hits, misses = counts.files()
        for reason, count in counts.refusals.most_common():
            console.say(f"{self._tool} could not cache {count} of the compilations: {reason}")
        notes = self._wrappers.notes()
        if notes["isolated"] and misses:
            console.warn(
                "an isolated build has its headers in a new folder each time, so a file that "
                "includes one always misses the cache. Pass --no-build-isolation to pip and uv, or "
                "--no-isolation to `python -m build`."
            )
        if uncached := notes["uncached-nvcc"]:
            misses += uncached
            console.warn(
                "nvcc ran without a cache, because an sccache before 0.9 can return outdated CUDA "
                "code. Install a newer one in `prepare`, or use ccache."
            )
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
            settings = {"SCCACHE_BASEDIRS": top}
            if self._shell.which("ccache"):  # which torch would choose by itself
                settings["TORCH_NO_COMPILER_WRAPPER"] = "1"
            settings |= {"SCCACHE_CACHE_SIZE": _SIZE_ON_GITHUB} if is_uploaded else {}
        else:
            # By content, because a compiler that `prepare` installs has a new mtime in each run.
            settings = {"CCACHE_BASEDIR": top, "CCACHE_COMPILERCHECK": "content"}
            settings["CCACHE_NOHASHDIR"] = "1"
            settings |= {"CCACHE_MAXSIZE": _SIZE_ON_GITHUB} if is_uploaded else {}
        return settings

    def _caches_nvcc(self, program: str) -> bool:
        if self._tool == "ccache":
            return True
        with suppress(CclmatrixError):
            version = re.findall(r"\d+", capture([program, "--version"], env=self._env).stdout)
            return tuple(map(int, version)) >= _SCCACHE_FOR_NVCC
        return False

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
            shell.env["TORCH_NO_COMPILER_WRAPPER"] = "1"  # or torch would call it by itself
            return False
        shell.env |= server
        self._owns_server = True
        return True
