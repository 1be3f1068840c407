"""Run a script that names a `shell` as GitHub runs a step, on GitHub and anywhere else."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from cclmatrix.errors import CheckFailed
from cclmatrix.expressions.evaluate import Context, holds, interpolate
from cclmatrix.expressions.functions import from_data
from cclmatrix.expressions.syntax import STATUS_CALL
from cclmatrix.expressions.values import Value, as_text
from cclmatrix.gha.event_file import event_value
from cclmatrix.gha.step_files import DEFAULT_VARIABLES, assignment, read_assignments
from cclmatrix.jobs.process.supervisor import CommandResult, JobSupervisor
from cclmatrix.matrix.plan import Script

_SHELLS = {
    "bash": "bash --noprofile --norc -eo pipefail {0}",
    "sh": "sh -e {0}",
    "python": "python {0}",
}
_FILES = ("GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT")
_TIMED_OUT = (124, 137, -9)  # what `timeout` ends with


class GitHubSteps:
    """What such steps share: their outputs and outcomes, and the folders that they put on PATH."""

    def __init__(self, supervisor: JobSupervisor, root: Path, scratch: Path) -> None:
        self.has_failed = False
        self._supervisor, self._root, self._scratch = supervisor, root, scratch
        self._steps: dict[str, Value] = {}
        self._path: list[str] = []

    def is_due(self, script: Script, env: Mapping[str, str], *, after_failure: bool) -> bool:
        """As on GitHub, a condition that has no status function also needs `success()`."""
        if after_failure and not STATUS_CALL.search(script.condition):
            return False
        return (
            not script.condition
            or holds(script.condition, self._context(self._with_own(script, env))) is True
        )

    def run(
        self,
        title: str,
        script: Script,
        env: dict[str, str],
        via: Sequence[str],
        on_output: Callable[[str], None] | None,
    ) -> CommandResult:
        """Changes `env` only by what the script writes to GITHUB_ENV and GITHUB_PATH."""
        assert script.shell
        own = self._with_own(script, env)
        folder = self._root / self._text(script.working_directory, own)
        if not folder.is_dir():
            raise CheckFailed(f"its working-directory {folder} does not exist")
        program, *arguments = _SHELLS.get(script.shell, script.shell).split()
        if not shutil.which(program, path=own.get("PATH")):
            raise CheckFailed(f"its shell, {program}, is not on PATH")
        stem = self._scratch / title.partition(":")[0].replace(" ", "-")
        source = stem.with_suffix(".py" if program.startswith("python") else ".sh")
        source.write_text(script.text, encoding="utf-8")
        files = {name: stem.with_suffix(f".{name.lower()}") for name in _FILES}
        for file in files.values():
            file.write_bytes(b"")
        limit = ["timeout", "-k", "10", f"{script.timeout:g}"] if script.timeout else []
        command = [*limit, *via, program, *(each.replace("{0}", str(source)) for each in arguments)]
        own |= {name: str(file) for name, file in files.items()}
        result = self._supervisor.run(
            command, cwd=folder, env={**own, "PWD": os.path.normpath(folder)}, on_output=on_output
        )
        written = {
            name: os.fsdecode(file.read_bytes()) if file.exists() else ""
            for name, file in files.items()
        }
        self._take(script, written, env)
        if script.timeout and result.status in _TIMED_OUT:
            raise CheckFailed(f"it did not finish within its own timeout of {script.timeout:g} s")
        return result

    def record(self, script: Script, outcome: str) -> None:
        """`outcome` is success, failure or skipped."""
        conclusion = "success" if outcome == "failure" and script.continue_on_error else outcome
        self.has_failed |= conclusion == "failure"
        if script.id:
            known = self._steps.setdefault(script.id.lower(), {"outputs": {}})
            assert isinstance(known, dict)
            known |= {"outcome": outcome, "conclusion": conclusion}
            _pass_on_outputs(script, {"outcome": outcome, "conclusion": conclusion})

    def _take(self, script: Script, written: Mapping[str, str], env: dict[str, str]) -> None:
        values = {}
        for name in ("GITHUB_ENV", "GITHUB_OUTPUT"):
            try:
                values[name] = read_assignments(written[name])
            except ValueError as error:
                raise CheckFailed(f"what it wrote to {name} {error}") from None
        env |= values["GITHUB_ENV"]
        self._path += filter(None, written["GITHUB_PATH"].split("\n"))
        if self._path:  # they stay first, even where GITHUB_ENV sets PATH
            rest = env.get("PATH", "").split(os.pathsep)
            env["PATH"] = os.pathsep.join(dict.fromkeys([*reversed(self._path), *rest]))
        for name in ("GITHUB_ENV", "GITHUB_PATH"):
            _pass_on(name, written[name] and written[name].removesuffix("\n") + "\n")
        if script.id:
            self._steps[script.id.lower()] = {"outputs": from_data(values["GITHUB_OUTPUT"])}
            _pass_on_outputs(script, values["GITHUB_OUTPUT"])

    def _with_own(self, script: Script, env: Mapping[str, str]) -> dict[str, str]:
        return {**env, **{name: self._text(value, env) for name, value in script.env.items()}}

    def _text(self, text: str, env: Mapping[str, str]) -> str:
        # The brackets keep the spaces at its ends.
        return str(as_text(interpolate(f"[{text}]", self._context(env))))[1:-1]

    def _context(self, env: Mapping[str, str]) -> Context:
        return {
            **contexts_from(env),
            "steps": self._steps,
            "job": {"status": "failure" if self.has_failed else "success"},
            "success()": not self.has_failed,
            "failure()": self.has_failed,
            "cancelled()": False,
        }


def contexts_from(env: Mapping[str, str]) -> Context:
    """`env`, `github` and `runner`, as far as a step's variables and the event's file show them."""
    contexts: dict[str, dict[str, Value]] = {
        "github": {"event": from_data(event_value())},
        "runner": {},
    }
    for (context, key), name in DEFAULT_VARIABLES.items():
        contexts[context][key] = env.get(name, "")
    return {**contexts, "env": {name.lower(): value for name, value in env.items()}}


def _pass_on_outputs(script: Script, values: Mapping[str, str]) -> None:
    _pass_on(
        "GITHUB_OUTPUT", "".join(assignment(f"{script.id}--{k}", v) for k, v in values.items())
    )


def _pass_on(name: str, text: str) -> None:
    """To GitHub's own file, for the raw steps after ours. test-infra's container has none."""
    if text and name in os.environ and Path(os.environ[name]).is_file():
        with Path(os.environ[name]).open("ab") as file:
            file.write(os.fsencode(text))
