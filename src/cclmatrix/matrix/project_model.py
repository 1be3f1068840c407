"""The keys of matrix/project.yaml."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from cclmatrix.matrix.plan import Executor, NightlyAge
from cclmatrix.matrix.section import Section
from cclmatrix.matrix.values import (
    Constant,
    Days,
    Duration,
    Line,
    Name,
    OneOrMany,
    RawYaml,
    Requirement,
    VariableName,
    matching,
    one_of,
)
from cclmatrix.matrix.workflow_model import DefaultsSpec, RetrySpec, TargetSpec

ExecutorName = Annotated[Executor, one_of("plain", "test-infra-v2", "test-infra-v3")]
RoleArn = Annotated[
    str, matching(r"arn:aws[\w-]*:iam::\d{12}:role/[\w+=,.@/-]+", "the ARN of an IAM role")
]
Region = Annotated[str, matching(r"[a-z]+(-[a-z]+)+-\d+", "an AWS region, such as us-east-1")]
Registry = Annotated[
    str, matching(r"[a-z\d-]+(\.[a-z\d-]+)*(:\d+)?", "a registry's host, such as nvcr.io")
]
Size = Annotated[str, matching(r"[1-9]\d*[mgMG][bB]?", "a size, such as 8g")]


class AwsSpec(Section):
    """A role that the job assumes by OIDC."""

    role: RoleArn
    region: Region
    duration: Duration | None = Field(None, description="How long the credentials last.")


class LoginSpec(Section):
    """How a runner signs in to a registry, to pull a private image."""

    username: Constant
    secret: VariableName = Field(description="The name of the secret that holds the password.")


class RunnerSpec(Section):
    """A kind of machine."""

    fallbacks: ClassVar[Mapping[str, object]] = {"labels": "unknown"}

    labels: OneOrMany[Constant] = Field((), description="GitHub's runs-on.")
    group: Constant | None = Field(None, description="A runner group, with or without labels.")
    executor: ExecutorName = "plain"
    gpus: int = Field(0, ge=0, description="GPUs on each node.")
    container: Line | None = Field(
        None, description="An image. May hold {cuda}, {rocm}, {python}, {torch} or {tree:FOLDER}."
    )
    container_options: OneOrMany[Constant] = Field((), description="More flags for the container.")
    devices: bool = Field(True, description="Whether a container gets the vendor's device flags.")
    shm_size: Size = "8g"
    aws: AwsSpec | None = None
    environment: Constant | None = Field(None, description="A GitHub deployment environment.")
    with_: dict[Line, RawYaml] = Field({}, description="Inputs for a test-infra executor.")
    launcher: Annotated[Literal["slurm"], one_of("slurm")] | None = None
    partition: Line | None = Field(None, description="Slurm's partition.")
    account: Line | None = Field(None, description="Slurm's account.")
    launcher_flags: OneOrMany[Line] = Field((), description="More flags for the allocation.")


class NightlyAgeSpec(Section):
    """How old the wheel that `torch: nightly` finds may be."""

    warn: Days = Field(NightlyAge.warn, json_schema_extra={"default": "4d"})
    fail: Days = Field(NightlyAge.fail, json_schema_extra={"default": "3w"})


class ProjectSpec(Section):
    """What every workflow shares."""

    fallbacks: ClassVar[Mapping[str, object]] = {"tool": "."}

    tool: Requirement = Field(description="How a runner installs cclmatrix: a pip requirement.")
    runners: dict[Name, RunnerSpec] = Field(min_length=1)
    targets: dict[Name, TargetSpec] = Field({}, description="Targets that workflows use by name.")
    defaults: DefaultsSpec = Field(default_factory=DefaultsSpec.model_construct)
    registries: dict[Registry, LoginSpec] = Field({}, description="Logins, by registry's host.")
    retry: RetrySpec = Field(default_factory=RetrySpec.model_construct)
    nightly_age: NightlyAgeSpec = Field(default_factory=NightlyAgeSpec.model_construct)
    gate_labels: OneOrMany[Constant] = Field(
        ("ubuntu-24.04",), min_length=1, description="Where gates and path filters run."
    )
