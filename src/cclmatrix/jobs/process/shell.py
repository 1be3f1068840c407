"""A job's steps: each timed and folded, and each seeing what the ones before it exported."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.process.github_steps import GitHubSteps
from cclmatrix.jobs.process.supervisor import CommandResult, JobSupervisor
from cclmatrix.jobs.state.lock import StepTime
from cclmatrix.matrix.plan import Script
from cclmatrix.process import capture
from cclmatrix.ranks.job import DIAGNOSES_VARIABLE
from cclmatrix.report import console
from cclmatrix.retry import Transient

_WRAPPER = Path(__file__).with_name("step.bash")
_UNSET_VARIABLE = re.compile(r"(\w+): unbound variable")
_LEAVES_THE_SHELL = re.compile(
    r"(?:^|;)[ \t]*(?=exit 0\b|exec (?![\d{]\S*[<>]|[<>&])(?!.*(?:\$\{?[?_]|PIPESTATUS)))", re.M
)
_GOES_ON = re.compile(r"(?:\\[;\n]|&&|\|)(?:\s|#.*\n)*\Z")  # the command before is not over
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_EXPORTED_SECRETS = "secrets"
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
        self.outcomes: list[tuple[str, bool]] = []  # each step's title, and whether it passed
        self.flaky: dict[str, list[str]] = {}  # how each script failed before it passed
        self.github_steps = GitHubSteps(supervisor, root, scratch)
        self._on_output: Callable[[str], None] | None = None
        self._lost_exports: str | None = None  # the title of the script before, if so
        self._bash = shutil.which("bash") or "bash"  # found now: a script may change PATH

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        if self._lost_exports:
            console.warn(
                f"later steps will not see what `{self._lost_exports}` exported: it ended in an "
                "`exec`, or in an `exit` after setting an EXIT trap. Let it reach its last line."
            )
            self._lost_exports = None
        started = time.monotonic()
        outcome = "stopped after"
        try:
            with console.fold(title):
                yield
            outcome = "took"
        finally:
            seconds = time.monotonic() - started
            self.outcomes.append((title, outcome == "took"))
            self.times.append(StepTime(title=title, seconds=round(seconds, 2)))
            console.say(f"    {title} {outcome} {duration(seconds)}")

    def run(
        self,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        *,
        silent: bool = False,
    ) -> CommandResult:
        env = {**self.env, **(env or {})}
        return self.supervisor.run(
            command, cwd=self.root, env=env, on_output=self._on_output, silent=silent
        )

    def which(self, program: str) -> str | None:
        return shutil.which(program, path=self.env.get("PATH"))

    def put_first(self, variable: str, folder: Path) -> None:
        rest = self.env.get(variable, "").split(os.pathsep)
        self.env[variable] = os.pathsep.join(dict.fromkeys([str(folder), *filter(None, rest)]))

    def run_scripts(
        self,
        key: str,
        scripts: Sequence[Script],
        via: Sequence[str] = (),
        around_each: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        """`via` is a command, such as srun, that runs the rest of its arguments elsewhere."""
        failure: CheckFailed | None = None
        for number, script in zip(numbered(key, len(scripts)), scripts, strict=True):
            title = f"{number}: {script.name}" if script.name else number
            if not self.github_steps.is_due(script, self.env, after_failure=bool(failure)):
                self.github_steps.record(script, "skipped")
                if not failure:
                    console.say(f"    {title} is skipped, since `{script.condition}` is false")
                continue
            try:
                with around_each():
                    self._run_with_retries(title, script, via)
                self.github_steps.record(script, "success")
            except CheckFailed as error:
                self.github_steps.record(script, "failure")
                if script.continue_on_error or failure:
                    console.warn(
                        f"{title} failed{' too' * (not script.continue_on_error)}: {error}"
                    )
                else:
                    failure = CheckFailed(f"'{script.name}': {error}") if script.name else error
        if failure:
            raise failure

    def _run_with_retries(self, title: str, script: Script, via: Sequence[str]) -> None:
        attempt = partial(self._run_step if script.shell else self._run_script, title, script, via)
        with self.step(title):
            if script.retry:
                self._retry(title, script, attempt)
            else:
                attempt()

    def _run_step(self, title: str, script: Script, via: Sequence[str]) -> None:
        for line in script.text.splitlines():
            console.say(f"$ {line}")
        finished = self.github_steps.run(title, script, self.env, via, self._on_output)
        self._add_secrets(self.env)
        if finished.status:
            raise CheckFailed(str(finished))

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

    def _retry(self, title: str, script: Script, attempt: Callable[[], None]) -> None:
        assert script.retry
        failures: list[str] = []

        def try_once() -> None:
            matcher = _LineMatcher(script.retry_on)
            self._on_output = matcher.feed
            self.env[DIAGNOSES_VARIABLE] = str(self.scratch / "diagnoses")
            try:
                attempt()
            except CheckFailed as error:
                if diagnosis := self._collect("diagnoses"):
                    first = diagnosis.partition("\n")[0]
                    raise CheckFailed(f"{error}; a diagnosis is never retried: {first}") from None
                if not self.scratch.exists():
                    raise
                if script.retry_on and not matcher.found:
                    raise CheckFailed(
                        f"{error}; not retried: no output matches `retry.on`"
                    ) from None
                failures.append(
                    f"{error}, after '{matcher.found}'" if matcher.found else str(error)
                )
                raise Transient(failures[-1]) from None
            finally:
                self._on_output = None
                self.env.pop(DIAGNOSES_VARIABLE, None)
                self._collect("diagnoses")

        script.retry.run(title, try_once, console.warn, sleep=self.supervisor.sleep)
        if failures:
            self.flaky[title] = failures

    def _run_script(self, title: str, script: Script, via: Sequence[str]) -> None:
        path = self.scratch / f"{title.partition(':')[0].replace(' ', '-')}.sh"
        path.write_text(f"{self._saving_before_exit(script.text)}\n", encoding="utf-8")
        for line in script.text.splitlines():
            console.say(f"$ {line}")
        try:
            finished = self.run([*via, self._bash, _WRAPPER, self.scratch, path])
        finally:
            saved = self._collect("exports")
            *entries, end = (saved or "").split("\0")
            exports = {name: value for name, _, value in (each.partition("=") for each in entries)}
            self._add_secrets(exports)
        if not self.scratch.exists():
            raise CheckFailed(
                "the script deleted the job's own state. Spare it, as `git clean -e .cclmatrix` "
                "does, or move it with CCLMATRIX_STATE."
            )
        failure = self._collect("failure") or ""
        if finished.status:
            cause = f"{finished}{_failed_line(script, finished.status, failure)}"
            if unset := _UNSET_VARIABLE.search(finished.last_line):
                cause += f": {unset[1]} is not set. Put `set +u` before code that relies on that"
            raise CheckFailed(cause)
        if saved is None:
            self._lost_exports = title
        elif end != "END":
            raise CheckFailed(
                f"the variables that it exported could not be saved in {self.scratch}"
            )
        else:
            self.env = {name: value for name, value in exports.items() if name not in _OF_ONE_SHELL}

    def _saving_before_exit(self, text: str) -> str:
        """`text`, with its exports saved before a top-level `exec COMMAND` or `exit 0`.

        The first runs no EXIT trap, and the second runs the script's own if it has set one. A
        DEBUG trap would see more cases, but it makes a bare `exit` in a trap report success.
        """
        for match in _LEAVES_THE_SHELL.finditer(text):
            before, after = text[: match.end()], text[match.end() :]
            # This parses only where a command can begin: not in a quote, here-document or block.
            parsed = capture([self._bash, "-n", "-O", "extglob", "-c", f"{before}{{ :; }}"])
            if not (parsed.returncode or parsed.stderr or _GOES_ON.search(before)):
                return f"{before}{{ __ccl_save; }} 2>/dev/null; {after}"
        return text

    def _add_secrets(self, exports: Mapping[str, str]) -> None:
        if new := self.supervisor.secrets.add_likely(exports):
            with (self.scratch / _EXPORTED_SECRETS).open("ab") as file:
                file.writelines(os.fsencode(f"{value}\0") for value in new)

    def _collect(self, name: str) -> str | None:
        path = self.scratch / name
        content = os.fsdecode(path.read_bytes()) if path.exists() else None
        path.unlink(missing_ok=True)
        return content


class _LineMatcher:
    """Finds the first line of a command's output that matches a pattern, as the output arrives."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.found: str | None = None
        self._patterns = list(map(re.compile, patterns))
        self._unfinished = ""

    def feed(self, text: str) -> None:
        if self._patterns and not self.found:
            *lines, self._unfinished = re.split(r"[\r\n]", self._unfinished[-4096:] + text)
            lines = [_COLOUR.sub("", line) for line in lines]
            matches = (pattern.search(line) for line in lines for pattern in self._patterns)
            self.found = next((match.string.strip()[:200] for match in matches if match), None)


def exported_secrets(scratch: Path) -> list[str]:
    """Those that scripts exported. If they ran in a container, this process has not seen them."""
    path = scratch / _EXPORTED_SECRETS
    return os.fsdecode(path.read_bytes()).split("\0") if path.exists() else []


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
