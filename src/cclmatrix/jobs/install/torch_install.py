"""Take torch and its companions from one index alone, and then let nothing replace them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.install.interpreter import Package
from cclmatrix.jobs.install.pip import Pip, Unavailable
from cclmatrix.jobs.state.secrets import without_logins
from cclmatrix.matrix.plan import DEFAULT_INDEX, Torch
from cclmatrix.report import console

_MOST_STEPS_BACK = 60  # a nightly index holds about that many days


def choose_index(indexes: Sequence[str], pip: Pip) -> str:
    """The first that answers. The last is not asked: it gets the whole retry schedule instead."""
    for index in indexes[:-1]:
        reason = None if index == DEFAULT_INDEX else _why_no_answer(index, pip)
        if reason is None:
            return index
        console.say(f"passing over {without_logins(index)}: {reason}")
    return indexes[-1]


def install_torch(torch: Torch, index: str, pip: Pip) -> dict[str, str]:
    """Without their dependencies, which that index may lack. Returns the versions by name."""

    def install(*requirements: str) -> dict[str, Package]:
        source = "pip's default index" if index == DEFAULT_INDEX else without_logins(index)
        pip.install(
            f"{', '.join(requirements)} from {source}",
            *("--no-deps", "--force-reinstall"),
            *(["--pre"] if torch.request in ("test", "nightly") or _is_nightly(torch) else []),
            *requirements,
            only_from=None if index == DEFAULT_INDEX else index,
        )
        return pip.packages()

    companions = {_project(text): Requirement(text) for text in torch.companions}
    installed = install(
        f"torch=={torch.exact_version}" if torch.exact_version else "torch", *torch.companions
    )
    companions = {name: wish for name, wish in companions.items() if name in installed}

    def clashes(name: str) -> bool:
        return not installed[name].torch_wanted.contains(installed["torch"].version, True)

    if not torch.exact_version:
        # A companion's nightly is often built a day behind torch's.
        for name in filter(clashes, companions):
            with suppress(Unavailable):
                installed = install(f"torch{installed[name].torch_wanted}")
    for name, wish in companions.items():
        for _ in range(_MOST_STEPS_BACK):
            if not clashes(name):
                break
            wish.specifier &= f"!={installed[name].version}"
            try:
                installed = install(str(wish))
            except Unavailable:
                break
        if clashes(name):
            raise CheckFailed(f"the index has no {name} for torch {installed['torch'].version}")
    return {name: installed[name].version for name in ("torch", *companions)}


def constrain(versions: Mapping[str, str], path: Path, pip: Pip, *, builds_too: bool) -> None:
    """Hold every later install to `versions`: ours, the scripts', and those of isolated builds."""
    if not versions:
        return
    path.write_text("".join(f"{name}=={version}\n" for name, version in versions.items()))
    address = path.as_uri()  # these lists are split at spaces
    for setting in ("constraint", "build-constraint") if builds_too else ("constraint",):
        pip.add_for_all_steps(setting, address)
        for_uv = f"UV_{setting.upper().replace('-', '_')}"
        pip.shell.env[for_uv] = f"{pip.shell.env.get(for_uv, '')} {address}".strip()


def still_available(versions: Mapping[str, str], pip: Pip) -> dict[str, str]:
    """Asks for wheels alone, so that no stranger's setup.py runs for a name in a lock."""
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


def _project(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def _is_nightly(torch: Torch) -> bool:
    return ".dev" in torch.request


def _why_no_answer(index: str, pip: Pip) -> str | None:
    # Imported here: a run that reuses its environment has no use for requests.
    from urllib.request import url2pathname

    from cclmatrix.remote.index import why_no_answer

    if index.startswith("file://"):
        page = Path(url2pathname(index.removeprefix("file://")), "torch")
        return None if page.is_dir() else "it has no folder for torch"
    hurried = replace(
        pip.retry, delay=min(pip.retry.delay, 0.5), max_delay=min(pip.retry.max_delay, 2)
    )
    with _by_pips_route(pip):
        return why_no_answer(index, hurried)


@contextmanager
def _by_pips_route(pip: Pip) -> Iterator[None]:
    """Lend our own HTTP client the proxy and certificates that pip will use."""
    route = {
        name: value for name, value in pip.shell.env.items() if name.lower().endswith("_proxy")
    }
    if proxy := pip.settings.get("proxy"):
        route |= {"http_proxy": proxy, "https_proxy": proxy}
    if bundle := pip.settings.get("cert") or pip.shell.env.get("REQUESTS_CA_BUNDLE"):
        route["REQUESTS_CA_BUNDLE"] = bundle
    before = dict(os.environ)
    os.environ.update(route)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
