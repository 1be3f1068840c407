"""Notice where a run on `pull_request_target` takes in the pull request's own code."""

from __future__ import annotations

import re
from dataclasses import replace

from cclmatrix.errors import Place
from cclmatrix.expressions.evaluate import Context, interpolate
from cclmatrix.expressions.values import Foreign, Unknown, Value, options_of
from cclmatrix.permissions.inputs import Call
from cclmatrix.permissions.needs import FORK_CODE, NOTHING, Force, Link, Need, Needs

_HEAD = (
    r"pull_request\.(?:head\.sha|merge_commit_sha)|pull/\S{0,3}\{\{[^}]{0,99}\}\}/(?:head|merge)"
)
_IS_HEAD = re.compile(_HEAD)
_SWITCHES = re.compile(
    rf"\bgh pr checkout\b|\bgit (?:checkout|merge|reset|switch) .{{0,99}}(?:{_HEAD})"
)
# Reading a fork's files, with git or grep, is what the event is for.
_RUNS_THE_TREE = re.compile(
    r"(?:^|[;&|(] *|\b(?:sudo|then|do|time) +)(?:\./|(?:make|cmake|ninja|bazel|npm|npx|yarn|pnpm"
    r"|bun|pip3? install(?= +(?:-[er] |\.))|uv|poetry|python[\d.]*|pytest|tox|nox|bash|sh|source"
    r"|node|cargo|go|mvn|gradle|dotnet|bundle|rake|pre-commit|terraform|docker build|just)\b)",
    re.MULTILINE,
)


def trusts_a_fork(context: Context) -> bool:
    github = context.get("github")
    return isinstance(github, dict) and github.get("event_name") == "pull_request_target"


def checks_out_the_fork(call: Call) -> bool:
    repositories, refs = (options_of(call.inputs.get(name)) for name in ("repository", "ref"))
    return any(isinstance(name, Foreign) for name in repositories) or any(map(_is_head, refs))


def switches_to_the_fork(script: str, context: Context) -> bool:
    value = interpolate(script, context)
    return bool(_SWITCHES.search(value.name if isinstance(value, Unknown) else script))


def runs_the_tree(script: str) -> bool:
    return bool(_RUNS_THE_TREE.search("\n".join(map(str.strip, script.splitlines()))))


def fork_code_runs(checkout: Place | None, step: Place) -> Needs:
    if checkout is None:
        return NOTHING
    chain = [Link(place=checkout, text="checks out the pull request's code")]
    if step != checkout:
        chain.append(Link(place=step, text="runs it"))
    return Needs((Need(scope=FORK_CODE, level="", chain=tuple(chain)),))


def is_run(needs: Needs) -> bool:
    return any(need.scope == FORK_CODE for need in needs.found)


def held_back(needs: Needs) -> Needs:
    """Whether the fork's code runs is now someone's decision."""
    return needs.each(
        lambda need: (
            replace(need, force=min(need.force, Force.POSSIBLE))
            if need.scope == FORK_CODE
            else need
        )
    )


def _is_head(ref: Value) -> bool:
    return isinstance(ref, Unknown) and bool(_IS_HEAD.search(ref.name))
