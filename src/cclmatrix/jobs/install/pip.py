"""pip in a job's Python, under our retry policy and the user's proxies and certificates."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.install.downloads import network_fault
from cclmatrix.jobs.install.interpreter import Interpreter, Package
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.matrix.plan import minor_release
from cclmatrix.remote.settings import PipConfig
from cclmatrix.report import console
from cclmatrix.retry import RetryPolicy, Transient

# A variable overrides every configuration file, and pip reads a single space as an empty list.
_NO_OTHER_SOURCE = {
    "PIP_EXTRA_INDEX_URL": " ",
    "PIP_FIND_LINKS": " ",
    "PIP_CONSTRAINT": " ",
    "PIP_NO_INDEX": "0",
}
# Many images forbid bytecode, and then pip and torch are compiled again at each start.
WITH_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}
_INSTALL_ENV = WITH_BYTECODE | {
    "PIP_USER": "0",
    "PIP_REQUIRE_VIRTUALENV": "0",
    "PIP_ROOT_USER_ACTION": "ignore",
}
_UNAVAILABLE = re.compile(r"No matching distribution found for ([\w.-]+)")
# One line or, from newer releases of pip, an error's name with a paragraph under it.
_ERROR = re.compile(r"^ERROR: .*|^error: .*(?:\n\n.+(?:\n\S.*)?)?|^\S*Error: .*", re.MULTILINE)
_BOX_DRAWING = re.compile(r"[\u00d7\u2500-\u257f]+>?")
_UNFETCHED_PAGE = re.compile(r"Could not fetch URL (.*?)(?: - skipping)?$", re.MULTILINE)

# Given the versions that are about to be downloaded, by name, it raises if the job cannot use them.
Approval = Callable[[Mapping[str, str]], None]


class Unavailable(CheckFailed):
    """The indexes answer, and have no such version."""

    def __init__(self, message: str, project: str) -> None:
        super().__init__(message)
        self.project = canonicalize_name(project)


def write_constraints(versions: Mapping[str, str], path: Path) -> str:
    """Return the file's URL, because pip and uv split their lists of files at spaces."""
    path.write_text("".join(f"{name}=={version}\n" for name, version in versions.items()))
    return path.as_uri()


class Pip:
    def __init__(self, python: Interpreter, shell: Shell, retry: RetryPolicy) -> None:
        self.python = python
        self.shell = shell
        self.retry = retry
        self.config = PipConfig(shell.env, python.prefix)  # the user's, before we add to it
        self.brought_dependencies = False
        self._packages: dict[str, Package] = {}
        self._listed_after: int | None = None  # this many commands

    def packages(self) -> dict[str, Package]:
        """Python is asked again only if a command has run since."""
        if self._listed_after != self.shell.supervisor.commands_started:
            self._packages = self.python.packages(self.shell.env)
            self._listed_after = self.shell.supervisor.commands_started
        return self._packages

    def add_for_all_steps(self, setting: str, value: str) -> None:
        """Extend one of pip's lists, which a variable alone would replace."""
        variable = f"PIP_{setting.upper().replace('-', '_')}"
        configured = self.config.words(setting)
        self.shell.env[variable] = " ".join(dict.fromkeys([*configured, value]))

    def install(
        self,
        what: str,
        *arguments: str,
        only_from: str | None = None,
        approve: Approval | None = None,
    ) -> None:
        """With `approve`, a `--no-deps` install may bring the dependencies too, from any index.

        uv does, to download them all at the same time. `brought_dependencies` then says so.
        """
        self.brought_dependencies = False
        attempt = partial(self._attempt, what, arguments, only_from, approve)
        self.retry.run(f"installing {what}", attempt, console.warn)

    def _attempt(
        self, what: str, arguments: Sequence[str], only_from: str | None, approve: Approval | None
    ) -> None:
        # With no retries of its own, pip tells only its log that an index did not answer.
        log = self.shell.scratch / "pip.log"
        log.write_bytes(b"")
        command = [*self._command, "install", "--retries=0", f"--log={log}", "--no-input"]
        command += ["--disable-pip-version-check", "--no-warn-script-location"]
        command.append("--no-compile")  # most of torch is never imported
        env = _INSTALL_ENV
        if only_from:
            env = env | _NO_OTHER_SOURCE | {"PIP_INDEX_URL": only_from}
        finished = self.shell.run([*command, *arguments], env)
        if not finished.status:
            return
        error = _explain(what, finished.tail, log)
        theirs = ", ".join(self.config.words("constraint"))
        if theirs and "(constraint)" in finished.tail and not isinstance(error, Transient):
            raise CheckFailed(
                f"{error}. pip is constrained by {theirs} here, as in NVIDIA's images. "
                "To lift that, put `PIP_CONSTRAINT: ' '` in `env`."
            )
        raise error or CheckFailed(f"installing {what} failed: pip ended with {finished}")

    @property
    def _command(self) -> list[str]:
        if self.python.has_pip:
            return [self.python.executable, "-m", "pip"]
        # An environment that uv made has none. pip runs from its wheel.
        from virtualenv.seed.wheels.embed import get_embed_wheel

        wheel = get_embed_wheel("pip", minor_release(self.python.version).removesuffix("t"))
        assert wheel
        return [self.python.executable, f"{wheel.path}/pip"]


def _explain(what: str, output: str, log: Path) -> CheckFailed | None:
    unfetched = _UNFETCHED_PAGE.findall(log.read_text(errors="replace"))
    unavailable = _UNAVAILABLE.search(output)
    if unavailable:
        page = f"/{canonicalize_name(unavailable[1])}/"
        unfetched = [reason for reason in unfetched if page in reason]
    elif "ResolutionImpossible" not in output:
        unfetched = []  # pip found all that it needed without them
    errors = [" ".join(_BOX_DRAWING.sub("", error).split()) for error in _ERROR.findall(output)]
    if fault := network_fault("\n".join([*unfetched, *errors])):
        return Transient(fault)
    if not errors:
        return None
    if unavailable:
        causes = "; ".join([errors[-1].removeprefix("ERROR: "), *unfetched])
        return Unavailable(f"installing {what} failed: {causes}", unavailable[1])
    return CheckFailed(f"installing {what} failed: {errors[0].partition(': ')[2]}")
