"""Ask uv which wheels an install would take, and give each a key in the shared cache."""

from __future__ import annotations

import hashlib
import json
import platform
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import PathDistribution
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cclmatrix.jobs.install.uv_program import UvProgram, embedded_wheels
from cclmatrix.matrix.plan import minor_release
from cclmatrix.remote.settings import without_credentials

_LISTED_PACKAGE = re.compile(r"^([\w.-]+)==(\S+).*\n(?: +#.*\n)*? +# from (.+)", re.MULTILINE)
_LOCKED_PACKAGE = re.compile(r'name = "([\w.-]+)"\nversion = "([\w.+!-]+)"')
_SOURCE_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_FIND_LINKS")


@dataclass(frozen=True, kw_only=True)
class InstallRequest:
    requirements: list[str]
    env: Mapping[str, str]  # pip's settings, as uv's variables
    options: list[str] = field(default_factory=list)
    # The only source of the requirements themselves. Their dependencies may come from any.
    own_index: str | None = None

    @property
    def names(self) -> set[str]:
        return {canonicalize_name(Requirement(text).name) for text in self.requirements}

    @property
    def has_urls(self) -> bool:
        return any(Requirement(text).url for text in self.requirements)

    def write(self, folder: Path) -> Path:
        """As a pyproject.toml, the only input in which uv can tie a package to one index."""
        # JSON's strings and lists are TOML's too.
        lines = ["[project]", 'name = "cclmatrix-job"', 'version = "0"']
        lines.append(f"dependencies = {json.dumps(self.requirements)}")
        lines.append("[tool.uv.workspace]")  # or uv looks for the user's, in the folders above
        if self.own_index:
            # uv finds the login in `env`, which lists the same index.
            url = json.dumps(without_credentials(self.own_index), ensure_ascii=False)
            lines += ["[[tool.uv.index]]", 'name = "own"', f"url = {url}", "explicit = true"]
            lines += ["[tool.uv.sources]", *(f'{name} = {{index = "own"}}' for name in self.names)]
        path = folder / "request/pyproject.toml"
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n".join(lines), encoding="utf-8")
        return path


@dataclass(frozen=True)
class ResolvedWheel:
    name: str
    version: str
    key: str


def resolve(
    uv: UvProgram, request: InstallRequest, installed: Mapping[str, Path], *, silent: bool = False
) -> list[ResolvedWheel]:
    """Leaves out what is `installed`, by name with its .dist-info, and what has no wheel.

    If `silent`, uv does not print why it failed.
    """
    scratch, env = uv.shell.scratch, request.env
    # Told what the installed packages need, uv does not fetch torch's wheel to read that.
    described = (installed[name] for name in request.names & installed.keys())
    (config := scratch / "uv.toml").write_text("".join(map(_as_metadata, described)), "utf-8")
    if "--no-deps" not in request.options:  # torch needs a setuptools, which the index may lack
        links = filter(None, [env.get("UV_FIND_LINKS"), embedded_wheels().as_uri()])
        env = {**env, "UV_FIND_LINKS": ",".join(links)}
    found: list[ResolvedWheel] = []

    def add(name: str, version: str, files: Iterable[str]) -> None:
        system = (minor_release(uv.python.version), platform.machine(), platform.libc_ver())
        digest = hashlib.sha256(ascii((system, sorted(files))).encode()).hexdigest()
        found.append(ResolvedWheel(name, version, f"{name}-{version}-{digest[:24]}"))

    def compile_to(output: Path, *flags: str) -> str:
        output.unlink(missing_ok=True)  # or its versions would be preferred
        known = [*installed, *(wheel.name for wheel in found)]
        command = ["compile", str(request.write(scratch)), f"--output-file={output}"]
        command += [*request.options, *flags, *(f"--no-emit-package={name}" for name in known)]
        uv.run([*command, "--no-header", "--quiet"], env, config, silent=silent)
        return output.read_text(encoding="utf-8")

    # For the lock below, uv would read the whole of each wheel that lies in a folder.
    if _has_folders(request.env):
        text = compile_to(scratch / "listed.txt", "--emit-index-annotation")
        listed = _LISTED_PACKAGE.findall(text)
        for name, version, source in listed:
            if files := _wheel_files(name, version, source):
                add(name, version, files)
        if len(found) == len(listed):
            return found
    for package in compile_to(scratch / "pylock.toml").split("[[packages]]")[1:]:
        named = _LOCKED_PACKAGE.search(package)
        hashes = re.findall(r'sha256 = "(\w+)"', package.partition("\nwheels = ")[2])
        if named and hashes:
            add(named[1], named[2], hashes)
    return found


def _has_folders(env: Mapping[str, str]) -> bool:
    sources = (word for name in _SOURCE_VARIABLES for word in re.split("[ ,]", env.get(name, "")))
    return any(source and not source.startswith(("http:", "https:")) for source in sources)


def _wheel_files(name: str, version: str, source: str) -> list[str]:
    """The path, size and time of each, if `source` is a folder or an index on this machine."""
    if not source.startswith("file:"):
        return []
    folder = Path(unquote(urlsplit(source).path))
    start = f"{name.replace('-', '_')}-{version}-"
    files = (*folder.glob("*.whl"), *folder.glob(f"{name}/*.whl"))
    found = ((file, file.stat()) for file in files if file.name.lower().startswith(start))
    return [f"{file} {status.st_size} {status.st_mtime_ns}" for file, status in found]


def _as_metadata(dist_info: Path) -> str:
    """A table of uv.toml."""
    metadata = PathDistribution(dist_info).metadata
    fields = {
        "name": metadata["Name"],
        "version": metadata["Version"],
        "requires-dist": metadata.get_all("Requires-Dist") or [],
        "provides-extra": metadata.get_all("Provides-Extra") or [],
    }
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in fields.items())
    return "".join(["[[dependency-metadata]]\n", *lines])
