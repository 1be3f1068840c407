"""Fill a job's environment, in order: Python, torch, the wheels of its needs, the check."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from subprocess import Popen
from threading import Thread
from typing import Any

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.install import pythons, torch_install
from cclmatrix.jobs.install.cache import PackageCache, open_cache
from cclmatrix.jobs.install.environment import (
    ACTIVATION_MARKERS,
    InstallRecord,
    JobEnvironment,
    activated_python,
    digest_of_inputs,
)
from cclmatrix.jobs.install.interpreter import Interpreter, Package, describe
from cclmatrix.jobs.install.pip import Pip, Unavailable
from cclmatrix.jobs.install.tool import find_uv
from cclmatrix.jobs.install.torch_check import TorchCheck
from cclmatrix.jobs.install.uv import Uv
from cclmatrix.jobs.install.uv_program import downloads_folder
from cclmatrix.jobs.install.wheels import install_wheels
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.jobs.state.artifacts import ReceivedArtifacts
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.lock import Gpu, InstalledTorch
from cclmatrix.jobs.state.options import Pins
from cclmatrix.jobs.state.secrets import without_logins
from cclmatrix.matrix.plan import DEFAULT_INDEX, Torch, minor_release
from cclmatrix.report import console


class Installation:
    def __init__(self, context: RunContext, shell: Shell, received: ReceivedArtifacts) -> None:
        self._context = context
        self._shell = shell
        self._received = received
        self._pins = context.options.pins or Pins()
        self._job = replace(context.job, torch=self._torch_to_install())
        self._environment = JobEnvironment(context.paths.environment, shell)
        self._environment.folder.mkdir(exist_ok=True)
        self._is_unmanaged = self._job.torch.request == "unmanaged"
        self._reused = False
        self._is_own = False  # whether we made the environment, and it is no overlay
        self._cache: PackageCache | None = None
        self._open_check: TorchCheck | None = None
        self._precompiling: Popen[bytes] | None = None
        # What it cannot delete goes with the scratch folder.
        self._cleanup = Thread(target=shutil.rmtree, args=(downloads_folder(shell), True))
        self._record = InstallRecord(inputs="")
        self.python: Interpreter | None = None
        self.torch: InstalledTorch | None = None
        for marker in () if self._is_unmanaged else ACTIVATION_MARKERS:
            shell.env.pop(marker, None)
        self._first_on_path = shell.which("python3")

    def provide_python(self) -> None:
        shell, environment = self._shell, self._environment
        if self._is_unmanaged and self._use_python_on_path():
            return
        overlay = self._job.torch.request == "preinstalled"
        activated = None if overlay or self._is_unmanaged else activated_python(shell)
        base = activated or self._base_python()
        if not base.satisfies(self._job.python):
            raise CheckFailed(
                f"`prepare` activated Python {base.version}, and the target asks for "
                f"{self._job.python}, which scripts find in CCL_PYTHON_VERSION."
            )
        self._record = InstallRecord(
            inputs=self._digest_of_inputs(base, overlay or bool(activated))
        )
        record = environment.take_record()
        python = None
        if record and record.inputs == self._record.inputs and not self._must_refresh():
            python = activated or environment.existing()
        self._is_own = not (activated or overlay)
        if self._is_own and find_uv(shell.env):
            self._cache = open_cache(shell.env, self._context.paths.state)
        if record and python and self._matches_record(python, record):
            self._reused, self._record = True, record
        else:
            python = activated or self._create(base, overlay)
        if not activated:
            environment.enter()
        how = "activated by `prepare`" if activated else "reused" if self._reused else "new"
        console.say(f"Python {python.version} from {base.executable}; the environment is {how}")
        self._use_python(python)

    def provide_torch(self, gpus: Sequence[Gpu]) -> None:
        """`gpus` are the job's own, where they are on this machine."""
        torch, pip = self._job.torch, self._pip
        if self._reused:
            moving = torch.from_index and not torch.exact_version
            hint = "; --refresh looks for a newer one" if moving else ""
            console.say(
                f"keeping torch {self._record.versions['torch']} of {self._record.made}{hint}"
            )
        else:
            self._record = self._record.model_copy(update=self._obtain_torch())
            if self._is_own and not pip.python.has_imported_torch:
                self._precompiling = pip.python.precompile_torch(self._shell.env)
        self.torch = InstalledTorch(
            version=self._record.versions["torch"], index=self._record.index
        )
        torch_install.check_label(self._job, self.torch.version, self._record.index)
        torch_install.check_age(
            torch, self.torch.version, self.torch.index, is_fresh=not self._reused
        )
        self._compare_with_needs(self.torch.version)
        for index in torch.indexes:
            if index != DEFAULT_INDEX and without_logins(index) == self._record.index:
                pip.add_for_all_steps("extra-index-url", index)
        self.constrain()
        if torch.from_index and not self._reused:
            vendor = self._job.vendor and self._job.vendor.name
            models = [gpu.model for gpu in gpus if gpu.vendor == vendor] if self._job.gpus else None
            wanted = torch_install.requirements_with_dependencies(torch, pip.packages(), models)
            # Which extras a GPU needs shows only once torch is installed.
            if not pip.brought_dependencies or any("[" in text for text in wanted):
                pip.install("torch's dependencies", *wanted)

    def constrain(self) -> None:
        if self._is_unmanaged:
            return
        pip, versions, folder = self._pip, self._record.versions, self._environment.folder
        if not self._reused:
            others = {k: v for k, v in self._pins.packages.items() if k not in versions}
            pinned = torch_install.still_available(others, pip)
            self._record = self._record.model_copy(update={"pinned": pinned})
        torch_install.constrain(versions, folder / "torch.txt", pip, builds_too=True)
        # A lock knows nothing of what isolated builds installed for themselves.
        torch_install.constrain(self._record.pinned, folder / "pins.txt", pip, builds_too=False)

    def follow_activation(self) -> None:
        """`setup` may have entered another environment, and later steps see that one."""
        activated = activated_python(self._shell)
        if activated and activated.prefix != (self.python and self.python.prefix):
            console.say(f"`setup` activated {activated.prefix}, which is now the job's Python")
            self._is_own = False
            self._use_python(activated)
        self._expose_cclmatrix()

    def install_wheels(self) -> None:
        install_wheels(self._received.wheels, self._job.extras, self._pip, reused=self._reused)

    def check_torch(self, gpus: int, *, suite_follows: bool) -> None:
        """If `suite_follows`, `finish_check` must be given its report before any script runs."""
        assert self.python and self.torch
        packages = self._pip.packages()
        if self._job.smoke and "numpy" not in packages:
            self._install_numpy()
        installed = packages.get("torch")
        if installed is None or installed.version != self.torch.version:
            raise CheckFailed(
                f"torch {self.torch.version} was replaced: {self.python.executable} now has "
                f"{installed.version if installed else 'none'}. Install no torch in `setup`, and "
                "activate an environment in `prepare`."
            )
        check = TorchCheck(self._job, self.python, self._shell, self.torch)
        try:
            check.check_build(gpus, suite_follows=suite_follows)
        finally:
            self.torch = check.torch
        if check.waits_for_suite:
            self._open_check = check
        self.mark_complete()  # a lack of GPUs is no fault of the environment
        check.check_gpus(gpus)

    @property
    def check_is_open(self) -> bool:
        return self._open_check is not None

    def finish_check(self, gpus: int, suite_report: Mapping[str, Any]) -> None:
        assert self._open_check
        self._open_check.learn_from_suite(suite_report)
        check, self._open_check = self._open_check, None
        self.torch = check.torch
        self.mark_complete()
        check.check_gpus(gpus)

    def mark_complete(self) -> None:
        if self.check_is_open:  # torch may not even import
            return
        linked = tuple(self._cache.linked) if self._cache else ()
        self._environment.mark_complete(self._record.model_copy(update={"linked": linked}))

    def packages(self) -> dict[str, Package]:
        return self._pip.packages()

    def discard_downloads(self) -> None:
        """While the scripts run: deleting torch's 12,000 files takes seconds on some disks."""
        self._cleanup.start()

    def close(self) -> None:
        """After the job's last process has ended."""
        if self._precompiling:
            self._precompiling.kill()
            self._precompiling.wait()
        if self._cleanup.is_alive():
            self._cleanup.join()
        if self._cache:
            self._cache.close()

    def _create(self, base: Interpreter, overlay: bool) -> Interpreter:
        uv = None if overlay else find_uv(self._shell.env)
        python = self._environment.create(base, overlay=overlay, uv=uv)
        if uv:
            Uv(python, self._shell, self._context.retry, self._cache).seed()
        return replace(python, has_pip=True)

    def _obtain_torch(self) -> dict[str, object]:
        """Return the fields of the install record that describe it."""
        torch, pip = self._job.torch, self._pip
        if torch.from_index:
            index = torch_install.choose_index(torch.indexes, pip)
            approve = partial(torch_install.check_before_download, self._job, index)
            # Pinned dependencies must wait until we know which of the pins still exist.
            versions = torch_install.install_torch(
                torch, index, pip, self._job.wheel_tag, None if self._pins.packages else approve
            )
            return {"index": without_logins(index), "versions": versions}
        found = pip.packages().get("torch")
        if found is None:
            raise CheckFailed("the preinstalled torch has no metadata: install it with pip")
        console.say(f"torch {found.version} is preinstalled")
        return {"versions": {"torch": found.version}}

    def _compare_with_needs(self, version: str) -> None:
        built_on = self._received.torch
        if built_on and built_on.version != version:
            cause = f"its needs built on torch {built_on.version}, and it has {version}"
            if not self._context.options.pins:
                raise CheckFailed(cause)
            console.warn(cause)

    def _install_numpy(self) -> None:
        """torch does not depend on it, and yet its object collectives fail without it."""
        try:
            self._pip.install("numpy", "--no-deps", "numpy")
        except Unavailable as error:
            console.warn(str(error))

    def _use_python_on_path(self) -> bool:
        """For `torch: unmanaged`. On the user's own machine, pip must not write to their Python."""
        if not (console.on_github() or self._context.paths.in_container):
            return False
        found = self._shell.which("python") or self._shell.which("python3")
        python = None
        with suppress(CheckFailed):  # such as Python 2
            python = describe(found, self._shell.env) if found else None
        if self._job.python and not (python and python.satisfies(self._job.python)):
            return False
        console.say(f"the scripts bring their own torch; on PATH is {found or 'no Python'}")
        if python:
            self._use_python(python)
        self._expose_cclmatrix()
        return True

    def _expose_cclmatrix(self) -> None:
        # Unmanaged scripts may replace PYTHONPATH or run an old Python. pytest would then fail to
        # load the plugin, so it is only loaded in the jobs that need it.
        self._environment.expose_cclmatrix(plugin=not self._is_unmanaged or bool(self._job.shard))

    def _use_python(self, python: Interpreter) -> None:
        self.python = python
        if self._job.torch.request == "preinstalled":  # uv would not see the base's packages
            self._pip = Pip(python, self._shell, self._context.retry)
        else:
            cache = self._cache if self._is_own else None
            self._pip = Uv(python, self._shell, self._context.retry, cache)
        self._shell.env["CCL_PYTHON"] = python.executable
        self._expose_cclmatrix()

    def _torch_to_install(self) -> Torch:
        torch = self._context.job.torch
        if not torch.from_index:
            return torch
        built_on = self._received.torch
        request = self._pins.torch or (built_on.version if built_on else torch.request)
        preferred = self._pins.index or (built_on.index if built_on else None)
        indexes = sorted(torch.indexes, key=lambda index: without_logins(index) != preferred)
        return replace(torch, request=request, indexes=tuple(indexes))

    def _base_python(self) -> Interpreter:
        job, shell, state = self._job, self._shell, self._context.paths.state
        if job.torch.request == "preinstalled":
            return pythons.python_with_torch(job.python, shell.env)
        on_path = shell.which("python3")  # differs from before if `prepare` installed one
        chosen = on_path if on_path and on_path != self._first_on_path else sys.executable
        recorded = self._pins.python or self._received.python
        required = job.python
        if recorded and (self._pins.python or self._received.binds_python):
            required = required or minor_release(recorded)
        found = pythons.nearest_python(
            describe(chosen, shell.env), recorded, required, shell.env, state
        )
        if found:
            return found
        assert required
        return pythons.supply_python(required, shell, state, self._context.retry)

    def _digest_of_inputs(self, base: Interpreter, sees_base: bool) -> str:
        context = self._context
        others = {
            "python": (sees_base and base.prefix, Path(base.executable).resolve(), base.version),
            "folder": self._environment.folder,
            "image": context.image,
            "env": context.variables.public,
            "pinned": self._pins.packages,
            "wheels": sorted(path.name.partition("-")[0] for path in self._received.wheels),
        }
        return digest_of_inputs(self._job, context.root, others)

    def _must_refresh(self) -> bool:
        torch = self._job.torch
        # A runner that keeps its state must not test last week's nightly.
        moving_in_ci = console.on_github() and torch.from_index and not torch.exact_version
        return self._context.options.refresh or moving_in_ci

    def _matches_record(self, python: Interpreter, record: InstallRecord) -> bool:
        installed = python.packages(self._shell.env) if record.versions else {}
        is_unchanged = all(
            name in installed and installed[name].version == version
            for name, version in record.versions.items()
        )
        if is_unchanged and record.linked:
            return bool(self._cache and self._cache.claim(record.linked, Path(python.prefix)))
        return is_unchanged
