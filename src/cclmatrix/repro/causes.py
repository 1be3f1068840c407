"""Known causes of a failure that lie outside the code, and how a job's log shows them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cclmatrix.errors import CclmatrixError
from cclmatrix.records import as_line
from cclmatrix.remote.runs import RunJob, Runs

_LINES_SHOWN = 8
_LOG_BYTES = 1024 * 1024
_DECORATION = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z ?|\x1b\[[0-9;]*[A-Za-z]")
_ERROR_MARK = "##[error]"


@dataclass(frozen=True, kw_only=True)
class KnownCause:
    cause: str
    messages: tuple[str, ...]
    advice: str


_NO_RUNNER = KnownCause(
    cause="no runner took the job",
    messages=("while awaiting a runner", "was not acquired by Runner", "No runner matching"),
    advice="It asked for the labels {labels}. Check that a runner with all of them is online "
    "and open to this repository.",
)
# In order: with no token, the AWS action goes on and fails in words that suggest a later cause.
_CAUSES = (
    KnownCause(
        cause="the job had no OIDC token",
        messages=(
            "Unable to get ACTIONS_ID_TOKEN_REQUEST_URL",
            "Did you mean to set the `id-token` permission",
            "Credentials could not be loaded",
        ),
        advice="It needs `id-token: write`, which a pull request from a fork never gets. "
        "`cclmatrix lint` finds a missing grant and a missing guard.",
    ),
    KnownCause(
        cause="the AWS role's trust policy does not match this run",
        messages=("Not authorized to perform sts:AssumeRoleWithWebIdentity",),
        advice="The policy must list this run's subject, and the role must exist. "
        "`cclmatrix trust-policy` prints the policy that the matrix needs.",
    ),
    KnownCause(
        cause="the job ran out of shared memory",
        messages=(
            "Error while creating shared memory segment",
            "failed to extend /dev/shm",
            "insufficient shared memory (shm)",
            "out of shared memory",
        ),
        advice="A container gets 64 MiB of /dev/shm unless it has --shm-size or --ipc=host.",
    ),
    KnownCause(
        cause="the runner was refused the job's image",
        messages=("Docker login for '", "pull access denied", "daemon: denied"),
        advice="Check its name. A private image needs a login in the project's `registries` or, "
        "on ghcr.io, a package that this repository may read.",
    ),
    _NO_RUNNER,
    KnownCause(
        cause="the runner was lost",
        messages=("lost communication with the server", "runner has received a shutdown signal"),
        advice="The machine went down, or ran out of memory and lost its agent. Run the job again.",
    ),
    KnownCause(
        cause="the runner's disk is full",
        messages=("No space left on", "Disk quota exceeded", "You are running out of disk space"),
        advice="A GPU build of torch and its image take tens of gigabytes.",
    ),
    KnownCause(
        cause="other processes held the GPUs",
        messages=(
            "other processes hold GPU memory",  # our own warning, before the job's steps
            "is/are busy or unavailable",
            "devices are busy or unavailable",
        ),
        advice="Look for another job on the same GPUs, or for processes that an earlier one left. "
        "`cclmatrix doctor` on the runner names them.",
    ),
    KnownCause(
        cause="torch waited for the lock of an extension's build",
        messages=('file_baton.py", line', "file_baton.py:", "Waited on lock file"),
        advice="A build that was killed leaves a file named `lock`, and torch waits for it for "
        "ever. Delete it from TORCH_EXTENSIONS_DIR, or leave that variable unset so that each "
        "run gets its own folder.",
    ),
    KnownCause(
        cause="GitHub ended the job at its time limit",
        messages=("has exceeded the maximum execution time",),
        advice="A stage's own timeout fires earlier, so look at the steps before and after it.",
    ),
)


def explain(runs: Runs, job: RunJob) -> str:
    """The known cause that the job's log or annotations show, or else how its log ends."""
    lines: list[str] = []
    trouble = ""
    if job.runner_name:
        try:
            lines = [_DECORATION.sub("", line) for line in runs.log(job).splitlines()]
        except CclmatrixError as error:
            trouble = f"Its log cannot be read: {error}"
    annotations: list[str] = []
    with suppress(CclmatrixError):  # these take a permission of their own
        annotations = runs.errors(job)

    if found := _first_cause([*lines, *annotations]):
        return _describe(*found, job.labels)
    if not job.runner_name and job.conclusion != "skipped" and not annotations:
        return _describe(_NO_RUNNER, f"{job.conclusion or job.status}, with no runner", job.labels)
    if ending := _ending(lines) or annotations[-_LINES_SHOWN:]:
        quoted = ["No known cause shows. It ends:", *(f"  {as_line(line)}" for line in ending)]
        return "\n".join([*quoted, trouble]).rstrip()
    return trouble or "It has no log."


def cause_in_log(log: Path) -> str | None:
    """The known cause that a job.log shows at its end, or at its start among the checks."""
    try:
        with log.open("rb") as file:
            start = file.read(_LOG_BYTES)
            file.seek(max(len(start), log.stat().st_size - _LOG_BYTES))
            text = (start + file.read(_LOG_BYTES)).decode(errors="replace")
    except OSError:
        return None
    printed = [line for line in text.splitlines() if not line.startswith("$ ")]  # not the scripts
    found = _first_cause([_DECORATION.sub("", line) for line in printed])
    return _describe(*found) if found else None


def _first_cause(lines: Sequence[str]) -> tuple[KnownCause, str] | None:
    for known in _CAUSES:
        for line in lines:
            if any(message in line for message in known.messages):
                return known, line
    return None


def _describe(known: KnownCause, evidence: str, labels: Sequence[str] = ()) -> str:
    advice = known.advice.format(labels=", ".join(labels))
    return f"Cause: {known.cause}.\n  {as_line(evidence.removeprefix(_ERROR_MARK))[:300]}\n{advice}"


def _ending(lines: Sequence[str]) -> list[str]:
    """The lines up to the first error. What follows it is the runner's cleaning up."""
    errors = (at for at, line in enumerate(lines, 1) if line.startswith(_ERROR_MARK))
    before = lines[: next(errors, len(lines))]
    return [line.removeprefix(_ERROR_MARK)[:300] for line in before if line.strip()][-_LINES_SHOWN:]
