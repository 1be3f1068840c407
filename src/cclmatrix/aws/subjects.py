"""Which `sub` claims the tokens for each AWS role can carry."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from cclmatrix.expressions.evaluate import Context
from cclmatrix.expressions.values import (
    Partial,
    Unknown,
    Value,
    as_written,
    member,
    options_of,
    truth,
)
from cclmatrix.gha.events import CALLED, at_ref, ref_matching, ref_patterns, run_kinds
from cclmatrix.gha.model import GitHubWorkflow, scalars
from cclmatrix.permissions.walk import Walker

DEFAULT_AUDIENCE = "sts.amazonaws.com"

_ANY_OTHER = "\x00"  # in a ref, a name that no condition mentions
_REF_CONSTANT = re.compile(r"github\.ref(_name)?(?: *[=!]= *|, *)'([^']+)'|'(refs/[^'{]+)'")
_DIFFERS_BY_FILE = re.compile(r"\$\{\{ (?!secrets\.|vars\.)")
_FILTER_SYNTAX = re.compile(r"\*+|(\[[^\]]*\]|\\?.)([?+]?)")


@dataclass(frozen=True, kw_only=True, order=True)
class Assumption:
    """One way in which a job assumes a role."""

    role: str  # as written, which may be an expression
    audience: str
    suffix: str  # of `sub`, after the repository; with IAM's wildcards * and ?
    workflow: str
    job: str
    event: str


@dataclass(frozen=True, kw_only=True)
class _Use:
    job: str
    role: str
    audience: str
    environment: str | None


class Subjects:
    def __init__(
        self, walker: Walker, workflows: dict[str, GitHubWorkflow], default_branch: str
    ) -> None:
        self._walker = walker
        self._workflows = workflows
        self._default_branch = default_branch
        self._named_refs = sorted(
            {f"refs/heads/{default_branch}", *_named_refs(workflows.values())}
        )

    def assumptions(self) -> list[Assumption]:
        found = {
            Assumption(
                role=f"{use.role} in {name}" if _DIFFERS_BY_FILE.search(use.role) else use.role,
                audience=use.audience,
                suffix=_suffix(use, kind.event, ref),
                workflow=name,
                job=use.job,
                event=kind.event,
            )
            for name, workflow in self._workflows.items()
            for kind in run_kinds(workflow)
            if kind.event != CALLED and not kind.fork
            for ref, use in self._on_event(workflow, kind.event, kind.context)
        }
        return sorted(found)

    def _on_event(
        self, workflow: GitHubWorkflow, event: str, run: Context
    ) -> Iterator[tuple[str, _Use]]:
        default = f"refs/heads/{self._default_branch}"
        patterns = ref_patterns(event, workflow.events[event])
        found = [
            pair
            for pattern in ([default] if patterns is None else patterns)
            for pair in self._on_refs(workflow, run, pattern)
        ]
        if event != "workflow_dispatch":
            yield from found
            return
        # A dispatch may name any ref, and trusting them all would trust whoever can push one.
        on_default = self._uses(workflow, run, default)
        yield from ((default, use) for use in on_default)
        for ref, use in found:
            if use not in on_default or ref not in ("refs/heads/*", "refs/tags/*"):
                yield ref, use

    def _on_refs(
        self, workflow: GitHubWorkflow, run: Context, pattern: str
    ) -> Iterator[tuple[str, _Use]]:
        """The whole pattern for a job that runs on all of it, else the refs that `if` lets by."""
        whole = iam_pattern(pattern)
        left = self._uses(workflow, run, ref_matching(pattern))
        if not left:
            return
        on_any = self._uses(workflow, run, re.sub(r"[*?]", _ANY_OTHER, whole))
        yield from ((whole, use) for use in on_any)
        narrowed = set(on_any)
        for ref in (ref + end for ref in self._named_refs for end in ("", "*")):
            if left - on_any and fnmatchcase(ref, whole):
                for use in self._uses(workflow, run, ref.replace("*", _ANY_OTHER)) - on_any:
                    narrowed.add(use)
                    yield ref, use
        yield from ((whole, use) for use in left - narrowed)

    def _uses(self, workflow: GitHubWorkflow, run: Context, ref: Value) -> set[_Use]:
        github = run["github"]
        event = member(github, "event")
        assert isinstance(github, Partial) and isinstance(event, Partial)
        repository = Partial(event.rest, {"default_branch": self._default_branch})
        known = {**at_ref(ref), "event": Partial(event.rest, {**event, "repository": repository})}
        context = {**run, "github": Partial(github.rest, {**github, **known})}
        return {
            _Use(
                job=job.name,
                role=_written(role),
                audience=_written(audience) if truth(audience) is not False else DEFAULT_AUDIENCE,
                environment=_environment(environment),
            )
            for job, needs in self._walker.workflow_needs(workflow, [context])[0].items()
            for need in needs.found
            if need.aws
            for role in options_of(need.aws.role)
            if truth(role) is not False
            for audience in options_of(need.aws.audience)
            for environment in options_of(need.aws.environment)
        }


def iam_pattern(pattern: str) -> str:
    """The narrowest IAM pattern that takes every ref that GitHub's filter takes."""

    def translate(match: re.Match[str]) -> str:
        if not match[1] or match[2] == "?":
            return "*"
        one = "?" if match[1].startswith("[") else match[1][-1]
        return one + "*" * bool(match[2])

    return re.sub(r"\*+", "*", _FILTER_SYNTAX.sub(translate, pattern))


def _named_refs(workflows: Iterable[GitHubWorkflow]) -> Iterator[str]:
    for scalar in (scalar for workflow in workflows for scalar in scalars(workflow.node)):
        for short, name, ref in _REF_CONSTANT.findall(scalar.text):
            if short:
                yield from (f"refs/heads/{name}", f"refs/tags/{name}")
            else:
                yield ref or name


def _suffix(use: _Use, event: str, ref: str) -> str:
    if use.environment:
        return f"environment:{use.environment}"
    return "pull_request" if event in ("pull_request", "pull_request_target") else f"ref:{ref}"


def _environment(name: Value) -> str | None:
    if truth(name) is False:
        return None
    written = f"{name.prefix}*" if isinstance(name, Unknown) else str(name)
    return re.sub(f"{_ANY_OTHER}+", "*", written.replace(":", "%3A"))


def _written(value: Value) -> str:
    return as_written(value).replace(_ANY_OTHER, "*")
