"""GitHub's limits. Past one, a run fails before any job starts, often with no reason given."""

from __future__ import annotations

from collections.abc import Iterator

from cclmatrix.errors import BadFile, Place, Problem
from cclmatrix.matrix.plan import Job, Workflow, github_key
from cclmatrix.workflows.jobview import GRACE_MINUTES, on_hosted_runner, timeout_minutes
from cclmatrix.yamlfile import Mapping, Node, Sequence

MAX_FILE_BYTES = 512_000
MAX_KEY_LENGTH = 99
MAX_SCRIPT_LENGTH = 21_000  # also of any string that holds an expression
MAX_HOSTED_MINUTES = 6 * 60
MAX_SELF_HOSTED_MINUTES = 5 * 24 * 60


def job_problems(job: Job) -> Iterator[Problem]:
    if len(github_key(job.id)) > MAX_KEY_LENGTH:
        yield Problem(job.place, f"the id '{job.id}' passes GitHub's {MAX_KEY_LENGTH} characters.")
    if github_key(job.id).startswith("__"):
        yield Problem(job.place, f"the id '{job.id}' starts with '__', which GitHub reserves.")
    limit = MAX_HOSTED_MINUTES if on_hosted_runner(job) else MAX_SELF_HOSTED_MINUTES
    if timeout_minutes(job) > limit:
        yield Problem(
            job.place,
            f"GitHub ends a job on the runner '{job.runner.name}' after {limit} minutes, so the "
            f"timeout of the stage '{job.stage}' can be {limit - GRACE_MINUTES}m at most.",
        )


def string_problems(name: str, node: Node, place: Place, key: str = "") -> Iterator[Problem]:
    """Check every string in `node`, the YAML of the job called `name`."""
    if isinstance(node, Mapping):
        for inner_key, value in node.values.items():
            yield from string_problems(name, value, place, inner_key)
    elif isinstance(node, Sequence):
        for item in node.items:
            yield from string_problems(name, item, place, key)
    elif len(node.text) > MAX_SCRIPT_LENGTH and (key in ("run", "if") or "${{" in node.text):
        yield Problem(
            place,
            f"in the job {name}, `{key}` has {len(node.text)} characters, and GitHub takes "
            f"{MAX_SCRIPT_LENGTH}. Move the text into a file.",
        )


def condition_problems(name: str, condition: str, place: Place) -> Iterator[Problem]:
    if len(condition) > MAX_SCRIPT_LENGTH:
        yield Problem(
            place,
            f"the `if` of the job {name} has {len(condition)} characters, and GitHub takes "
            f"{MAX_SCRIPT_LENGTH}. Make it wait for fewer jobs, or split the file.",
        )


def check_size(workflow: Workflow, size: int) -> None:
    if size > MAX_FILE_BYTES:
        cause = (
            f"these {len(workflow.jobs)} jobs make a workflow of more than the {MAX_FILE_BYTES} "
            "bytes that GitHub takes. Split the targets over several files."
        )
        raise BadFile([Problem(Place(workflow.source), cause)])
