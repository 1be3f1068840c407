"""Install the wheels that a job's needs built, and make sure that those are what it has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from cclmatrix.errors import CheckFailed, did_you_mean
from cclmatrix.jobs.install.interpreter import Package
from cclmatrix.jobs.install.pip import Pip
from cclmatrix.report import console


def install_wheels(
    hashes: Mapping[Path, str], extras: Sequence[str], pip: Pip, *, reused: bool
) -> None:
    wheels: dict[str, Path] = {}
    for path in hashes:
        name = parse_wheel_filename(path.name)[0]
        if wheels.setdefault(name, path) != path:
            raise CheckFailed(f"two wheels of {name} came: {wheels[name].name} and {path.name}")

    def not_as_built(installed: Mapping[str, Package]) -> list[str]:
        origins = {name: package.origin or "" for name, package in installed.items()}
        return [name for name, path in wheels.items() if hashes[path] not in origins.get(name, "")]

    def requirement(name: str) -> str:
        path = wheels[name]
        return f"{name}[{','.join(extras)}] @ {path.as_uri()}#sha256={hashes[path]}"

    installed = pip.packages()
    if not_as_built(installed) or not reused:
        what = ", ".join(path.name for path in hashes)
        # A rebuilt wheel keeps its version, and that alone satisfies some pips.
        if outdated := [name for name in not_as_built(installed) if name in installed]:
            pip.install(what, "--no-deps", "--force-reinstall", *map(requirement, outdated))
        pip.install(what, *map(requirement, wheels))
        installed = pip.packages()
    if others := not_as_built(installed):
        raise CheckFailed(f"another {others[0]} than the one built comes first on Python's path")

    offered = {str(canonicalize_name(extra)) for name in wheels for extra in installed[name].extras}
    for extra in extras:  # pip only warns
        if canonicalize_name(extra) not in offered:
            raise CheckFailed(f"no wheel has the extra '{extra}'.{did_you_mean(extra, offered)}")
    for path, sha256 in hashes.items():
        console.say(f"{path.name} is installed (sha256 {sha256[:12]})")
