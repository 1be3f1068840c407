"""What a job's log shows, for a job that ended before it could leave a lock."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from cclmatrix.errors import CclmatrixError
from cclmatrix.records import as_line
from cclmatrix.remote.runs import RunJob, Runs

_LINES_SHOWN = 8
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
        messages=("No space left on device",),
        advice="A GPU build of torch and its image take tens of gigabytes.",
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
        return _describe(*found, job)
    if not job.runner_name and job.conclusion != "skipped" and not annotations:
        return _describe(_NO_RUNNER, f"{job.conclusion or job.status}, with no runner", job)
    if ending := _ending(lines) or annotations[-_LINES_SHOWN:]:
        quoted = ["No known cause shows. It ends:", *(f"  {as_line(line)}" for line in ending)]
        return "\n".join([*quoted, trouble]).rstrip()
    return trouble or "It has no log."


def _first_cause(lines: Sequence[str]) -> tuple[KnownCause, str] | None:
    for known in _CAUSES:
        for line in lines:
            if any(message in line for message in known.messages):
                return known, line
    return None


def _describe(known: KnownCause, evidence: str, job: RunJob) -> str:
    advice = known.advice.format(labels=", ".join(job.labels))
    return f"Cause: {known.cause}.\n  {as_line(evidence.removeprefix(_ERROR_MARK))[:300]}\n{advice}"


def _ending(lines: Sequence[str]) -> list[str]:
    """The lines up to the first error. What follows it is the runner's cleaning up."""
    errors = (at for at, line in enumerate(lines, 1) if line.startswith(_ERROR_MARK))
    before = lines[: next(errors, len(lines))]
    return [line.removeprefix(_ERROR_MARK)[:300] for line in before if line.strip()][-_LINES_SHOWN:]
