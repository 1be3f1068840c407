"""Install with uv, which is several times faster, exactly where pip would give the same result.

pip stays the reference. It does the install when its configuration has a setting that uv cannot
be given, when uv is missing, and from uv's first failure on.
"""

from __future__ import annotations

import hashlib
import importlib.util
import json
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import PathDistribution
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.install.cache import PackageCache
from cclmatrix.jobs.install.downloads import network_fault
from cclmatrix.jobs.install.interpreter import Interpreter
from cclmatrix.jobs.install.pip import Pip
from cclmatrix.jobs.install.tool import find_uv
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.matrix.plan import minor_release
from cclmatrix.remote.settings import PipConfig
from cclmatrix.report import console
from cclmatrix.retry import RetryPolicy, Transient

_FLAGS = {"--no-deps": "--no-deps", "--pre": "--prerelease=allow", "--force-reinstall": None}
_LISTED_PACKAGE = re.compile(r"^([\w.-]+)==(\S+).*\n(?: +#.*\n)*? +# from (.+)", re.MULTILINE)
_LOCKED_PACKAGE = re.compile(r'name = "([\w.-]+)"\nversion = "([\w.+!-]+)"')


class _UvFailed(Exception):
    """Its argument is uv's output."""


class Uv(Pip):
    def __init__(
        self, python: Interpreter, shell: Shell, retry: RetryPolicy, cache: PackageCache | None
    ) -> None:
        """Only an environment that we made may link to `cache`."""
        super().__init__(python, shell, retry)
        self._cache = cache
        self._program = find_uv(shell.env)
        self._has_failed = False

    def seed(self) -> None:
        """Give a new environment pip and, before Python 3.12, setuptools, as virtualenv does."""
        is_old = minor_release(self.python.version) in ("3.10", "3.11")
        env = {"UV_FIND_LINKS": _embedded_wheels().as_uri()}
        try:
            self._install(
                ["--no-deps", "--no-index", "--quiet"], ["pip", *["setuptools"] * is_old], env
            )
        except _UvFailed as error:
            raise CheckFailed(f"cannot give the environment pip: {error}") from None

    def _attempt(self, what: str, arguments: Sequence[str], only_from: str | None) -> None:
        flags = [word for word in arguments if word.startswith("-")]
        # It is read again each time, since `setup` may have changed it.
        env = PipConfig(self.shell.env, self.python.prefix).for_uv(only_from)
        if self._program and env is not None and not self._has_failed and {*flags} <= {*_FLAGS}:
            requirements = [word for word in arguments if word not in flags]
            options = list(filter(None, map(_FLAGS.get, flags)))
            try:
                return self._install(options, requirements, env, "--force-reinstall" in flags)
            except _UvFailed as error:
                self._has_failed = True
                # With several sources, pip may not need the one that failed.
                if only_from and (fault := network_fault(str(error))):
                    raise Transient(fault) from None
                console.say("uv could not do it, so pip takes over")
        return super()._attempt(what, arguments, only_from)

    def _install(
        self, options: list[str], wanted: list[str], env: Mapping[str, str], force: bool = False
    ) -> None:
        prefix, before = Path(self.python.prefix), self._installed()
        present = before.keys() & _names(wanted)
        missing = {}
        # Files and URLs are what a build just made, so no other job has a use for them.
        if self._cache and not any(" @ " in text for text in wanted):
            for name, version, key in self._resolve(options, wanted, env, before):
                if self._cache.install(key, prefix):
                    if "--quiet" not in options:
                        console.say(f" + {name}=={version} (from the cache)")
                else:
                    missing[name] = version, key
            if (
                "--no-deps" in options
                and not present
                and _names(wanted) <= self._installed().keys()
            ):
                return
        reinstall = [f"--reinstall-package={name}" for name in present if force]
        self._run(["install", *options, *reinstall, *wanted], env)
        after = self._installed()
        for name, (version, key) in missing.items():
            # A newer one may have been published since we resolved.
            if self._cache and name in after and after[name].stem.endswith(f"-{version}"):
                self._cache.add(key, prefix, after[name])

    def _resolve(
        self,
        options: list[str],
        wanted: list[str],
        env: Mapping[str, str],
        skip: Mapping[str, Path],
    ) -> Iterator[tuple[str, str, str]]:
        """The name, version and cache key of each wheel that an install would take."""
        scratch = self.shell.scratch
        (scratch / "wanted.txt").write_text("\n".join(wanted), encoding="utf-8")
        # Told what the installed packages need, uv does not fetch torch's wheel to read that.
        described = (skip[name] for name in _names(wanted) & skip.keys())
        (scratch / "uv.toml").write_text("".join(map(_as_static_metadata, described)), "utf-8")
        has_folders = "UV_FIND_LINKS" in env or any("file:" in value for value in env.values())
        if "--no-deps" not in options:  # torch needs a setuptools, which the index may lack
            links = filter(None, [env.get("UV_FIND_LINKS"), _embedded_wheels().as_uri()])
            env = {**env, "UV_FIND_LINKS": ",".join(links)}
        known = set(skip)

        def compile_to(name: str, *flags: str) -> str:
            (scratch / name).unlink(missing_ok=True)  # or its versions would be preferred
            command = ["compile", f"{scratch}/wanted.txt", f"--output-file={scratch / name}"]
            command += [*options, *flags, *(f"--no-emit-package={name}" for name in known)]
            self._run([*command, "--quiet", "--no-header"], env, scratch / "uv.toml")
            return (scratch / name).read_text(encoding="utf-8")

        # For the lock below, uv would read the whole of each wheel that lies in a folder.
        if has_folders:
            listed = _LISTED_PACKAGE.findall(compile_to("listed.txt", "--emit-index-annotation"))
            for name, version, source in listed:
                if files := _wheel_files(name, version, source):
                    known.add(name)
                    yield name, version, self._key(name, version, files)
            if all(name in known for name, _, _ in listed):
                return
        for package in compile_to("pylock.toml").split("[[packages]]")[1:]:
            named = _LOCKED_PACKAGE.search(package)
            hashes = re.findall(r'sha256 = "(\w+)"', package.partition("\nwheels = ")[2])
            if named and hashes:
                yield named[1], named[2], self._key(named[1], named[2], hashes)

    def _key(self, name: str, version: str, wheels: list[str]) -> str:
        system = (minor_release(self.python.version), platform.machine(), platform.libc_ver())
        digest = hashlib.sha256(ascii((system, sorted(wheels))).encode()).hexdigest()
        return f"{name}-{version}-{digest[:24]}"

    def _run(
        self, arguments: list[str], env: Mapping[str, str], config: Path | None = None
    ) -> None:
        assert self._program
        # The user's own uv settings are for their scripts. `default` means pip's configuration.
        theirs = (name for name in self.shell.env if name.startswith("UV_") and name not in env)
        command = ["env", *(f"-u{name}" for name in theirs), self._program, "pip"]
        command += [*arguments, f"--python={self.python.executable}", "--no-progress"]
        command += [f"--config-file={config}" if config else "--no-config"]
        command += [f"--cache-dir={self.shell.scratch}/uv"]
        finished = self.shell.run(command, env)
        if finished.status:
            raise _UvFailed(finished.tail)

    def _installed(self) -> dict[str, Path]:
        folders = Path(self.python.site_packages).glob("*.dist-info")
        return {canonicalize_name(folder.name.partition("-")[0]): folder for folder in folders}


def _names(requirements: list[str]) -> set[str]:
    return {canonicalize_name(Requirement(text).name) for text in requirements}


def _wheel_files(name: str, version: str, source: str) -> list[str]:
    """The path, size and time of each, if `source` is a folder or an index on this machine."""
    if not source.startswith("file:"):
        return []
    folder = Path(unquote(urlsplit(source).path))
    start = f"{name.replace('-', '_')}-{version}-"
    files = (*folder.glob("*.whl"), *folder.glob(f"{name}/*.whl"))
    found = ((file, file.stat()) for file in files if file.name.lower().startswith(start))
    return [f"{file} {status.st_size} {status.st_mtime_ns}" for file, status in found]


def _as_static_metadata(dist_info: Path) -> str:
    """A table of uv.toml. JSON's strings and lists are TOML's too."""
    metadata = PathDistribution(dist_info).metadata
    fields = {
        "name": metadata["Name"],
        "version": metadata["Version"],
        "requires-dist": metadata.get_all("Requires-Dist") or [],
        "provides-extra": metadata.get_all("Provides-Extra") or [],
    }
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in fields.items())
    return "".join(["[[dependency-metadata]]\n", *lines])


def _embedded_wheels() -> Path:
    """virtualenv's pip and setuptools. Importing it would take half a second."""
    package = importlib.util.find_spec("virtualenv")
    assert package and package.origin
    return Path(package.origin).parent / "seed/wheels/embed"
