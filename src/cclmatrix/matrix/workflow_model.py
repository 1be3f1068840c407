"""The keys of matrix/NAME.yaml."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, create_model

from cclmatrix.backends import BACKENDS, VENDORS
from cclmatrix.matrix.caches import CacheSpec
from cclmatrix.matrix.plan import Cancel, IfNeeds
from cclmatrix.matrix.section import Section
from cclmatrix.matrix.trigger_model import Event, OnSpec, RuleSpec, StepExpression
from cclmatrix.matrix.values import (
    Constant,
    Duration,
    Index,
    Line,
    Name,
    NamedRequirement,
    OneOrMany,
    ProjectPath,
    PythonVersion,
    RawYaml,
    Text,
    Title,
    TorchRequest,
    Unquoted,
    VariableName,
    boolean,
    line,
    matching,
    normalized,
    one_of,
    toolkit_version,
)
from cclmatrix.retry import RetryPolicy

_GITHUB_VALUE = re.compile(
    r"\$\{\{\s*(var|secret|input)s\.([a-z_]\w*|(?<=inputs\.)[\w-]+)\s*\}\}", re.IGNORECASE
)
_OWN_TOKEN = re.compile(r"\$\{\{\s*github\.token\s*\}\}", re.IGNORECASE)
_NO = re.compile(
    r"|[-+]?0+(\.0*)?|n|f|no+ne|nope|not|never|nil|null|~|-|n/a|(false|no|off)\W*", re.I
)


def _reason(value: object) -> str | None:
    if value is None or (isinstance(value, str) and _NO.fullmatch(value.strip())):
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


def _regular_expression(pattern: str) -> str:
    try:
        matches_anything = re.search(pattern, "")
    except (re.error, OverflowError) as error:
        raise ValueError(f"'{pattern}' is not a regular expression: {error}.") from None
    if matches_anything:
        raise ValueError(f"'{pattern}' matches an empty line. Leave `on` out to retry any failure.")
    return pattern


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
InputName = Annotated[str, matching(r"[A-Za-z_][\w-]*", "an input's name")]
JobKey = Annotated[
    str, matching(r"[A-Za-z_][\w-]*", "a job's key: a letter, then letters, digits, '_' and '-'")
]
Keyword = Annotated[Line, AfterValidator(normalized)]
BackendName = Annotated[str, one_of(*BACKENDS), WithJsonSchema({"enum": [*BACKENDS]})]
_DEVICES = tuple(dict.fromkeys(backend.device for backend in BACKENDS.values()))
Step = dict[Line, RawYaml]


class RetrySpec(Section):
    """Exponential backoff. What is left out keeps the project's value."""

    attempts: int | None = Field(None, ge=1, le=100)
    delay: Duration | None = None
    factor: float | None = Field(None, ge=1, le=100)
    max_delay: Duration | None = None
    jitter: float | None = Field(None, ge=0, le=1)

    def over(self, policy: RetryPolicy) -> RetryPolicy:
        given = self.model_dump(include=set(vars(policy)), exclude_none=True)
        return RetryPolicy(**{**vars(policy), **given})


class ScriptRetrySpec(RetrySpec):
    """Exponential backoff for one script. What is left out keeps the project's value."""

    on: OneOrMany[Annotated[Line, AfterValidator(_regular_expression)]] = Field(
        (), description="Retry only if a line of its output matches one of these expressions."
    )


class EnvSpec(Section):
    """Text, or a value that GitHub holds."""

    shorthand_types: ClassVar[tuple[str, ...]] = ("string", "number", "boolean", "null")

    value: Text = ""
    var: VariableName | None = None
    secret: VariableName | None = None
    input: InputName | None = Field(None, description="An input of a manual or a called run.")
    expression: StepExpression | None = Field(None, description="A GitHub expression.")
    local: Text | None = Field(None, description="The value in a local run.")

    @classmethod
    def from_shorthand(cls, value: object) -> dict[str, object]:
        if isinstance(value, str) and (match := _GITHUB_VALUE.fullmatch(value.strip())):
            return {match[1].lower(): match[2]}
        if isinstance(value, str) and _OWN_TOKEN.fullmatch(value.strip()):
            return {"secret": "GITHUB_TOKEN"}
        return {} if value is None else {"value": value}


def _shell(shell: str) -> str:
    if shell not in ("bash", "sh", "python", "none") and "{0}" not in shell:
        raise ValueError(f"'{shell}' is not bash, sh, python, none or a command that holds {{0}}.")
    return shell


ShellCommand = Annotated[Constant, AfterValidator(_shell)]


class ScriptSpec(Section):
    """Bash, run with -euo pipefail. With a `shell`, it runs as a step of GitHub's does."""

    shorthand_types: ClassVar[tuple[str, ...]] = ("string", "boolean")

    run: Text = ""
    uses: Annotated[str, matching(r"\./(?!.*\.\.).*", "a local action, such as ./ci/setup")] = ""
    retry: Annotated[
        ScriptRetrySpec | None,
        BeforeValidator(_retry, json_schema_input_type=ScriptRetrySpec | bool | int | None),
    ] = None
    name: Constant = ""
    if_: Text = Field("", description="A GitHub expression over env, steps, github and runner.")
    continue_on_error: bool = False
    shell: ShellCommand | None = None
    id: Annotated[str, matching(r"[A-Za-z_][\w-]*", "an id: use letters, digits, '_' and '-'")] = ""
    working_directory: Line = ""
    env: dict[Constant, Text] = Field({}, description="Variables for this script alone.")
    timeout: Timeout | None = None

    @classmethod
    def from_shorthand(cls, value: object) -> dict[str, object]:
        return {"run": value}


class SmokeSpec(Section):
    """One run of the collective suite."""

    shorthand_types: ClassVar[tuple[str, ...]] = ("boolean", "null")

    backend: Name | None = None
    device: Annotated[str, one_of(*_DEVICES), WithJsonSchema({"enum": [*_DEVICES]})] | None = None
    ranks: int | None = Field(None, ge=1, le=4096)
    level: Annotated[Literal["quick", "full"], one_of("quick", "full")] = "quick"
    timeout: Timeout | None = Field(None, description="How long a rank may wait in one operation.")
    import_: OneOrMany[Module] = Field((), description="Modules that register a backend.")
    cases: OneOrMany[Line] = ()


class WatchSpec(Section):
    """Runs each `run` script under `cclmatrix watch`."""

    timeout: Timeout | None = Field(None, description="How long a rank may wait in one operation.")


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


if TYPE_CHECKING:
    _ToolkitKeys = Section
else:  # one for each vendor: cuda, rocm, xpu
    _ToolkitKeys = create_model(
        "_ToolkitKeys",
        __base__=Section,
        **{vendor.toolkit: (OneOrMany[toolkit_version(vendor)], ()) for vendor in VENDORS},
    )


class SelectorSpec(_ToolkitKeys):
    """Picks the targets that have one of the values of each key given."""

    shorthand_types: ClassVar[tuple[str, ...]] = ("string",)

    use: OneOrMany[Name] = Field((), description="A target that project.yaml names.")
    runner: OneOrMany[Name] = ()
    python: OneOrMany[PythonVersion] = ()
    torch: OneOrMany[TorchRequest] = ()
    variant: OneOrMany[Name] = ()

    @classmethod
    def from_shorthand(cls, value: object) -> dict[str, object]:
        return {"use": value} if isinstance(value, str) else super().from_shorthand(value)


class LayerSpec(Section):
    """What the defaults, a workflow, a target, a variant and a stage add to a job, in order."""

    env: dict[VariableName, EnvSpec] = Field({})
    prepare: OneOrMany[ScriptSpec] = Field((), description="Runs before torch is installed.")
    setup: OneOrMany[ScriptSpec] = Field((), description="Runs after torch is installed.")
    always: OneOrMany[ScriptSpec] = Field((), description="Runs last, after a failure too.")
    packages: OneOrMany[NamedRequirement] = Field((), description="Companions from torch's index.")
    first: OneOrMany[Step] = Field((), description="GitHub steps before the checkout.")
    before: OneOrMany[Step] = Field((), description="GitHub steps before the job's own.")
    after: OneOrMany[Step] = Field((), description="GitHub steps after the job's own.")
    checkout: CheckoutSpec | None = None
    shell: ShellCommand | None = Field(None, description="Runs each script as a GitHub step.")
    github: dict[Line, RawYaml] = Field({}, description="Keys of the generated job, as written.")
    cache: OneOrMany[CacheSpec] = Field((), description="What is kept between runs.")
    permissions: dict[Keyword, Keyword] = Field({}, description="Added to the derived ones.")


class ConditionalSpec(LayerSpec):
    """When a target, a variant or a stage runs."""

    events: OneOrMany[Event] = ()
    when: OneOrMany[RuleSpec] = Field((), description="Runs if one of these rules holds.")
    unless: OneOrMany[RuleSpec] = Field((), description="Skipped if one of these rules holds.")
    needs_on: dict[Name, OneOrMany[SelectorSpec]] = Field(
        {}, description="For a stage in `needs`: `all`, or the targets on which it is needed."
    )
    allow_failure: Reason = Field(None, description="Why a failure does not fail the gate.")
    disabled: Reason = Field(None, description="Why it does not run.")
    allow_blind: Reason = Field(None, description="Why it may pass where the watch cannot see.")
    with_: dict[Line, RawYaml] = Field({}, description="Inputs for a test-infra executor.")


class VariantSpec(ConditionalSpec):
    """A named variation of a target."""

    shorthand_types: ClassVar[tuple[str, ...]] = ("null",)


class TargetSpec(ConditionalSpec, SelectorSpec):
    """Where jobs run. Lists of runner, cuda, rocm, python, torch and variant multiply."""

    backend: BackendName | None = Field(None, description="Replaces the workflow's backend.")
    index: OneOrMany[Index] = Field((), description="Where torch comes from, tried in order.")
    container: Line | None = Field(None, description="Replaces the runner's image.")
    image_version: ImageVersion | None = Field(
        None, description="The image's CUDA or ROCm version, where it is not the wheel's."
    )


class StageSpec(ConditionalSpec):
    """What runs on each target."""

    shorthand_types: ClassVar[tuple[str, ...]] = ("null",)

    needs: OneOrMany[Name] = Field((), description="Stages and raw jobs that come first.")
    if_needs: Annotated[IfNeeds, one_of("passed", "failed", "finished")] = "passed"
    once: Annotated[
        TargetSpec | None, BeforeValidator(_switch, json_schema_input_type=TargetSpec | bool | None)
    ] = Field(None, description="One job for the whole workflow: true, or its one target.")
    shards: int = Field(1, ge=1, le=256, description="How many jobs share the stage's tests.")
    smoke: Annotated[OneOrMany[SmokeSpec], BeforeValidator(_smoke)] = ()
    run: OneOrMany[ScriptSpec] = ()
    watch: Annotated[
        WatchSpec | None, BeforeValidator(_switch, json_schema_input_type=WatchSpec | bool | None)
    ] = None
    artifacts: OneOrMany[ProjectPath] = Field((), description="Files for the stages that need it.")
    extras: OneOrMany[Name] = Field((), description="Extras of the wheels that `needs` built.")
    timeout: Timeout = 3600
    runner: Name | None = Field(None, description="Replaces the target's runner.")
    variant: Name | None = Field(None, description="Replaces the target's variant.")
    only: OneOrMany[SelectorSpec] = ()
    exclude: OneOrMany[SelectorSpec] = ()
    ranks: int | None = Field(None, ge=1, le=4096, description="CCL_RANKS, and smoke's default.")
    gpus: int | None = Field(None, ge=0, description="The fewest GPUs that it can run with.")
    nodes: int = Field(1, ge=1, le=4096)


class DefaultsSpec(LayerSpec):
    """The keys that project.yaml may set for every workflow."""

    shorthand_types: ClassVar[tuple[str, ...]] = ("null",)

    backend: (
        Annotated[str, one_of("auto", *BACKENDS), WithJsonSchema({"enum": ["auto", *BACKENDS]})]
        | None
    ) = Field(None, description="`auto` is each target's own.")
    cancel: Annotated[Cancel, one_of("pull-requests", "superseded", "never")] = Field(
        "pull-requests", description="Which runs a newer one cancels."
    )
    forks: Annotated[Literal["pass", "fail"], one_of("pass", "fail")] = Field(
        "pass", description="The gate's verdict when a fork left jobs untested."
    )
    drafts: RunOrSkip = "run"
    fork_schedules: RunOrSkip = Field("run", description="Whether a fork runs the cron too.")
    dependabot: RunOrSkip = Field("run", description="Whether its runs get jobs that need a token.")


class WorkflowSpec(DefaultsSpec):
    """One GitHub workflow."""

    fallbacks: ClassVar[Mapping[str, object]] = {"backend": "auto", "on": {}}
    shorthand_types: ClassVar[tuple[str, ...]] = ()

    name: Title | None = Field(
        None, description="The workflow's title; by default the file's stem."
    )
    output: FileName | None = Field(None, description="Its file in .github/workflows.")
    on: OnSpec
    targets: OneOrMany[TargetSpec] = ()
    exclude: OneOrMany[SelectorSpec] = ()
    variants: dict[Name, VariantSpec] = Field({})
    stages: dict[Name, StageSpec] = Field({})
    jobs: dict[JobKey, dict[Line, RawYaml]] = Field({}, description="Jobs in GitHub's own syntax.")
