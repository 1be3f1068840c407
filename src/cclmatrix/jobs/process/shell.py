"""A job's steps: each timed and folded, and each seeing what the ones before it exported."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.process.supervisor import CommandResult, JobSupervisor
from cclmatrix.jobs.state.lock import StepTime
from cclmatrix.matrix.plan import Script
from cclmatrix.report import console
from cclmatrix.retry import Transient

_WRAPPER = Path(__file__).with_name("step.bash")
_UNSET_VARIABLE = re.compile(r"(\w+): unbound variable")
_OF_ONE_SHELL = {"_", "SHLVL", "PWD", "OLDPWD", "SHELLOPTS", "BASHOPTS"}


class Shell:
    def __init__(
        self, supervisor: JobSupervisor, *, root: Path, env: Mapping[str, str], scratch: Path
    ) -> None:
        self.supervisor = supervisor
        self.root = root
        self.env = dict(env)
        self.scratch = scratch
        self.times: list[StepTime] = []
        self._bash = shutil.which("bash") or "bash"  # found now: a script may change PATH

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        started = time.monotonic()
        outcome = "stopped after"
        try:
            with console.fold(title):
                yield
            outcome = "took"
        finally:
            seconds = time.monotonic() - started
            self.times.append(StepTime(title=title, seconds=round(seconds, 2)))
            console.say(f"    {title} {outcome} {duration(seconds)}")

    def run(
        self, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> CommandResult:
        return self.supervisor.run(command, cwd=self.root, env={**self.env, **(env or {})})

    def which(self, program: str) -> str | None:
        return shutil.which(program, path=self.env.get("PATH"))

    def put_first(self, variable: str, folder: Path) -> None:
        rest = self.env.get(variable, "").split(os.pathsep)
        self.env[variable] = os.pathsep.join(dict.fromkeys([str(folder), *filter(None, rest)]))

    def run_scripts(self, key: str, scripts: Sequence[Script], via: Sequence[str] = ()) -> None:
        """`via` is a command, such as srun, that runs the rest of its arguments elsewhere."""
        for title, script in zip(numbered(key, len(scripts)), scripts, strict=True):
            attempt = partial(self._run_script, title, script, via)
            with self.step(title):
                if script.retry:
                    script.retry.run(title, attempt, console.warn)
                else:
                    attempt()

    def open_for_user(self, prompt: str) -> None:
        # The user's own start-up files might put another Python first.
        startup = self.scratch / "bashrc"
        functions = shlex.quote(str(self.scratch / "functions"))
        startup.write_text(
            f"[[ ! -f {functions} ]] || source {functions}\nPS1={shlex.quote(prompt)}\n",
            encoding="utf-8",
        )
        command: list[str | Path] = [self._bash, "--rcfile", startup, "-i"]
        self.supervisor.interact(command, cwd=self.root, env=self.env)

    def _run_script(self, title: str, script: Script, via: Sequence[str]) -> None:
        path = self.scratch / f"{title.replace(' ', '-')}.sh"
        path.write_text(f"{script.text}\n", encoding="utf-8")
        for line in script.text.splitlines():
            console.say(f"$ {line}")
        finished = self.run([*via, self._bash, _WRAPPER, self.scratch, path])
        if not self.scratch.exists():
            raise CheckFailed(
                "the script deleted the job's own state. Spare it, as `git clean -e .cclmatrix` "
                "does, or move it with CCLMATRIX_STATE."
            )
        exports, failure = self._collect("exports"), self._collect("failure")
        if finished.status:
            cause = f"{finished}{_failed_line(script, finished.status, failure)}"
            if unset := _UNSET_VARIABLE.search(finished.last_line):
                cause += f": {unset[1]} is not set. Put `set +u` before code that relies on that"
            raise (Transient if script.retry else CheckFailed)(cause)
        if exports:
            pairs = (entry.partition("=") for entry in exports.split("\0") if entry)
            self.env = {name: value for name, _, value in pairs if name not in _OF_ONE_SHELL}
            self.supervisor.secrets.add_likely(self.env)

    def _collect(self, name: str) -> str:
        path = self.scratch / name
        content = os.fsdecode(path.read_bytes()) if path.exists() else ""
        path.unlink(missing_ok=True)
        return content


def numbered(key: str, count: int) -> list[str]:
    return [key] if count == 1 else [f"{key} {number}" for number in range(1, count + 1)]


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    hours, minutes = divmod(int(seconds) // 60, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {int(seconds) % 60} s"


def _failed_line(script: Script, status: int, failure: str) -> str:
    noted_status, _, number = failure.partition(" ")
    if noted_status != str(status):
        return ""
    line = "".join(script.text.split("\n")[int(number) - 1 : int(number)])
    return f" at line {number}: {line.strip()}"
