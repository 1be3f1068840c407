"""The versions of torch that a job could install."""

from __future__ import annotations

import sys
import sysconfig
from dataclasses import dataclass

from packaging.version import Version

from cclmatrix.matrix.plan import Job, minor_release
from cclmatrix.remote.index import first_listing, of_build
from cclmatrix.retry import RetryPolicy


@dataclass(frozen=True, kw_only=True)
class TorchVersions:
    index: str
    versions: tuple[Version, ...]  # oldest first, with their local labels

    def nearest(self, wanted: Version) -> Version | None:
        """The first that is not older, since what broke in `wanted` is likelier to be in it."""
        later = (version for version in self.versions if public(version) >= public(wanted))
        return next(later, self.versions[-1] if self.versions else None)


def available_versions(job: Job, retry: RetryPolicy, python: str | None = None) -> TorchVersions:
    index, wheels = first_listing(job.torch.indexes, retry)
    series = minor_release(job.python or python or _python_at_hand())
    usable = (wheel.version for wheel in of_build(wheels, job.wheel_tag) if wheel.serves(series))
    return TorchVersions(
        index=index, versions=tuple({public(each): each for each in usable}.values())
    )


def public(version: Version) -> Version:
    return Version(version.public)


def _python_at_hand() -> str:
    free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED")
    return f"3.{sys.version_info.minor}{'t' if free_threaded else ''}"
