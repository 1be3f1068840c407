"""Install torch and its companions from one index, pin them, and check that the build is right."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from cclmatrix.backends import MOST_SPECIFIC_FIRST, WHEEL_TAG
from cclmatrix.errors import CclmatrixError, CheckFailed
from cclmatrix.jobs.install.interpreter import Package, TorchBuild
from cclmatrix.jobs.install.pip import Approval, Pip, Unavailable, write_constraints
from cclmatrix.jobs.state.secrets import without_logins
from cclmatrix.matrix.plan import DEFAULT_INDEX, Job, Torch, minor_release
from cclmatrix.remote.wheels import PYTORCH_INDEX, is_nightly, why_outdated
from cclmatrix.report import console

_MOST_STEPS_BACK = 60  # a nightly index holds about that many days


def choose_index(indexes: Sequence[str], pip: Pip) -> str:
    """The first index that answers. The last one is not probed: the install retries it instead."""
    for index in indexes[:-1]:
        reason = None if index == DEFAULT_INDEX else _why_no_answer(index, pip)
        if reason is None:
            return index
        console.say(f"passing over {without_logins(index)}: {reason}")
    return indexes[-1]


def install_torch(
    torch: Torch, index: str, pip: Pip, wheel_tag: str = "cpu", approve: Approval | None = None
) -> dict[str, str]:
    """Return the versions by name. That index may lack their dependencies: see `Pip.install`."""
    picker = _BuildPicker(torch, index, pip, wheel_tag)

    def install(*requirements: str, approve: Approval | None = None) -> dict[str, Package]:
        requirements = tuple(map(picker.pin, requirements))
        source = "pip's default index" if index == DEFAULT_INDEX else without_logins(index)
        pip.install(
            f"{', '.join(requirements)} from {source}",
            *("--no-deps", "--force-reinstall"),
            *(["--pre"] if torch.request in ("test", "nightly") or ".dev" in torch.request else []),
            *requirements,
            only_from=None if index == DEFAULT_INDEX else index,
            approve=approve,
        )
        return pip.packages()

    companions = {str(canonicalize_name(r.name)): r for r in map(Requirement, torch.companions)}
    companions.pop("torch", None)  # it is there for its extras, which are dependencies
    installed = install(
        f"torch=={torch.exact_version}" if torch.exact_version else "torch",
        *map(str, companions.values()),
        approve=approve,
    )
    # A companion with an environment marker may not have been installed.
    companions = {name: companions[name] for name in companions if name in installed}

    def conflicts(name: str) -> bool:
        return not installed[name].required_torch.contains(installed["torch"].version, True)

    if not torch.exact_version:
        # A companion's nightly often needs yesterday's torch, so downgrade torch to that.
        for name in filter(conflicts, companions):
            with suppress(Unavailable):
                newest = installed["torch"].version
                installed = install(f"torch{installed[name].required_torch}")
                console.warn(
                    f"torch was downgraded from {newest} to {installed['torch'].version}, "
                    f"which {name} {installed[name].version} requires."
                )
    for name, requirement in companions.items():
        for _ in range(_MOST_STEPS_BACK):
            if not conflicts(name):
                break
            requirement.specifier &= f"!={installed[name].version}"
            try:
                installed = install(str(requirement))
            except Unavailable:
                break
        if conflicts(name):
            raise CheckFailed(f"the index has no {name} for torch {installed['torch'].version}")
    return {name: installed[name].version for name in ("torch", *companions)}


class _BuildPicker:
    """AMD's index holds every ROCm's builds together, and pip would take the highest label."""

    def __init__(self, torch: Torch, index: str, pip: Pip, wheel_tag: str) -> None:
        self._torch, self._index, self._pip, self._wheel_tag = torch, index, pip, wheel_tag
        self._torch_label: str | None = None

    def pin(self, text: str) -> str:
        """The newest version of the target's build, or `text` if the index has one build."""
        is_one_build = self._index == DEFAULT_INDEX or self._index.startswith(PYTORCH_INDEX)
        wanted = Requirement(text)
        if self._wheel_tag == "cpu" or is_one_build or wanted.url:
            return text
        from cclmatrix.remote.index import list_wheels, of_build  # imports requests, which is slow

        try:
            wheels = list_wheels(self._index, self._pip.retry, wanted.name, self._pip.shell.env)
        except CclmatrixError:
            return text  # pip retries, and says what is wrong
        if len({wheel.version.local for wheel in wheels}) < 2:
            return text
        python, request = minor_release(self._pip.python.version), self._torch.request
        versions = [w.version for w in of_build(wheels, self._wheel_tag) if w.serves(python)]
        versions = list(wanted.specifier.filter(versions, prereleases=request != "stable"))
        if wanted.name == "torch" and request == "nightly":
            versions = list(filter(is_nightly, versions))
        if not versions:
            message = f"{without_logins(self._index)} has no {text} for {self._wheel_tag}"
            raise Unavailable(f"{message} and Python {python}", wanted.name)
        # A companion must come from the same night's build as torch, where there is one.
        label = None if wanted.name == "torch" else self._torch_label
        newest = max(versions, key=lambda version: (version.local == (label or ""), version))
        if wanted.name == "torch":
            self._torch_label = newest.local
        wanted.specifier = SpecifierSet(f"=={newest}")
        return str(wanted)


def requirements_with_dependencies(
    torch: Torch, installed: Mapping[str, Package], gpu_models: Sequence[str] | None
) -> list[str]:
    """torch and its companions, with the extras that hold the kernels for these GPUs.

    AMD's wheels have one for each architecture, such as `device-gfx942`. With no `gpu_models` the
    GPUs are elsewhere, and may be any. With None, the job uses none.
    """
    requirements = [Requirement(f"torch=={installed['torch'].version}")]
    requirements += map(Requirement, torch.companions)
    chosen = {name for each in requirements for name in each.extras if name.startswith("device-")}
    if not chosen and gpu_models is not None:
        chosen = {f"device-{model.rpartition(' ')[2]}" for model in gpu_models} or {"device-all"}
    for each in requirements:
        if package := installed.get(canonicalize_name(each.name)):
            offered = set(package.extras)
            each.extras |= chosen if chosen <= offered else offered & {"device-all"}
    return list(map(str, requirements))


def check_before_download(job: Job, index: str, versions: Mapping[str, str]) -> None:
    """Raise now what `check_label` and `check_age` would raise gigabytes later."""
    check_label(job, versions["torch"], index)
    _, is_too_old = why_outdated(job.torch, Version(versions["torch"])) or ("", False)
    if is_too_old:
        check_age(job.torch, versions["torch"], without_logins(index), is_fresh=True)


def check_age(torch: Torch, version: str, index: str | None, *, is_fresh: bool) -> None:
    """An index that PyTorch has dropped goes on serving its last wheel."""
    if not (outdated := why_outdated(torch, Version(version))):
        return
    cause, is_error = outdated
    if not is_fresh:
        console.warn(f"{cause}. --refresh looks for a newer one.")
        return
    source = "pip's default index" if index == DEFAULT_INDEX else index
    cause += f". {source} has none newer for this Python, so it may have been dropped."
    cause += " `cclmatrix generate --check --online` names the toolkits that are still built."
    if is_error:
        raise CheckFailed(f"{cause} `nightly-age` in matrix/project.yaml sets the limit.")
    console.warn(cause)


def constrain(versions: Mapping[str, str], path: Path, pip: Pip, *, builds_too: bool) -> None:
    """Pin `versions` for every later install: ours, the scripts' and those of isolated builds."""
    if not versions:
        return
    address = write_constraints(versions, path)
    for setting in ("constraint", "build-constraint") if builds_too else ("constraint",):
        pip.add_for_all_steps(setting, address)
        for_uv = f"UV_{setting.upper().replace('-', '_')}"
        pip.shell.env[for_uv] = f"{pip.shell.env.get(for_uv, '')} {address}".strip()


def still_available(versions: Mapping[str, str], pip: Pip) -> dict[str, str]:
    """The pins that can be installed. Only wheels count, so that a lock can run no setup.py."""
    available = dict(versions)
    while available:
        try:
            wanted = (f"{name}=={version}" for name, version in available.items())
            flags = ("--dry-run", "--quiet", "--no-deps", "--only-binary=:all:")
            pip.install("the pinned packages", *flags, *wanted)
            break
        except Unavailable as error:
            if error.project not in available:
                raise
            gone = f"{error.project} {available.pop(error.project)}"
            console.warn(f"{gone} is no longer available as a wheel, so it is not pinned")
    return available


def check_label(job: Job, version: str, index: str | None) -> None:
    """Check what the version alone shows, before gigabytes of dependencies are fetched."""
    found = Version(version)
    wanted = job.torch.exact_version
    if wanted and not SpecifierSet(f"=={wanted}").contains(found, prereleases=True):
        raise CheckFailed(f"wrong torch: the job needs {wanted}, and has {version}")
    if job.torch.request == "nightly" and not is_nightly(found):
        raise CheckFailed(f"wrong torch: the job needs a nightly, and has the release {version}")
    tag = _wheel_tag(version)
    if tag is None or f"{tag}.".startswith(f"{job.wheel_tag}."):
        return
    # Any build runs Gloo on the CPU, so a CPU target takes what the user's own pip or Python has.
    if job.toolkit or not (job.backend.vendor or index in (DEFAULT_INDEX, None)):
        raise CheckFailed(f"wrong torch build: the job needs {job.wheel_tag}, and has {version}")


def check_build(job: Job, build: TorchBuild) -> None:
    """PyPI's wheels and vendors' images have no label, so ask torch what it was built for."""
    vendor = job.vendor
    if vendor is None:
        return
    wanted = job.toolkit.version if job.toolkit else ""
    found = build.toolkits.get(vendor.version_attribute)
    # Trust a label where there is one: HIP's version is not always ROCm's.
    if found and (not wanted or _wheel_tag(build.version) or _series(found) == _series(wanted)):
        return
    raise CheckFailed(
        f"wrong torch build: the job needs {f'{vendor.toolkit_title} {wanted}'.strip()}, "
        f"and torch {build.version} is built for {toolkit_of(build) or 'the CPU alone'}"
    )


def toolkit_of(build: TorchBuild) -> str | None:
    for vendor in MOST_SPECIFIC_FIRST:
        if version := build.toolkits.get(vendor.version_attribute):
            return f"{vendor.toolkit_title} {version}"
    return None


def _wheel_tag(version: str) -> str | None:
    tag = WHEEL_TAG.match(Version(version).local or "")
    return tag[0] if tag else None


def _series(version: str) -> list[str]:
    return version.split(".")[:2]


def _why_no_answer(index: str, pip: Pip) -> str | None:
    # Imported here: a run that reuses its environment has no use for requests.
    from urllib.request import url2pathname

    from cclmatrix.remote.index import why_no_answer

    if index.startswith("file://"):
        page = Path(url2pathname(index.removeprefix("file://")), "torch")
        return None if page.is_dir() else "it has no folder for torch"
    quick_retry = replace(
        pip.retry, delay=min(pip.retry.delay, 0.5), max_delay=min(pip.retry.max_delay, 2)
    )
    return why_no_answer(index, quick_retry, pip.config.network_env)
