"""The keys of matrix/NAME.yaml."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from cclmatrix.matrix.project_model import RetrySpec
from cclmatrix.matrix.section import Section
from cclmatrix.matrix.trigger_model import Event, OnSpec, RuleSpec
from cclmatrix.matrix.values import (
    Constant,
    CudaVersion,
    Duration,
    Index,
    Line,
    Name,
    OneOrMany,
    ProjectPath,
    PythonVersion,
    RawYaml,
    Requirement,
    RocmVersion,
    Text,
    TorchRequest,
    Unquoted,
    VariableName,
    boolean,
    line,
    matching,
    one_of,
)

_GITHUB_VALUE = re.compile(r"\$\{\{\s*(var|secret)s\.(\w+)\s*\}\}", re.IGNORECASE)


def _reason(value: object) -> str | None:
    if value is None or boolean(value) is False:
        return None
    if boolean(value):
        raise ValueError("give the reason instead of 'true'. `list` and the gate show it.")
    return line(" ".join(value.split()) if isinstance(value, str) else value)


def _switch(value: object) -> object:
    """`true` stands for a section with every default, and `false` for none."""
    return {True: {}, False: None}[choice] if (choice := boolean(value)) is not None else value


def _smoke(value: object) -> object:
    return {} if value is None else _switch(value)


def _retry(value: object) -> object:
    return (
        {"attempts": value} if isinstance(value, Unquoted) and value.isdigit() else _switch(value)
    )


def _positive(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("a timeout must be longer than 0 s.")
    return seconds


Reason = Annotated[
    str | None, BeforeValidator(_reason), WithJsonSchema({"type": ["string", "boolean"]})
]
Timeout = Annotated[Duration, AfterValidator(_positive)]
RunOrSkip = Annotated[Literal["run", "skip"], one_of("run", "skip")]
Module = Annotated[str, matching(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", "a module's name")]
ImageVersion = Annotated[Line, matching(r"\d[\w.-]*", "a version, such as 12.8")]
FileName = Annotated[str, matching(r"\w[\w.-]*\.ya?ml", "a file name that ends in .yml")]
Step = dict[Line, RawYaml]


class EnvSpec(Section):
    """Text, or a variable or secret that GitHub holds."""

    shorthand_types: ClassVar[tuple[str, ...]] = ("string", "number", "boolean", "null")

    value: Text = ""
    var: VariableName | None = None
    secret: VariableName | None = None
    local: Text | None = Field(None, description="The value in a local run.")

    @classmethod
    def from_shorthand(cls, value: object) -> dict[str, object]:
        if isinstance(value, str) and (match := _GITHUB_VALUE.fullmatch(value.strip())):
            return {match[1].lower(): match[2]}
        return {} if value is None else {"value": value}


class ScriptSpec(Section):
    """Bash, run with -euo pipefail."""

    shorthand_types: ClassVar[tuple[str, ...]] = ("string", "boolean")

    run: Text
    retry: Annotated[
        RetrySpec | None,
        BeforeValidator(_retry, json_schema_input_type=RetrySpec | bool | int | None),
    ] = None

    @classmethod
    def from_shorthand(cls, value: object) -> dict[str, object]:
        return {"run": value}


class SmokeSpec(Section):
    """One run of the collective suite."""

    shorthand_types: ClassVar[tuple[str, ...]] = ("boolean", "null")

    backend: Name | None = None
    device: Annotated[Literal["cpu", "cuda"], one_of("cpu", "cuda")] | None = None
    ranks: int | None = Field(None, ge=1, le=4096)
    level: Annotated[Literal["quick", "full"], one_of("quick", "full")] = "quick"
    timeout: Timeout | None = Field(None, description="How long a rank may wait in one operation.")
    import_: OneOrMany[Module] = Field((), description="Modules that register a backend.")
    cases: OneOrMany[Line] = ()


class CheckoutSpec(Section):
    fetch_depth: int | None = Field(None, ge=0)
    submodules: (
        Annotated[
            Literal["true", "false", "recursive"],
            one_of("true", "false", "recursive"),
            WithJsonSchema({"enum": [True, False, "true", "false", "recursive"]}),
        ]
        | None
    ) = None
    lfs: bool = False


class SelectorSpec(Section):
    """Picks the targets that have one of the values of each key given."""

    runner: OneOrMany[Name] = ()
    cuda: OneOrMany[CudaVersion] = ()
    rocm: OneOrMany[RocmVersion] = ()
    python: OneOrMany[PythonVersion] = ()
    torch: OneOrMany[TorchRequest] = ()
    variant: OneOrMany[Name] = ()


class LayerSpec(Section):
    """What a workflow, a target, a variant and a stage each add to a job, in that order."""

    env: dict[VariableName, EnvSpec] = Field({})
    prepare: OneOrMany[ScriptSpec] = Field((), description="Runs before torch is installed.")
    setup: OneOrMany[ScriptSpec] = Field((), description="Runs after torch is installed.")
    packages: OneOrMany[Requirement] = Field((), description="Companions from torch's index.")
    before: OneOrMany[Step] = Field((), description="GitHub steps before the job's own.")
    after: OneOrMany[Step] = Field((), description="GitHub steps after the job's own.")
    checkout: CheckoutSpec | None = None


class ConditionalSpec(LayerSpec):
    """When a target, a variant or a stage runs."""

    events: OneOrMany[Event] = ()
    when: OneOrMany[RuleSpec] = Field((), description="Runs if one of these rules holds.")
    unless: OneOrMany[RuleSpec] = Field((), description="Skipped if one of these rules holds.")
    allow_failure: Reason = Field(None, description="Why a failure does not fail the gate.")
    disabled: Reason = Field(None, description="Why it does not run.")
    with_: dict[Line, RawYaml] = Field({}, description="Inputs for a test-infra executor.")


class VariantSpec(ConditionalSpec):
    """A named variation of a target."""

    shorthand_types: ClassVar[tuple[str, ...]] = ("null",)


class TargetSpec(ConditionalSpec, SelectorSpec):
    """Where jobs run. Lists of runner, cuda, rocm, python, torch and variant multiply."""

    fallbacks: ClassVar[Mapping[str, object]] = {"runner": []}

    runner: OneOrMany[Name]
    index: OneOrMany[Index] = Field((), description="Where torch comes from, tried in order.")
    container: Line | None = Field(None, description="Replaces the runner's image.")
    image_version: ImageVersion | None = Field(
        None, description="The image's CUDA or ROCm version, where it is not the wheel's."
    )


class StageSpec(ConditionalSpec):
    """What runs on each target."""

    shorthand_types: ClassVar[tuple[str, ...]] = ("null",)

    needs: OneOrMany[Name] = ()
    smoke: Annotated[OneOrMany[SmokeSpec], BeforeValidator(_smoke)] = ()
    run: OneOrMany[ScriptSpec] = ()
    artifacts: OneOrMany[ProjectPath] = Field((), description="Files for the stages that need it.")
    extras: OneOrMany[Name] = Field((), description="Extras of the wheels that `needs` built.")
    timeout: Timeout = 3600
    runner: Name | None = Field(None, description="Replaces the target's runner.")
    only: OneOrMany[SelectorSpec] = ()
    exclude: OneOrMany[SelectorSpec] = ()
    ranks: int | None = Field(None, ge=1, le=4096, description="CCL_RANKS, and smoke's default.")
    gpus: int | None = Field(None, ge=0, description="The fewest GPUs that it can run with.")
    nodes: int = Field(1, ge=1, le=4096)


class WorkflowSpec(LayerSpec):
    """One GitHub workflow."""

    fallbacks: ClassVar[Mapping[str, object]] = {"backend": "gloo", "on": {}, "targets": []}

    backend: Annotated[Literal["gloo", "nccl", "rccl"], one_of("gloo", "nccl", "rccl")]
    name: Constant | None = Field(
        None, description="The workflow's title; by default the file's stem."
    )
    output: FileName | None = Field(None, description="Its file in .github/workflows.")
    on: OnSpec
    targets: OneOrMany[TargetSpec]
    exclude: OneOrMany[SelectorSpec] = ()
    variants: dict[Name, VariantSpec] = Field({})
    stages: dict[Name, StageSpec] = Field({})
    forks: Annotated[Literal["pass", "fail"], one_of("pass", "fail")] = Field(
        "pass", description="The gate's verdict when a fork left jobs untested."
    )
    drafts: RunOrSkip = "run"
    fork_schedules: RunOrSkip = Field("run", description="Whether a fork runs the cron too.")
    dependabot: RunOrSkip = Field("run", description="Whether its runs get jobs that need a token.")
