"""Warn of settings that are valid, but that GitHub or test-infra will not run as one expects."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from cclmatrix.errors import Place, Problem
from cclmatrix.matrix.plan import Job, Plan, Workflow
from cclmatrix.workflows.jobview import may_be_built_by_test_infra
from cclmatrix.workflows.triggers import DEFAULT_TYPES

# On these events GitHub checks out the default branch, whichever commit they are about.
_ON_THE_DEFAULT_BRANCH = ("issue_comment", "check_run", "check_suite", "status", "workflow_run")
_AWS_DEFAULT_SECONDS = 3600
# GitHub's parser stops at this much memory, and reads a callee again for each job that calls it.
_PARSER_BYTES = 10 * 1024 * 1024
_PARSER_BYTES_PER_CALL = {"test-infra-v2": 52_000, "test-infra-v3": 42_000}
_PARSER_BYTES_PER_CHARACTER = 3


def pitfalls(plan: Plan, workflow: Workflow, text: str) -> Iterator[Problem]:
    """`text` is the generated workflow."""
    jobs = [job for job in workflow.jobs if not job.disabled]
    causes = [*_of_events(workflow), *_of_paths(workflow), *_of_size(jobs, text)]
    causes += (cause for job in jobs for cause in (*_of_aws(job), *_of_image(plan, job)))
    return (Problem(Place(workflow.source), cause) for cause in dict.fromkeys(causes))


def _of_events(workflow: Workflow) -> Iterator[str]:
    for event, given in workflow.triggers.events.items():
        settings = given if isinstance(given, dict) else {}
        if event in _ON_THE_DEFAULT_BRANCH and "branches" not in settings:
            yield (
                f"on `{event}`, GitHub checks out the default branch. The jobs test that, and not "
                "the commit or the pull request that the event is about."
            )
        types = settings.get("types", DEFAULT_TYPES) if event == "pull_request" else DEFAULT_TYPES
        for name, what in (("opened", "a new pull request"), ("synchronize", "a push to one")):
            if name not in types:
                yield (
                    f"the `types` of `pull_request` lack `{name}`, so {what} starts no run. If "
                    f"gate-{workflow.name} is a required check, it will wait for ever."
                )


def _of_paths(workflow: Workflow) -> Iterator[str]:
    for patterns in workflow.triggers.paths.values():
        for pattern in (pattern.removeprefix("!") for pattern in patterns):
            if pattern.startswith(("/", "./", "../")) or pattern.endswith("/"):
                yield (
                    f"the path pattern '{pattern}' matches no file. A pattern starts at the top of "
                    "the repository, with no '/' or './', and a folder's files are 'FOLDER/**'."
                )
            elif any(low > high for low, high in re.findall(r"\[\w*?(\w)-(\w)", pattern)):
                yield f"the path pattern '{pattern}' has a backward range, so every change runs."


def _of_size(jobs: list[Job], text: str) -> Iterator[str]:
    calls = [_PARSER_BYTES_PER_CALL.get(job.runner.executor, 0) for job in jobs]
    if sum(calls) + _PARSER_BYTES_PER_CHARACTER * len(text) > _PARSER_BYTES:
        yield (
            f"{sum(map(bool, calls))} jobs call test-infra, which is probably more than GitHub's "
            "parser takes in one workflow (about 190). Split the targets over several files."
        )


def _of_aws(job: Job) -> Iterator[str]:
    aws = job.runner.aws
    if aws and job.timeout > (seconds := aws.duration or _AWS_DEFAULT_SECONDS):
        yield (
            f"the stage '{job.stage}' may run for {math.ceil(job.timeout / 60)}m, but the AWS "
            f"credentials of the runner '{job.runner.name}' expire after {seconds // 60:.0f}m. "
            "Raise `duration` in its `aws`, and the role's maximum session duration."
        )


def _of_image(plan: Plan, job: Job) -> Iterator[str]:
    if job.runner.executor != "test-infra-v2" or not job.container:
        return
    image = job.container.image
    chosen = {"use-custom-docker-registry", "docker-build-dir"} & job.inputs.keys()
    is_ambiguous = may_be_built_by_test_infra(image) and "/" not in image and not chosen
    if is_ambiguous and (plan.root / ".ci/docker/build.sh").exists():
        yield (
            f"since .ci/docker/build.sh exists, test-infra takes '{image}' for an image that this "
            "repository builds, and waits up to two hours for it in ECR. Say which you mean: set "
            f"`with: {{use-custom-docker-registry: true}}` or `false` on '{job.runner.name}'."
        )
