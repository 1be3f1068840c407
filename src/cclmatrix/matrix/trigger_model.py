"""The keys of `on`, which are GitHub's, and of `when` and `unless`, which are ours."""

from __future__ import annotations

import re
from typing import Annotated, ClassVar

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from cclmatrix.errors import did_you_mean
from cclmatrix.expressions.syntax import parse_expression
from cclmatrix.matrix import raw
from cclmatrix.matrix.section import Section
from cclmatrix.matrix.values import Constant, Line, OneOrMany, RawYaml, line, normalized, text

_CRON_FIELDS = (
    ("minute", 0, 59),
    ("hour", 0, 23),
    ("day", 1, 31),
    ("month", 1, 12),
    ("weekday", 0, 6),
)
_NOT_FOR_THE_GATE = re.compile(r"\b(always|success|failure|cancelled|hashFiles)\s*\(", re.I)
_CRON_NAMES = "JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC|SUN|MON|TUE|WED|THU|FRI|SAT"


def _cron(schedule: str) -> str:
    fields = schedule.split()
    if len(fields) != len(_CRON_FIELDS):
        raise ValueError(f"'{schedule}' needs five fields: minute, hour, day, month, weekday.")
    value = rf"(?:\d+|{_CRON_NAMES})"
    span = rf"(?:\*|{value}(?:-{value})?)(?:/[1-9]\d*)?"
    for typed, (name, lowest, highest) in zip(fields, _CRON_FIELDS, strict=True):
        numbers = map(int, re.findall(r"(?<![/\d])\d+", typed))
        well_formed = re.fullmatch(rf"{span}(?:,{span})*", typed, re.IGNORECASE)
        if not well_formed or not all(lowest <= number <= highest for number in numbers):
            raise ValueError(f"'{typed}' is no {name} ({lowest} to {highest}) in '{schedule}'.")
    return " ".join(fields)


def _ref_pattern(pattern: str) -> str:
    if re.search(r"[*?\[]|^!", pattern.rstrip("*")):
        raise ValueError(
            f"'{pattern}' cannot be tested in a job's `if`. Use a name, or a prefix and '*'."
        )
    return pattern


def _expression(value: object) -> str:
    typed = " ".join(part.strip() for part in text(value).strip().splitlines())
    expression = line(re.sub(r"^\$\{\{(.*)\}\}$", r"\1", typed))
    if expression.lower() in ("true", "false"):  # YAML's booleans, in any case
        return expression.lower()
    code = re.sub(r"'[^']*'", "", expression)
    depths = [code.count("(", 0, end) - code.count(")", 0, end) for end in range(len(code) + 1)]
    if "'" in code or min(depths) < 0 or depths[-1] or re.search(r'"|\{\{|\}\}', code):
        raise ValueError(f"'{typed}' is not one expression. Check its brackets and 'quotes'.")
    return expression


def _job_expression(value: object) -> str:
    expression = _expression(value)
    if found := _NOT_FOR_THE_GATE.search(re.sub(r"'[^']*'", "", expression)):
        raise ValueError(
            f"{found[1]}() cannot be used here: the gate evaluates the condition too. "
            "To run after a failure, use `if-needs`."
        )
    return _accepted(expression, raw.JOB_CONTEXTS)


def _step_expression(value: object) -> str:
    return _accepted(_expression(value), raw.ALL_CONTEXTS)


def _accepted(expression: str, contexts: tuple[str, ...]) -> str:
    if cause := raw.why_github_refuses(parse_expression(expression), contexts, in_an_if=False):
        raise ValueError(f"in '{expression}', {cause}")
    return expression


def _event(value: object) -> str:
    typed = line(value)
    name = normalized(typed).replace("-", "_")
    if name not in OnSpec.model_fields:
        raise ValueError(OnSpec.why_unknown(typed))
    return name


ActivityType = Annotated[Line, AfterValidator(lambda word: normalized(word).replace("-", "_"))]
Event = Annotated[str, BeforeValidator(_event)]
JobExpression = Annotated[str, BeforeValidator(_job_expression)]
StepExpression = Annotated[str, BeforeValidator(_step_expression)]
RefPattern = Annotated[Line, AfterValidator(_ref_pattern)]


class ActivitySpec(Section):
    types: OneOrMany[ActivityType] = ()


class BranchSpec(Section):
    branches: OneOrMany[Constant] = ()
    branches_ignore: OneOrMany[Constant] = ()


class PathSpec(BranchSpec):
    paths: OneOrMany[Line] = ()
    paths_ignore: OneOrMany[Line] = ()


class PushSpec(PathSpec):
    tags: OneOrMany[Constant] = ()
    tags_ignore: OneOrMany[Constant] = ()


class PullRequestSpec(PathSpec, ActivitySpec):
    pass


class MergeGroupSpec(BranchSpec, ActivitySpec):
    pass


class WorkflowRunSpec(BranchSpec, ActivitySpec):
    workflows: OneOrMany[Line] = Field(min_length=1)


class DispatchSpec(Section):
    inputs: dict[Line, RawYaml] = Field({})


class CallSpec(DispatchSpec):
    secrets: dict[Line, RawYaml] = Field({})


class RepositoryDispatchSpec(Section):
    types: OneOrMany[Line] = ()


class CronSpec(Section):
    cron: Annotated[Line, AfterValidator(_cron)]
    timezone: Line | None = None


class OnSpec(Section):
    """What starts the workflow, in GitHub's own syntax."""

    model_config = ConfigDict(alias_generator=str)
    shorthand_types: ClassVar[tuple[str, ...]] = ("string", "array")

    pull_request: PullRequestSpec | None = None
    merge_group: MergeGroupSpec | None = None
    push: PushSpec | None = None
    schedule: OneOrMany[CronSpec] = Field((), min_length=1)
    workflow_dispatch: DispatchSpec | None = None
    workflow_call: CallSpec | None = None
    workflow_run: WorkflowRunSpec | None = None
    repository_dispatch: RepositoryDispatchSpec | None = None
    release: ActivitySpec | None = None
    registry_package: ActivitySpec | None = None
    check_run: ActivitySpec | None = None
    check_suite: ActivitySpec | None = None
    issue_comment: ActivitySpec | None = None
    create: None = None
    deployment: None = None
    deployment_status: None = None
    status: None = None

    @classmethod
    def from_shorthand(cls, value: object) -> dict[str, object]:
        listed = value if isinstance(value, list) else [value]
        return dict.fromkeys(map(_event, listed))

    @classmethod
    def why_unknown(cls, key: str) -> str:
        if normalized(key) == "pull-request-target":
            return (
                "pull_request_target would run a fork's code with this repository's tokens. "
                "Use pull_request, or push the reviewed commit to a branch or tag."
            )
        hint = did_you_mean(key, cls.model_fields) or f" Known: {', '.join(cls.model_fields)}."
        return f"unknown event '{key}'.{hint}"


class RuleSpec(Section):
    """Holds when every key that is given holds; a key holds when one of its values does."""

    event: OneOrMany[Event] = ()
    branch: OneOrMany[RefPattern] = ()
    tag: OneOrMany[RefPattern] = ()
    label: OneOrMany[Line] = Field((), description="A label on the pull request.")
    if_: JobExpression | None = Field(None, description="A GitHub expression.")
