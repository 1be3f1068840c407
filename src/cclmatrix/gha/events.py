"""The ways in which a workflow can start, and which of its jobs each one reaches."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from cclmatrix.expressions.evaluate import Context, holds, value_of
from cclmatrix.expressions.syntax import STATUS_CALL
from cclmatrix.expressions.values import (
    HIDDEN,
    ForkName,
    OneOf,
    Partial,
    Uncertainty,
    Unknown,
    Value,
    WithheldSecret,
    as_text,
    either,
    for_each_option,
    one_of,
)
from cclmatrix.gha.model import GitHubJob, GitHubWorkflow, child, entries, scalars, text, texts
from cclmatrix.yamlfile import Node

CALLED = "workflow_call"
# Events whose run belongs to the pull request's merge ref, and gets no token for a fork.
PULL_REQUEST_EVENTS = ("pull_request", "pull_request_review", "pull_request_review_comment")

_MAX_EVENTS = 64  # GitHub has fewer
_LOOKS_FOR_A_FORK = re.compile(r"fork|head\.repo|head_repo|author_association|secrets\.", re.I)
_LITERAL_START = re.compile(r"(?:[^*?+\[\\](?!\?))*")


@dataclass(frozen=True, kw_only=True, eq=False)
class RunKind:
    """One kind of run: an event, and whether a fork's pull request caused it."""

    event: str
    fork: bool = False
    context: Context


def run_kinds(workflow: GitHubWorkflow) -> Iterator[RunKind]:
    for event, settings in itertools.islice(workflow.events.items(), _MAX_EVENTS):
        github = (
            Unknown(Uncertainty.RUN, "github")
            if event == CALLED
            else _github(event, settings, None)
        )
        context = {"github": github, "inputs": _inputs(event, settings)}
        yield RunKind(event=event, context=context)
        if event in (*PULL_REQUEST_EVENTS, "pull_request_target"):
            context = {**context, **from_a_fork(event, settings)}
            yield RunKind(event=event, fork=True, context=context)


def from_a_fork(event: str, settings: Node | None = None) -> Context:
    github = _github(event, settings, _fork_pull_request())
    if event in PULL_REQUEST_EVENTS:
        return {"github": github, "secrets": WithheldSecret()}
    return {"github": github}


def _pushed_refs(settings: Node | None) -> list[str]:
    """The refs for which `on.push` starts a run, as GitHub's filter patterns."""
    filters = entries(settings)
    kinds = {"branches": "refs/heads/", "tags": "refs/tags/"}
    named = [kind for kind in kinds if kind in filters or f"{kind}-ignore" in filters]
    return [
        kinds[kind] + pattern
        for kind in named or kinds
        for pattern in texts(filters.get(kind)) or ["**"]
        if not pattern.startswith("!") and "**" not in texts(filters.get(f"{kind}-ignore"))
    ]


def reached_jobs(
    workflow: GitHubWorkflow, context: Context
) -> dict[GitHubJob, tuple[Value, Context]]:
    """For each job that is not surely skipped: whether it runs, and its context."""
    reached: dict[GitHubJob, tuple[Value, Context]] = {}
    results: dict[str, Value] = {}
    awaited = {name for job in workflow.jobs.values() for name in job.needs}
    for job in workflow.in_dependency_order:
        needs = {name: results.get(name, HIDDEN) for name in job.needs}
        own: dict[str, Value] = {**context, "needs": needs}
        condition = text(job.node, "if")
        upstream = [reached.get(workflow.jobs[name]) for name in needs if name in workflow.jobs]
        if None in upstream:
            overrides = {**own, "success()": False}
            runs = bool(STATUS_CALL.search(condition)) and holds(condition, overrides)
        else:
            runs = holds(condition, own)
        if runs is False:
            results[job.name.lower()] = {"result": "skipped", "outputs": {}}
            continue
        if not STATUS_CALL.search(condition):
            runs = one_of([runs, *(found[0] for found in upstream if found)], Uncertainty.NONE)
        reached[job] = (runs, own)
        if job.name.lower() in awaited:
            outputs = {"outputs": _outputs(job, own)}
            results[job.name.lower()] = Partial(Unknown(Uncertainty.RUN), outputs)
    return reached


def _outputs(job: GitHubJob, context: Context) -> Value:
    declared = entries(job.node, "outputs")
    rest = Unknown(Uncertainty.STATE, f"needs.{job.name}.outputs")
    for_a_fork = isinstance(context.get("secrets"), WithheldSecret)
    # A script that looks for a fork may be a guard, though we cannot tell which way it answers.
    if declared and for_a_fork and any(_LOOKS_FOR_A_FORK.search(s.text) for s in scalars(job.node)):
        rest = HIDDEN
    inside = {**context, "steps": Unknown(rest.uncertainty, "steps"), "matrix": HIDDEN}
    known = {name.lower(): as_text(value_of(node, inside)) for name, node in declared.items()}
    return Partial(rest, known)


def at_ref(ref: Value) -> dict[str, Value]:
    """The keys of `github` that follow from the run's ref."""

    def name(ref: Value) -> Value:
        if isinstance(ref, Unknown):
            return Unknown(
                Uncertainty.RUN, "github.ref_name", "".join(ref.prefix.split("/", 2)[2:])
            )
        return str(ref).split("/", 2)[-1]

    def kind(ref: Value) -> Value:
        start = ref.prefix if isinstance(ref, Unknown) else str(ref)
        return "tag" if start.startswith("refs/tags/") else "branch"

    return {
        "ref": ref,
        "ref_name": for_each_option(name, ref),
        "ref_type": for_each_option(kind, ref),
    }


def ref_patterns(event: str, settings: Node | None) -> list[str] | None:
    """The refs that an event's runs belong to, as GitHub's patterns. None: the default branch."""
    if event == "push":
        return _pushed_refs(settings)
    if event in PULL_REQUEST_EVENTS:
        # Once a pull request is merged, its `closed` run belongs to the base branch.
        closed = "closed" in texts(child(settings, "types"))
        return ["refs/pull/*/merge", *["refs/heads/**"] * closed]
    if event == "merge_group":
        bases = [b for b in texts(child(settings, "branches")) if not b.startswith("!")]
        return [f"refs/heads/gh-readonly-queue/{base}/**" for base in bases] or [
            "refs/heads/gh-readonly-queue/**"
        ]
    if event == "release":
        return ["refs/tags/**"]
    if event in ("workflow_dispatch", "create", "deployment", "deployment_status"):
        return ["refs/heads/**", "refs/tags/**"]
    return None


def ref_matching(pattern: str) -> Value:
    start = _LITERAL_START.match(pattern)
    assert start
    return pattern if start[0] == pattern else Unknown(Uncertainty.RUN, "github.ref", start[0])


def _github(event: str, settings: Node | None, pull_request: Value) -> Value:
    payload: dict[str, Value] = {}
    if pull_request or not event.startswith("pull_request"):
        payload["pull_request"] = pull_request
    if event != "workflow_dispatch":
        payload["inputs"] = None
    refs = map(ref_matching, ref_patterns(event, settings) or ["refs/heads/**"])
    known: dict[str, Value] = {
        "event_name": event,
        "event": Partial(Unknown(Uncertainty.RUN, "github.event"), payload),
        **at_ref(one_of(refs, Uncertainty.RUN)),
    }
    if pull_request:
        known["actor"] = ForkName("an outsider")
    return Partial(Unknown(Uncertainty.RUN, "github"), known)


def _fork_pull_request() -> Value:
    def partial(name: str, known: dict[str, Value]) -> Partial:
        return Partial(Unknown(Uncertainty.RUN, f"github.event.pull_request{name}"), known)

    theirs = ForkName("a fork")
    names = ("full_name", "id", "node_id", "owner", "url", "html_url", "clone_url", "git_url")
    repository = partial(".head.repo", {"fork": True, **dict.fromkeys(names, theirs)})
    head = partial(".head", {"repo": repository, "label": theirs, "user": theirs})
    return partial("", {"head": head, "user": theirs})


def _inputs(event: str, settings: Node | None) -> Value:
    if event == CALLED:
        return Unknown(Uncertainty.HIDDEN, "inputs")
    inputs: dict[str, Value] = {}
    for name, declared in entries(settings, "inputs").items():
        options = tuple(texts(child(declared, "options")))
        if text(declared, "type") == "boolean":
            inputs[name.lower()] = either(Uncertainty.RUN)
        elif options:
            inputs[name.lower()] = one_of(options, Uncertainty.RUN)
        else:
            typed = Unknown(Uncertainty.RUN, f"inputs.{name}")
            default = text(declared, "default")
            inputs[name.lower()] = OneOf(Uncertainty.RUN, (default, typed)) if default else typed
    return inputs
