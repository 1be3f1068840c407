"""Is the torch that a job has the torch that its target names?"""

from __future__ import annotations

import re

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cclmatrix.backends import VENDORS
from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.install.interpreter import TorchBuild
from cclmatrix.matrix.plan import DEFAULT_INDEX, Job

_WHEEL_TAG = re.compile(r"cpu|xpu|cu\d+|rocm\d+(\.\d+)*")


def check_label(job: Job, version: str, index: str | None) -> None:
    """What the version alone shows, before gigabytes of dependencies are fetched."""
    found = Version(version)
    wanted = job.torch.exact_version
    if wanted and not SpecifierSet(f"=={wanted}").contains(found, prereleases=True):
        raise CheckFailed(f"wrong torch: the job needs {wanted}, and has {version}")
    if job.torch.request == "nightly" and not found.is_devrelease:
        raise CheckFailed(f"wrong torch: the job needs a nightly, and has the release {version}")
    tag = _wheel_tag(version)
    if tag is None or f"{tag}.".startswith(f"{job.wheel_tag}."):
        return
    # Any build runs Gloo on the CPU, so a CPU target takes what the user's own pip or Python has.
    if job.toolkit or not (job.backend.vendor or index in (DEFAULT_INDEX, None)):
        raise CheckFailed(f"wrong torch build: the job needs {job.wheel_tag}, and has {version}")


def check_build(job: Job, build: TorchBuild) -> None:
    """PyPI's wheels and vendors' images bear no label, so ask torch what it was built for."""
    vendor = job.vendor
    if vendor is None:
        return
    wanted = job.toolkit.version if job.toolkit else ""
    found = build.toolkits.get(vendor.version_attribute)
    # A label is the better witness: HIP's version is not always ROCm's.
    if found and (not wanted or _wheel_tag(build.version) or _series(found) == _series(wanted)):
        return
    raise CheckFailed(
        f"wrong torch build: the job needs {f'{vendor.toolkit_title} {wanted}'.strip()}, "
        f"and torch {build.version} is built for {toolkit_of(build) or 'the CPU alone'}"
    )


def toolkit_of(build: TorchBuild) -> str | None:
    for vendor in VENDORS:
        if version := build.toolkits.get(vendor.version_attribute):
            return f"{vendor.toolkit_title} {version}"
    return None


def _wheel_tag(version: str) -> str | None:
    tag = _WHEEL_TAG.match(Version(version).local or "")
    return tag[0] if tag else None


def _series(version: str) -> list[str]:
    return version.split(".")[:2]
