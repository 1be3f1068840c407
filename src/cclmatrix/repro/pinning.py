"""Which parts of a lock are applied to a new run. The lock is untrusted input."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import replace

from packaging.utils import canonicalize_name

from cclmatrix.backends import VENDORS
from cclmatrix.jobs.state.lock import Lock
from cclmatrix.jobs.state.options import Pins
from cclmatrix.jobs.state.secrets import MASK
from cclmatrix.jobs.state.variables import library_settings
from cclmatrix.matrix.plan import GitHubValue, Job

# These describe CI's machine, or make a library load or overwrite a file.
_OF_THAT_MACHINE = re.compile(
    r"(^|_)(FILE|PATH|DIR|FOLDER|LIBS?|PLUGINS?|MODULES?|IFNAME|IFACE|HCA|DEVICES|MASK|COMM_ID"
    r"|HOSTID|ADDR|PORT|GID_INDEX|OVERRIDE_GFX_VERSION)(_|$)"
)
_PLAIN_SETTING = re.compile(r"[\w.,:^=+ -]*", re.ASCII)
_RUNTIME_PACKAGES = "|".join(name for vendor in VENDORS for name in vendor.runtime_packages)
_PART_OF_TORCH = re.compile(rf"{_RUNTIME_PACKAGES}|(pytorch-)?triton|sympy$")
_STEERS_A_TOOL = re.compile(r"(PIP|UV|GIT|LD|BASH)_|PYTHON(PATH|HOME|STARTUP)$|PATH$")


def pins_of(lock: Lock, job: Job, unpinned: Iterable[str] = ()) -> Pins:
    free = {"torch", *map(canonicalize_name, [*lock.unindexed, *unpinned])}
    env = {**_settings(lock, job), **_repository_variables(lock, job)}
    return Pins(
        torch=lock.torch.version if lock.torch else None,
        index=lock.torch.index if lock.torch else None,
        python=lock.python,
        packages={
            name: version
            for name, version in lock.packages.items()
            if canonicalize_name(name) not in free
        },
        image=_image(lock, job),
        env={name: value for name, value in env.items() if MASK not in value},
        failed_tests=tuple(test.id for run in lock.tests for test in run.failures),
    )


def with_other_torch(pins: Pins, version: str) -> Pins:
    """Each torch asks for its own exact versions of the vendors' libraries."""
    packages = {name: at for name, at in pins.packages.items() if not _PART_OF_TORCH.match(name)}
    return replace(pins, torch=version, packages=packages)


def _image(lock: Lock, job: Job) -> str | None:
    """The lock chooses the digest, but only the matrix chooses the image."""
    if not lock.image or not job.container:
        return None
    fixed_parts = re.split(r"\{tree:[^{}]+\}", job.container.image)
    pattern = "[0-9a-f]+".join(map(re.escape, fixed_parts))
    return lock.image.exact_name if re.fullmatch(pattern, lock.image.name) else None


def _repository_variables(lock: Lock, job: Job) -> dict[str, str]:
    return {
        name: lock.env[name]
        for name, declared in job.env.items()
        if isinstance(declared, GitHubValue) and not declared.is_secret
        if name in lock.env and name not in os.environ
        if not _STEERS_A_TOOL.match(name) and "\0" not in lock.env[name]
    }


def _settings(lock: Lock, job: Job) -> dict[str, str]:
    """Those that CI's runner supplied. The matrix and the user's shell take precedence."""
    return {
        name: value
        for name, value in library_settings(lock.settings).items()
        if name not in {*job.env, *lock.env, *os.environ}
        if name.isidentifier() and not _OF_THAT_MACHINE.search(name)
        if _PLAIN_SETTING.fullmatch(value)
    }
