"""Ask another Python about itself, its packages and its torch, by running probe.py in it."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL
from typing import Any, Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cclmatrix.backends import VENDORS
from cclmatrix.errors import CheckFailed
from cclmatrix.process import capture

_PROBE = Path(__file__).with_name("probe.py")
_PRECOMPILE = Path(__file__).with_name("precompile.py")
_IMPORT_SECONDS = 600  # a first import of torch from a network disk is slow

BuildSource = Literal["files", "libraries", "import"]  # from the quickest to the surest


@dataclass(frozen=True, kw_only=True)
class Package:
    name: str
    version: str
    requires: list[str]
    extras: list[str]
    origin: str | None  # direct_url.json, which only a package from no index has
    installer: str

    @property
    def from_index(self) -> bool:
        return self.origin is None and self.installer in ("pip", "uv", "virtualenv")

    @property
    def required_torch(self) -> SpecifierSet:
        wanted = SpecifierSet()
        for text in self.requires:
            try:
                requirement = Requirement(text)
            except InvalidRequirement:
                continue
            applies = not requirement.marker or requirement.marker.evaluate({"extra": ""})
            if requirement.name == "torch" and applies:
                wanted &= requirement.specifier
        return wanted


@dataclass(frozen=True, kw_only=True)
class TorchBuild:
    version: str
    toolkits: Mapping[str, str]  # by their names in torch.version
    library: str | None
    devices: int | None  # None, like `library`, if only torch's files were read


@dataclass(frozen=True, kw_only=True)
class Interpreter:
    executable: str
    version: str  # "3.12.4", or "3.14.0t" without the GIL
    prefix: str
    scripts: str
    site_packages: str
    site_folders: list[str]
    has_pip: bool
    has_torch: bool

    def satisfies(self, request: str | None) -> bool:
        if request is None:
            return True
        wanted = request.removesuffix("t").split(".")
        same_kind = request.endswith("t") == self.version.endswith("t")
        return same_kind and self.version.removesuffix("t").split(".")[: len(wanted)] == wanted

    @property
    def has_imported_torch(self) -> bool:
        """Here or, if its files are from the shared cache, in an earlier job."""
        return any(Path(self.site_packages, "torch/__pycache__").glob("__init__.*"))

    def precompile_torch(self, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
        """It only saves time, so what it prints and how it ends do not matter."""
        command = [self.executable, "-S", str(_PRECOMPILE), f"{self.site_packages}/torch"]
        return subprocess.Popen(command, env=env, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)

    def packages(self, env: Mapping[str, str]) -> dict[str, Package]:
        """By canonical name. Where a package is installed twice, the copy that is imported."""
        found = (Package(**fields) for fields in _ask(self.executable, "packages", env))
        return {canonicalize_name(package.name): package for package in reversed(list(found))}

    def torch_build(self, env: Mapping[str, str], source: BuildSource) -> TorchBuild:
        vendors = (f"{vendor.version_attribute}:{vendor.device}" for vendor in VENDORS)
        question = " ".join([f"torch_build_from_{source}", *vendors])
        return TorchBuild(**_ask(self.executable, question, env, _IMPORT_SECONDS))


def describe(executable: str | Path, env: Mapping[str, str]) -> Interpreter:
    return Interpreter(**_ask(executable, "interpreter", env))


def _ask(
    executable: str | Path, question: str, env: Mapping[str, str], timeout: float = 120
) -> Any:
    answer = capture([executable, _PROBE, *question.split()], env=env, timeout=timeout)
    try:
        return json.loads(answer.stdout.strip().rpartition("\n")[2])
    except ValueError:
        cause = answer.stderr.strip().rpartition("\n")[2] or f"exit status {answer.returncode}"
        raise CheckFailed(f"{executable}: {cause}") from None
