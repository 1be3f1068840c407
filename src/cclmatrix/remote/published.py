"""Ask each target's index whether it holds the torch wheel that the target needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cclmatrix.errors import CclmatrixError, Problem
from cclmatrix.matrix.plan import Job, Plan, minor_release
from cclmatrix.remote.index import NotListed, Wheel, index_title, list_wheels, of_build
from cclmatrix.remote.wheels import known_toolkit_versions

# An index's torch wheels, or the reason that it gave none.
_Listing = Callable[[str], list[Wheel] | CclmatrixError]


def missing_online(plan: Plan) -> list[Problem]:
    """One problem for each target whose index lacks its wheel or cannot be asked."""

    @cache
    def listing(index: str) -> list[Wheel] | CclmatrixError:
        try:
            return list_wheels(index, plan.retry)
        except CclmatrixError as error:
            return error

    return sorted(
        {
            Problem(job.place, cause)
            for job in plan.jobs.values()
            if job.torch.from_index and not job.disabled and (cause := _cause(job, listing))
        }
    )


def _cause(job: Job, listing: _Listing) -> str | None:
    python = job.python and minor_release(job.python)
    answering = (index for index in job.torch.indexes if isinstance(listing(index), list))
    index = next(answering, job.torch.indexes[0])
    wheels = listing(index)
    if isinstance(wheels, NotListed):
        wheels = []
    elif isinstance(wheels, CclmatrixError):
        return f"could not ask for torch: {wheels}"
    wheels = of_build(wheels, job.wheel_tag)
    if any(wheel.serves(python) for wheel in _requested(wheels, job)):
        return None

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
        return f"{cause} Nothing that differs in one version only was found either."
    return "\n  ".join([f"{cause} The nearest that exist:", *nearest])


def _requested(wheels: Iterable[Wheel], job: Job) -> list[Wheel]:
    exact = job.torch.exact_version
    wanted = SpecifierSet(f"=={exact}" if exact else "", prereleases=job.torch.request != "stable")
    return [wheel for wheel in wheels if wanted.contains(wheel.version)]


def _other_torches(wheels: list[Wheel], job: Job, python: str | None) -> Iterator[str]:
    if exact := job.torch.exact_version:
        served = {wheel.version.public for wheel in wheels if wheel.serves(python)}
        yield from _neighbours(exact, served)


def _other_pythons(wheels: list[Wheel], job: Job, python: str | None) -> Iterator[str]:
    if python:
        served = {other for wheel in _requested(wheels, job) for other in wheel.linux_pythons}
        yield from _neighbours(python, served)


def _other_toolkits(index: str, job: Job, python: str | None, listing: _Listing) -> Iterator[str]:
    """Looks in the folders beside the target's own, where PyTorch keeps the other builds."""
    parent, _, folder = index.rstrip("/").rpartition("/")
    if not job.toolkit or folder != job.wheel_tag:
        return
    vendor = job.toolkit.vendor

    def has_wheel(version: str) -> bool:
        tag = vendor.wheel_tag(version)
        wheels = listing(f"{parent}/{tag}")
        return isinstance(wheels, list) and any(
            wheel.serves(python) for wheel in _requested(of_build(wheels, tag), job)
        )

    yield from _neighbours(job.toolkit.version, known_toolkit_versions(vendor), has_wheel)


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
