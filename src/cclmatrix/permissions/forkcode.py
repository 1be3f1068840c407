"""On `pull_request_target`: whether a job runs a fork's code, and whether it waits for approval."""

from __future__ import annotations

import re
from dataclasses import replace

from cclmatrix.errors import Place
from cclmatrix.expressions.evaluate import Context, interpolate, value_of
from cclmatrix.expressions.values import ForkName, Unknown, Value, options_of
from cclmatrix.gha.model import GitHubJob, GitHubWorkflow, scalars, text
from cclmatrix.permissions.needs import FORK_CODE, NO_NEEDS, Hop, Necessity, Need, Needs
from cclmatrix.permissions.table import Uses

_HEAD = (
    r"pull_request\.(?:head\.sha|merge_commit_sha)|pull/\S{0,3}\{\{[^}]{0,99}\}\}/(?:head|merge)"
)
_IS_HEAD = re.compile(_HEAD)
_SWITCHES = re.compile(
    rf"\bgh pr checkout\b|\bgit (?:checkout|merge|reset|switch) .{{0,99}}(?:{_HEAD})"
)
# Reading a fork's files, with git or grep, is what the event is for.
_RUNS_CHECKED_OUT_CODE = re.compile(
    r"(?:^|[;&|(] *|\b(?:sudo|then|do|time) +)(?:\./|(?:make|cmake|ninja|bazel|npm|npx|yarn|pnpm"
    r"|bun|pip3? install(?= +(?:-[er] |\.))|uv|poetry|python[\d.]*|pytest|tox|nox|bash|sh|source"
    r"|node|cargo|go|mvn|gradle|dotnet|bundle|rake|pre-commit|terraform|docker build|just)\b)",
    re.MULTILINE,
)
_APPROVAL = re.compile(r"label|author_association|collaborator|permission|approv|member", re.I)


def on_pull_request_target(context: Context) -> bool:
    github = context.get("github")
    return isinstance(github, dict) and github.get("event_name") == "pull_request_target"


def checks_out_the_fork(call: Uses) -> bool:
    repositories, refs = (options_of(call.inputs.get(name)) for name in ("repository", "ref"))
    return any(isinstance(name, ForkName) for name in repositories) or any(map(_is_head, refs))


def switches_to_the_fork(script: str, context: Context) -> bool:
    value = interpolate(script, context)
    return bool(_SWITCHES.search(value.name if isinstance(value, Unknown) else script))


def runs_checked_out_code(script: str) -> bool:
    return bool(_RUNS_CHECKED_OUT_CODE.search("\n".join(map(str.strip, script.splitlines()))))


def fork_code_runs(checkout: Place | None, step: Place) -> Needs:
    if checkout is None:
        return NO_NEEDS
    chain = [Hop(place=checkout, text="checks out the pull request's code")]
    if step != checkout:
        chain.append(Hop(place=step, text="runs it"))
    return Needs((Need(scope=FORK_CODE, level="", chain=tuple(chain)),))


def is_run(needs: Needs) -> bool:
    return any(need.scope == FORK_CODE for need in needs.found)


def behind_approval(needs: Needs) -> Needs:
    """The fork's code runs only if someone approves."""
    return needs.each(
        lambda need: (
            replace(need, necessity=min(need.necessity, Necessity.POSSIBLE))
            if need.scope == FORK_CODE
            else need
        )
    )


def _is_head(ref: Value) -> bool:
    return isinstance(ref, Unknown) and bool(_IS_HEAD.search(ref.name))


def waits_for_approval(job: GitHubJob, workflow: GitHubWorkflow, context: Context) -> bool:
    names = {job.name.lower()}
    upstream = []
    for each in reversed(workflow.in_dependency_order):
        if each.name.lower() in names:
            upstream.append(each)
            names.update(each.needs)
    # The job's first step may check who asks, and so may anything that the job waits for.
    conditions = [text(each.node, "if") for each in upstream]
    conditions += (f"{step.uses} {text(step.node, 'if')}" for step in job.steps[:1])
    conditions += (scalar.text for each in upstream[1:] for scalar in scalars(each.node))
    types = [scalar.text for scalar in scalars(workflow.events.get("pull_request_target"))]
    return (
        any(_has_an_environment(each, context) for each in upstream)
        or any(map(_APPROVAL.search, conditions))
        or ("labeled" in types and not {"opened", "synchronize"} & set(types))
    )


def _has_an_environment(job: GitHubJob, context: Context) -> bool:
    """A called workflow often takes the name as an input, and an empty one is no environment."""
    return job.environment is not None and value_of(job.environment, context) not in ("", None)
