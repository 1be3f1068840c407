"""The torch wheels that PyTorch has published, as far as can be known offline.

The source is the build matrix of each release, in pytorch/test-infra's
tools/scripts/generate_binary_build_matrix.py. An index may hold more, so this only warns.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timezone

from packaging.version import Version

from cclmatrix.backends import Vendor
from cclmatrix.errors import Problem
from cclmatrix.matrix.plan import TORCH_CHANNELS, Job, Plan, Toolkit, Torch, minor_release

PYTORCH_INDEX = "https://download.pytorch.org/whl/"

# Releases, Pythons, CUDA, ROCm. An empty cell is not known, and rules out nothing.
_TABLE = (
    ("2.6.0", "3.9 3.10 3.11 3.12 3.13 3.13t", "11.8 12.4 12.6", "6.1 6.2.4"),
    ("2.7.0 2.7.1", "3.9 3.10 3.11 3.12 3.13 3.13t", "11.8 12.6 12.8", "6.2.4 6.3"),
    ("2.8.0", "3.9 3.10 3.11 3.12 3.13 3.13t", "12.6 12.8 12.9", "6.3 6.4"),
    ("2.9.0 2.9.1", "3.10 3.11 3.12 3.13 3.13t 3.14 3.14t", "12.6 12.8 13.0", "6.3 6.4"),
    ("2.10.0", "3.10 3.11 3.12 3.13 3.13t 3.14 3.14t", "12.6 12.8 13.0", "7.0 7.1"),
    ("2.11.0", "3.10 3.11 3.12 3.13 3.13t 3.14 3.14t", "12.6 12.8 13.0", "7.1 7.2"),
    ("2.12.0 2.12.1 2.13.0", "3.10 3.11 3.12 3.13 3.14 3.14t", "12.6 13.0 13.2", "7.1 7.2"),
    ("2.14.0 2.14.1", "3.10 3.11 3.12 3.13 3.14 3.14t", "12.6 13.0 13.2", "7.2 7.14"),
    ("2.15.0 2.16.0", "3.11 3.12 3.13 3.14 3.14t 3.15 3.15t", "", ""),
)
# What the nightlies were last known to be built for. Anything older has been dropped.
_NIGHTLY_TOOLKITS = {"cuda": ["13.0", "13.2", "13.4"], "rocm": ["7.14", "10.0"]}
# PyTorch's 2.17.0.dev20261224+cpu, and AMD's 2.15.0a0+rocm7.14.0a20261024.
_BUILD_DATE = re.compile(r"(?:\.dev|\+.*[0-9]a)(20[0-9]{6})")


@dataclass(frozen=True, kw_only=True)
class _TorchRelease:
    pythons: list[str]
    toolkits: Mapping[str, list[str]]


_RELEASES = {
    version: _TorchRelease(
        pythons=pythons.split(), toolkits={"cuda": cuda.split(), "rocm": rocm.split()}
    )
    for versions, pythons, cuda, rocm in _TABLE
    for version in versions.split()
}
NEWEST_RELEASE = max(_RELEASES, key=Version)


def is_nightly(version: Version) -> bool:
    return version.is_devrelease or (version.is_prerelease and bool(build_date(version)))


def build_date(version: Version) -> date | None:
    found = _BUILD_DATE.search(str(version))
    with suppress(ValueError):
        return found and datetime.strptime(found[1], "%Y%m%d").date()
    return None


def why_outdated(torch: Torch, version: Version) -> tuple[str, bool] | None:
    """Why `version`, the newest on a channel's index, is too old, and whether that is an error."""
    if torch.request == "stable" and version.release[:2] < Version(NEWEST_RELEASE).release[:2]:
        return f"`stable` is torch {version} here, and torch {NEWEST_RELEASE} is out", False
    if torch.request == "nightly" and (built := build_date(version)):
        days, limit = (datetime.now(timezone.utc).date() - built).days, torch.nightly_age
        if days > min(limit.warn, limit.fail):
            return f"the nightly torch {version} is {days} days old", days > limit.fail
    return None


def ruled_out(plan: Plan) -> list[Problem]:
    """One warning for each target whose torch the table says was never built, or is frozen."""
    return sorted(
        {
            Problem(job.place, f"{cause} `generate --check --online` asks the index itself.")
            for job in plan.jobs.values()
            if not job.disabled
            for cause in _causes(job)
        }
    )


def known_toolkit_versions(vendor: Vendor) -> set[str]:
    tables = [_NIGHTLY_TOOLKITS, *(release.toolkits for release in _RELEASES.values())]
    return {version for table in tables for version in table.get(vendor.toolkit, ())}


def _causes(job: Job) -> Iterator[str]:
    version = (job.torch.exact_version or "").partition("+")[0]
    release = _RELEASES.get(version) or _RELEASES.get(f"{version}.0")
    if not job.torch.indexes or not job.torch.indexes[0].startswith(PYTORCH_INDEX):
        return
    if job.toolkit and not (release and release.toolkits.get(job.toolkit.vendor.toolkit)):
        yield from _dropped(job.toolkit, job.torch.request, is_recent=bool(release))
    if not release:
        return
    if job.python and (python := minor_release(job.python)) not in release.pythons:
        others = (name for name, other in _RELEASES.items() if python in other.pythons)
        yield _explain(version, f"Python {python}", release.pythons, others)
    if job.toolkit:
        vendor, wanted = job.toolkit.vendor, job.toolkit.version
        built = release.toolkits.get(vendor.toolkit)
        if built and wanted not in built:
            others = (
                name
                for name, other in _RELEASES.items()
                if wanted in other.toolkits[vendor.toolkit]
            )
            yield _explain(version, f"{vendor.toolkit_title} {wanted}", built, others)


def _dropped(toolkit: Toolkit, request: str, *, is_recent: bool) -> Iterator[str]:
    alive = _NIGHTLY_TOOLKITS.get(toolkit.vendor.toolkit)
    if not alive or Version(toolkit.version) >= Version(alive[0]):
        return
    title = toolkit.vendor.toolkit_title
    cause = f"PyTorch has stopped building for {title} {toolkit.version}"
    advice = f"It builds for {title} {', '.join(alive)}."
    if request in TORCH_CHANNELS:
        yield f"{cause}, so `{request}` stays at an old torch for ever. {advice}"
    elif is_recent:
        yield f"{cause}, so torch {request} has no wheel for it. {advice}"


def _explain(version: str, wanted: str, built: list[str], other_releases: Iterable[str]) -> str:
    cause = f"torch {version} has no published wheel for {wanted}, only for {', '.join(built)}."
    if others := list(other_releases):
        span = others[0] if len(others) == 1 else f"{others[0]} to {others[-1]}"
        return f"{cause} {wanted} has torch {span}."
    return cause
