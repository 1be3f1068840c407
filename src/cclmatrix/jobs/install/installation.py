"""Fill a job's environment, in order: Python, torch, the wheels of its needs, the check."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path

from cclmatrix.errors import CannotRunHere, CheckFailed
from cclmatrix.jobs.install import pythons, torch_check, torch_install
from cclmatrix.jobs.install.environment import (
    ACTIVATION_SIGNS,
    Environment,
    Seal,
    activated_python,
    digest_of_inputs,
)
from cclmatrix.jobs.install.interpreter import Interpreter, describe
from cclmatrix.jobs.install.pip import WITH_BYTECODE, Pip, Unavailable
from cclmatrix.jobs.install.wheels import install_wheels
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.jobs.state.artifacts import ReceivedArtifacts
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.lock import InstalledTorch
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
        self._environment = Environment(context.paths.environment, shell)
        self._environment.folder.mkdir(exist_ok=True)
        self._reused = False
        self._seal = Seal(inputs="")
        self.python: Interpreter | None = None
        self.torch: InstalledTorch | None = None
        for sign in ACTIVATION_SIGNS:
            shell.env.pop(sign, None)
        self._first_on_path = shell.which("python3")

    def provide_python(self) -> None:
        shell, environment = self._shell, self._environment
        overlay = self._job.torch.request == "preinstalled"
        activated = None if overlay else activated_python(shell)
        base = activated or self._base_python()
        if not base.satisfies(self._job.python):
            raise CheckFailed(
                f"`prepare` activated Python {base.version}, and the target asks for "
                f"{self._job.python}, which scripts find in CCL_PYTHON_VERSION."
            )
        self._seal = Seal(inputs=self._digest_of_inputs(base, overlay or bool(activated)))
        seal = environment.break_seal()
        python = seal and seal.inputs == self._seal.inputs and (activated or environment.existing())
        if seal and python and not self._must_refresh() and self._is_as_sealed(python, seal):
            self._reused, self._seal = True, seal
        else:
            python = activated or environment.create(base, overlay=overlay)
        if not activated:
            environment.enter()
        how = "activated by `prepare`" if activated else "reused" if self._reused else "new"
        console.say(f"Python {python.version} from {base.executable}; the environment is {how}")
        self._adopt(python)

    def provide_torch(self) -> None:
        torch, pip = self._job.torch, self._pip
        if self._reused:
            moving = torch.from_index and not torch.exact_version
            hint = "; --refresh looks for a newer one" if moving else ""
            console.say(f"keeping torch {self._seal.versions['torch']} of {self._seal.made}{hint}")
        else:
            self._seal = self._seal.model_copy(update=self._obtain_torch())
        self.torch = InstalledTorch(version=self._seal.versions["torch"], index=self._seal.index)
        torch_check.check_label(self._job, self.torch.version, self._seal.index)
        self._compare_with_needs(self.torch.version)
        for index in torch.indexes:
            if index != DEFAULT_INDEX and without_logins(index) == self._seal.index:
                pip.add_for_all_steps("extra-index-url", index)
        self.constrain()
        if torch.from_index and not self._reused:
            pip.install("torch's dependencies", f"torch=={self.torch.version}", *torch.companions)

    def constrain(self) -> None:
        pip, versions, folder = self._pip, self._seal.versions, self._environment.folder
        if not self._reused:
            others = {k: v for k, v in self._pins.packages.items() if k not in versions}
            pinned = torch_install.still_available(others, pip)
            self._seal = self._seal.model_copy(update={"pinned": pinned})
        torch_install.constrain(versions, folder / "torch.txt", pip, builds_too=True)
        # A lock knows nothing of what isolated builds installed for themselves.
        torch_install.constrain(self._seal.pinned, folder / "pins.txt", pip, builds_too=False)

    def follow_activation(self) -> None:
        """`setup` may have entered another environment, and later steps see that one."""
        assert self.python
        activated = activated_python(self._shell)
        if activated and activated.prefix != self.python.prefix:
            console.say(f"`setup` activated {activated.prefix}, which is now the job's Python")
            self._adopt(activated)
        self._environment.offer_toolkit()

    def install_wheels(self) -> None:
        install_wheels(self._received.wheels, self._job.extras, self._pip, reused=self._reused)

    def check_torch(self, gpus: int) -> None:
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
        ours = self._job.torch.from_index
        try:
            build = self.python.torch_build(self._shell.env | (WITH_BYTECODE if ours else {}))
        except CheckFailed as error:
            raise CheckFailed(f"torch {installed.version} does not import in {error}") from None
        toolkit = torch_check.toolkit_of(build)
        self.torch = self.torch.model_copy(update={"toolkit": toolkit, "library": build.library})
        torch_check.check_label(self._job, build.version, self._seal.index)
        torch_check.check_build(self._job, build)
        console.say(f"torch {build.version}, built for {toolkit or 'the CPU'}")
        self.seal()
        if build.devices < gpus:
            raise CannotRunHere(
                f"needs {gpus} GPU{'s' * (gpus > 1)}; torch {build.version} sees {build.devices}. "
                f"Is the driver recent enough for {toolkit}?"
            )

    def seal(self) -> None:
        self._environment.seal(self._seal)

    def _obtain_torch(self) -> dict[str, object]:
        """What the seal should say of it."""
        torch, pip = self._job.torch, self._pip
        if torch.from_index:
            index = torch_install.choose_index(torch.indexes, pip)
            versions = torch_install.install_torch(torch, index, pip)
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

    def _adopt(self, python: Interpreter) -> None:
        self.python = python
        self._pip = Pip(python, self._shell, self._context.retry)
        self._shell.env["CCL_PYTHON"] = python.executable
        self._environment.offer_toolkit()

    def _torch_to_install(self) -> Torch:
        torch = self._context.job.torch
        if not torch.from_index:
            return torch
        handed = self._received.torch
        request = self._pins.torch or (handed.version if handed else torch.request)
        preferred = self._pins.index or (handed.index if handed else None)
        indexes = sorted(torch.indexes, key=lambda index: without_logins(index) != preferred)
        return replace(torch, request=request, indexes=tuple(indexes))

    def _base_python(self) -> Interpreter:
        job, shell, state = self._job, self._shell, self._context.paths.state
        if job.torch.request == "preinstalled":
            return pythons.python_with_torch(job.python, shell.env)
        on_path = shell.which("python3")  # another than before, if `prepare` installed one
        chosen = on_path if on_path and on_path != self._first_on_path else sys.executable
        model = self._pins.python or self._received.python
        required = job.python
        if model and (self._pins.python or self._received.binds_python):
            required = required or minor_release(model)
        found = pythons.nearest_python(
            describe(chosen, shell.env), model, required, shell.env, state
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

    def _is_as_sealed(self, python: Interpreter, seal: Seal) -> bool:
        installed = python.packages(self._shell.env) if seal.versions else {}
        return all(
            name in installed and installed[name].version == version
            for name, version in seal.versions.items()
        )
