"""What changes inside a matrix job, which describes itself in environment variables."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cclmatrix.errors import BadInput
from cclmatrix.ranks.outcome import Diagnosis
from cclmatrix.startup import SHARED_GPUS_VARIABLE

ALLOW_BLIND_VARIABLE = "CCL_ALLOW_BLIND"  # the reason that the matrix gives
DURATIONS_VARIABLE = "CCL_DURATIONS"  # the file that balances shards, if the project has one
TEST_LOGS_VARIABLE = "CCL_TEST_LOGS"  # a folder, for the outcomes of each pytest run
KEPT_TESTS_FILE = "kept.json"  # in that folder: the tests that this shard must run
IN_PYTEST_VARIABLE = "CCL_IN_PYTEST"  # set below one of the job's own pytest runs
REPRODUCE_VARIABLE = "CCL_REPRODUCE"  # the command that runs this job again, with its seed
DIAGNOSES_VARIABLE = "CCL_DIAGNOSES"  # a file, while a script that has `retry` runs


def ranks_of_job() -> int | None:
    text = os.environ.get("CCL_RANKS")
    if text and not (text.isdecimal() and int(text) > 0):
        raise BadInput(f"CCL_RANKS is {text!r} in the environment, not a number of ranks")
    return int(text) if text else None


def job_shares_gpus() -> bool:
    return bool(os.environ.get(SHARED_GPUS_VARIABLE))


def command_to_reproduce() -> str | None:
    job = os.environ.get("CCL_JOB")
    return job and os.environ.get(REPRODUCE_VARIABLE, f"nox -s {job}")


def forbid_retry(summary: str) -> None:
    """Tell the job that its script met a diagnosis or a wrong value, which no retry may hide."""
    if name := os.environ.get(DIAGNOSES_VARIABLE):
        with suppress(OSError), Path(name).open("a", encoding="utf-8", errors="replace") as file:
            print(summary, file=file)


def blind_spot_failure(blind_spots: Sequence[str]) -> Diagnosis | None:
    """Nobody reads the warnings of a green job, so there a watch that could not see fails."""
    job = os.environ.get("CCL_JOB")
    if not blind_spots or not job or os.environ.get(ALLOW_BLIND_VARIABLE):
        return None
    summary = blind_spots[0]
    advice = (
        f"In the job {job}, that is a failure. To accept it, add `allow-blind: REASON` "
        "to the job's stage or target in the matrix."
    )
    text = "\n  ".join([summary, *blind_spots[1:], advice])
    return Diagnosis(kind="blind", culprits=(), summary=summary, text=text)
