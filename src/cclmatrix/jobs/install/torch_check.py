"""After `setup`: is torch still the right build, does it load, and does it see the job's GPUs?

An import takes seconds of a GPU runner's time. So the version and the toolkit are read from torch's
files. The smoke suite counts the GPUs if it runs next, and otherwise torch's C++ libraries do.
Whenever that leaves a doubt, an import decides.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from cclmatrix.errors import CannotRunHere, CheckFailed
from cclmatrix.jobs.install import torch_install
from cclmatrix.jobs.install.interpreter import BuildSource, Interpreter, TorchBuild
from cclmatrix.jobs.install.pip import WITH_BYTECODE
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.jobs.state.lock import InstalledTorch
from cclmatrix.matrix.plan import Job
from cclmatrix.report import console


class TorchCheck:
    def __init__(self, job: Job, python: Interpreter, shell: Shell, torch: InstalledTorch) -> None:
        self._job = job
        self._python = python
        self._shell = shell
        self.torch = torch  # gains its toolkit and its library
        self._devices: int | None = None  # until they are counted

    def check_build(self, gpus: int, *, suite_follows: bool) -> None:
        if self._must_compile():
            build = self._ask("import")
        elif suite_follows or not self._job.vendor:  # a CPU target has no GPUs and names no NCCL
            build = self._ask("files")
        else:
            build = self._count_gpus(gpus)
        torch_install.check_label(self._job, build.version, self.torch.index)
        torch_install.check_build(self._job, build)
        console.say(f"torch {build.version}, built for {self.torch.toolkit or 'the CPU'}")

    @property
    def waits_for_suite(self) -> bool:
        return bool(self._job.vendor) and self._devices is None

    def learn_from_suite(self, report: Mapping[str, Any]) -> None:
        """If the suite did not get as far as the GPUs, an import of our own shows why."""
        environment = report.get("environment") or {}
        if not environment.get("devices"):
            self._ask("import")
            return
        self._devices = len(environment["devices"])
        library = (environment.get("library") or "").partition(" ")[2]  # as in "NCCL 2.30.7"
        self.torch = self.torch.model_copy(update={"library": library or None})

    def check_gpus(self, gpus: int) -> None:
        if self._devices is not None and self._devices < gpus:
            raise CannotRunHere(
                f"needs {gpus} GPU{'s' * (gpus > 1)}; torch {self.torch.version} sees "
                f"{self._devices}. Is the driver recent enough for {self.torch.toolkit}?"
            )

    def _count_gpus(self, wanted: int) -> TorchBuild:
        with suppress(CheckFailed):
            build = self._ask("libraries")
            if (build.devices or 0) >= wanted:
                return build
        return self._ask("import")

    def _ask(self, source: BuildSource) -> TorchBuild:
        env = self._shell.env | (WITH_BYTECODE if self._job.torch.from_index else {})
        try:
            build = self._python.torch_build(env, source)
        except CheckFailed as error:
            raise CheckFailed(f"torch {self.torch.version} does not import in {error}") from None
        toolkit = torch_install.toolkit_of(build)
        self.torch = self.torch.model_copy(update={"toolkit": toolkit, "library": build.library})
        self._devices = build.devices
        return build

    def _must_compile(self) -> bool:
        """Where an image forbids bytecode, only our import spares every script the compiling."""
        forbidden = bool(self._shell.env.get("PYTHONDONTWRITEBYTECODE"))
        return self._job.torch.from_index and forbidden and not self._python.has_imported_torch
