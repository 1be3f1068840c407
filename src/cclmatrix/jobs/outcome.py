"""How a run ended, in words, with the commands that reproduce it."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from cclmatrix.errors import CannotRunHere, CheckFailed
from cclmatrix.jobs.process.shell import duration
from cclmatrix.jobs.pytest_results import markdown_tables
from cclmatrix.jobs.repeat import REPEAT_HEADER, repeat_row
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.lock import LOCK_NAME, Lock, Phase, Status
from cclmatrix.matrix.plan import Job
from cclmatrix.report import console
from cclmatrix.report.escape import markdown_code_block, markdown_table, markdown_text

_VERBS = {
    "passed": "passed",
    "prepared": "has ended with its shell",
    "failed": "failed",
    "timed-out": "timed out",
    "cancelled": "was cancelled",
    "cannot-run": "cannot run here",
    "unfinished": "did not finish",
}


@dataclass(frozen=True, kw_only=True)
class JobOutcome:
    job: Job
    lock: Lock
    folder: Path  # holds the lock, the log and the reports
    seconds: float
    commands: tuple[str, ...]  # that reproduce it

    @property
    def status(self) -> Status:
        return self.lock.status

    @property
    def phase(self) -> Phase | None:
        return self.lock.phase

    @property
    def failure(self) -> str | None:
        return self.lock.failure

    @property
    def ok(self) -> bool:
        return self.status in ("passed", "prepared")

    @property
    def never_started(self) -> bool:
        """This machine is not suitable, which --allow-skip accepts. A broken driver is not this."""
        return self.status == "cannot-run" and self.phase in ("machine", "python")

    @property
    def flaky_titles(self) -> list[str]:
        """What passed only on a retry: each script, and then the number of tests."""
        titles = [script.title for script in self.lock.flaky]
        if tests := len({test.id for run in self.lock.tests for test in run.flaky}):
            titles.append(f"{tests} test{'s' * (tests > 1)}")
        return titles

    @property
    def headline(self) -> str:
        start = f"{self.job.id} {_VERBS[self.status]}"
        if self.ok:
            titles = ", ".join(self.flaky_titles)
            flaky = f", but is flaky: {titles} passed only on a retry" if titles else ""
            is_empty = self.lock.tests and not any(run.ran for run in self.lock.tests)
            empty = ", but pytest ran no test" if is_empty else ""
            return f"{start} ({duration(self.seconds)}){flaky}{empty}"
        phase = "" if self.status == "cannot-run" else f" in {self.phase}"
        return f"{start}{phase}: {self.failure}"

    def __str__(self) -> str:
        if self.ok or self.never_started:
            return self.headline
        lines = [self.headline, f"  logs: {_short(self.folder)}"]
        return "\n".join([*lines, *(f"  reproduce: {command}" for command in self.commands)])

    def as_markdown(self) -> str:
        times = ((step.title, duration(step.seconds)) for step in self.lock.steps)
        parts = [f"**{markdown_text(self.headline)}**"]
        if self.lock.repeats:
            parts.append(markdown_table(REPEAT_HEADER, map(repeat_row, self.lock.repeats)))
        parts += markdown_tables(self.lock.tests)
        if self.lock.flaky:
            attempts = (
                (script.title, str(number), failure)
                for script in self.lock.flaky
                for number, failure in enumerate(script.failures, 1)
            )
            parts.append(markdown_table(("Flaky script", "Attempt", "Failed with"), attempts))
        parts += [markdown_text(str(self.lock.cache))] if self.lock.cache else []
        parts += [markdown_table(("Step", "Time"), times)] if self.lock.steps else []
        if not self.ok:
            parts += ["To reproduce it:", markdown_code_block("\n".join(self.commands), "sh")]
        return "\n\n".join(parts)

    def raise_unless_passed(self) -> None:
        if not self.ok:
            raise (CannotRunHere if self.status == "cannot-run" else CheckFailed)(str(self))


def commands_to_reproduce(context: RunContext, seed: int) -> tuple[str, ...]:
    job, options, run_url = context.job, context.options, context.source.run_url
    flags = [f"--seed {seed}"] if job.smoke or options.repeat > 1 else []
    flags = [f"--shake {seed}"] if options.shake else flags
    flags += [f"--ranks {options.ranks}"] if options.ranks else []
    flags += ["--share-gpus"] if options.share_gpus else []
    if job.container and not options.container and not console.on_github():
        flags.append("--no-container")
    today = " ".join([f"nox -s {job.id}", *(["--", *flags] if flags else [])])
    lock = shlex.quote(_short(context.paths.results / LOCK_NAME))
    exact = f"{shlex.quote(run_url)} --job {job.id}" if run_url else lock
    return today, f"cclmatrix repro {exact}  # with this commit and these versions"


def _short(path: Path) -> str:
    return min(str(path), os.path.relpath(path), key=len)
