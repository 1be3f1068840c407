"""Ask each target's index whether it holds the torch wheel that the target needs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cclmatrix.errors import CclmatrixError, Problem
from cclmatrix.matrix.plan import Job, Plan, minor_release
from cclmatrix.remote.index import NotListed, Wheel, index_title, list_wheels, of_build
from cclmatrix.remote.wheels import is_nightly, known_toolkit_versions, why_outdated
from cclmatrix.report import console

# An index's torch wheels, or the reason that it gave none.
_Listing = Callable[[str], list[Wheel] | CclmatrixError]


def missing_online(plan: Plan) -> list[Problem]:
    """One problem for each target whose job would fail. Lesser ones are only warned of."""

    @cache
    def listing(index: str) -> list[Wheel] | CclmatrixError:
        try:
            return list_wheels(index, plan.retry)
        except CclmatrixError as error:
            return error

    found = {
        (Problem(job.place, cause), is_error)
        for job in plan.jobs.values()
        if job.torch.from_index and not job.disabled
        for cause, is_error in filter(None, [_cause(job, listing)])
    }
    for warning in sorted(problem for problem, is_error in found if not is_error):
        console.warn(str(warning))
    return sorted(problem for problem, is_error in found if is_error)


def _cause(job: Job, listing: _Listing) -> tuple[str, bool] | None:
    """What is wrong, and whether it is an error."""
    python = job.python and minor_release(job.python)
    answering = (index for index in job.torch.indexes if isinstance(listing(index), list))
    index = next(answering, job.torch.indexes[0])
    wheels = listing(index)
    if isinstance(wheels, NotListed):
        wheels = []
    elif isinstance(wheels, CclmatrixError):
        return f"could not ask for torch: {wheels}", True
    wheels = of_build(wheels, job.wheel_tag)
    if newest := _newest(wheels, job, python):
        if not (outdated := why_outdated(job.torch, newest)):
            return None
        alive = ", ".join(_alive_toolkits(index, job, python, listing))
        advice = f" These are still built: {alive}." if alive else ""
        return f"{index_title(index)}: {outdated[0]}.{advice}", outdated[1]

    toolkit = job.toolkit.version if job.toolkit else None
    nearest = [
        *(_title(job, torch, python, toolkit) for torch in _other_torches(wheels, job, python)),
        *(
            _title(job, job.torch.request, py, toolkit)
            for py in _other_pythons(wheels, job, python)
        ),
        *(
            _title(job, job.torch.request, python, other)
            for other in _other_toolkits(index, job, python, listing)
        ),
    ]
    cause = f"{index_title(index)} has no {_title(job, job.torch.request, python, toolkit)}."
    if not nearest:
        return f"{cause} Nothing that differs in one version only was found either.", True
    return "\n  ".join([f"{cause} The nearest that exist:", *nearest]), True


def _requested(wheels: Iterable[Wheel], job: Job) -> list[Wheel]:
    exact = job.torch.exact_version
    wanted = SpecifierSet(f"=={exact}" if exact else "", prereleases=job.torch.request != "stable")
    if job.torch.request == "nightly":
        wheels = (wheel for wheel in wheels if is_nightly(wheel.version))
    return [wheel for wheel in wheels if wanted.contains(wheel.version)]


def _newest(wheels: Iterable[Wheel], job: Job, python: str | None) -> Version | None:
    versions = (wheel.version for wheel in _requested(wheels, job) if wheel.serves(python))
    return max(versions, default=None)


def _other_torches(wheels: list[Wheel], job: Job, python: str | None) -> Iterator[str]:
    if exact := job.torch.exact_version:
        served = {wheel.version.public for wheel in wheels if wheel.serves(python)}
        yield from _neighbours(exact, served)


def _other_pythons(wheels: list[Wheel], job: Job, python: str | None) -> Iterator[str]:
    if python:
        served = {other for wheel in _requested(wheels, job) for other in wheel.linux_pythons}
        yield from _neighbours(python, served)


def _other_toolkits(index: str, job: Job, python: str | None, listing: _Listing) -> Iterator[str]:
    def has_wheel(version: str) -> bool:
        return bool(_newest(_wheels_for(version, index, job, listing), job, python))

    if job.toolkit and job.toolkit.version:
        known = known_toolkit_versions(job.toolkit.vendor)
        yield from _neighbours(job.toolkit.version, known, has_wheel)


def _alive_toolkits(index: str, job: Job, python: str | None, listing: _Listing) -> Iterator[str]:
    """The later toolkits for which the job's channel is up to date."""
    if not job.toolkit or not job.toolkit.version:
        return
    vendor = job.toolkit.vendor
    versions = known_toolkit_versions(vendor) | _toolkits_listed(index, job, listing)
    for version in sorted(versions, key=Version):
        if Version(version) > Version(job.toolkit.version):
            newest = _newest(_wheels_for(version, index, job, listing), job, python)
            if newest and not why_outdated(job.torch, newest):
                yield f"{vendor.toolkit_title} {version}"


def _toolkits_listed(index: str, job: Job, listing: _Listing) -> set[str]:
    """On an index that holds every build together, as AMD's does."""
    assert job.toolkit
    wheels = listing(index)
    pattern = re.compile(rf"{job.toolkit.vendor.wheel_prefix}([0-9]+\.[0-9]+)")
    labels = (wheel.version.local or "" for wheel in wheels) if isinstance(wheels, list) else ()
    return {found[1] for found in map(pattern.match, labels) if found}


def _wheels_for(toolkit_version: str, index: str, job: Job, listing: _Listing) -> list[Wheel]:
    """PyTorch keeps another toolkit's builds in a folder beside the target's own."""
    assert job.toolkit
    tag = job.toolkit.vendor.wheel_tag(toolkit_version)
    parent, _, folder = index.rstrip("/").rpartition("/")
    wheels = listing(f"{parent}/{tag}" if folder == job.wheel_tag else index)
    if not isinstance(wheels, list):
        return []
    return [wheel for wheel in of_build(wheels, tag) if wheel.version.local]


def _neighbours(
    wanted: str, others: Iterable[str], exists: Callable[[str], bool] = bool
) -> Iterator[str]:
    """The closest version below `wanted` and the closest above, of those that exist."""

    def order(version: str) -> tuple[Version, str]:
        return Version(version.removesuffix("t")), version

    ordered = sorted({wanted, *others}, key=order)
    at = ordered.index(wanted)
    for side in (reversed(ordered[:at]), ordered[at + 1 :]):
        if found := next(filter(exists, side), None):
            yield found


def _title(job: Job, torch: str, python: str | None, toolkit: str | None) -> str:
    build = f"{job.toolkit.vendor.toolkit_title} {toolkit}".strip() if job.toolkit else "CPU"
    return f"torch {torch} for {build}" + (f" and Python {python}" if python else "")
