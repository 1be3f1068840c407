"""Run `uv pip` on a job's Python, with our settings and none of the user's own for uv."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cclmatrix.jobs.install.interpreter import Interpreter
from cclmatrix.jobs.process.shell import Shell


class UvFailed(Exception):
    """Its argument is uv's output."""


@dataclass(frozen=True)
class UvProgram:
    path: str
    python: Interpreter
    shell: Shell

    def run(
        self,
        arguments: list[str],
        env: Mapping[str, str],
        config: Path | None = None,
        *,
        silent: bool = False,
    ) -> None:
        # The user's own uv settings are for their scripts. `default` means pip's configuration.
        theirs = (name for name in self.shell.env if name.startswith("UV_") and name not in env)
        command = ["env", *(f"-u{name}" for name in theirs), self.path, "pip"]
        command += [*arguments, f"--python={self.python.executable}", "--no-progress"]
        command += [f"--config-file={config}" if config else "--no-config"]
        command += [f"--cache-dir={downloads_folder(self.shell)}"]
        finished = self.shell.run(command, env, silent=silent)
        if finished.status:
            raise UvFailed(finished.tail)


def downloads_folder(shell: Shell) -> Path:
    """uv's own cache. It serves one job, because uv would not notice a file that a script edits."""
    return shell.scratch / "uv"


def embedded_wheels() -> Path:
    """virtualenv's pip and setuptools. Importing it would take half a second."""
    package = importlib.util.find_spec("virtualenv")
    assert package and package.origin
    return Path(package.origin).parent / "seed/wheels/embed"
