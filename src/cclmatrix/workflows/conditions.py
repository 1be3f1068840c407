"""Decide when a job runs: its `if` expression, and the path filter that `inspect` applies."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from cclmatrix.matrix.plan import FOR_A_BASE_BRANCH, Condition, Rule, Workflow
from cclmatrix.workflows.yamltext import Evaluated, Verbatim, scalar

_LONGEST_LINE = 88
_GLOB_TOKEN = re.compile(r"(?<![^/])\*\*/|\*\*|\[[A-Za-z0-9-]+\]|\\.|.")
_WILDCARDS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*"}
_SPECIAL = frozenset(r".[\()*+?{|^$")


@dataclass(frozen=True)
class Formula:
    """A GitHub expression: operands joined by one operator. With none, there is no condition."""

    operands: tuple[str, ...] = ()
    operator: Literal["&&", "||"] = "&&"

    def __bool__(self) -> bool:
        return bool(self.operands)

    def __str__(self) -> str:
        return f" {self.operator} ".join(self.operands)

    @property
    def evaluated(self) -> Evaluated:
        return Evaluated(f"${{{{ {self} }}}}" if self else "true")

    def operands_for(self, operator: str) -> tuple[str, ...]:
        fits = operator == self.operator or len(self.operands) < 2
        return self.operands if fits else (f"({self})",)

    def folded(self, indent: int) -> Verbatim:
        """What follows `if:`, with one operand to a line when it is long."""
        if len(str(self)) <= _LONGEST_LINE or len(self.operands) == 1:
            return Verbatim(f" {scalar(self.evaluated)}")
        margin = "\n" + " " * indent
        return Verbatim(f" >-{margin}${{{{ {f'{margin}{self.operator} '.join(self.operands)} }}}}")


def all_of(parts: Iterable[Formula | str]) -> Formula:
    return _join(parts, "&&")


def any_of(parts: Iterable[Formula | str]) -> Formula:
    return _join(parts, "||")


def string_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def condition_expression(condition: Condition) -> Formula:
    return all_of(
        [
            *(any_of(map(_rule, group)) for group in condition.when),
            *(f"!({_rule(rule)})" for rule in condition.unless),
            *(any_of(map(condition_expression, group)) for group in condition.either),
        ]
    )


def is_due(condition: Condition, triggered: Formula) -> Evaluated:
    """Evaluates to `true` or `false`, although a raw expression may give any value."""
    expression = all_of([condition_expression(condition), triggered])
    if any(rule.expression for rule in condition.rules):
        expression = all_of([f"!!({expression})"])
    return expression.evaluated


def workflow_condition(workflow: Workflow) -> Formula:
    """The condition that all jobs of the workflow share, apart from the path filter."""
    events = workflow.triggers.events
    parts: list[Formula | str] = []
    if workflow.skip_drafts and "pull_request" in events:
        parts.append("!github.event.pull_request.draft")
    if workflow.skip_fork_schedules and "schedule" in events:
        parts.append(any_of(["github.event_name != 'schedule'", "!github.event.repository.fork"]))
    return all_of(parts)


def gate_name(name: str, workflow: Workflow) -> str:
    """Nothing runs on a skipped draft, so its gate must not report under the required name."""
    if not workflow.skip_drafts or "pull_request" not in workflow.triggers.events:
        return name
    return Evaluated(name + "${{ github.event.pull_request.draft && ' (draft)' || '' }}")


_HEAD_REPOSITORY = "github.event.pull_request.head.repo.full_name"
# The author, not github.actor: a re-run by someone else still has Dependabot's rights.
_AUTHOR = "github.event.pull_request.user.login"


def fork_guard(workflow: Workflow) -> Formula:
    """Holds unless the run is for a pull request that gets no OIDC token and no secrets."""
    ours = any_of(
        ["github.event_name != 'pull_request'", f"{_HEAD_REPOSITORY} == github.repository"]
    )
    return all_of([ours, f"{_AUTHOR} != 'dependabot[bot]'"]) if workflow.skip_dependabot else ours


def untrusted_author(workflow: Workflow) -> Evaluated:
    """Evaluates to 'a fork', to 'Dependabot', or to nothing where `fork_guard` holds."""
    forked = f"github.event_name == 'pull_request' && {_HEAD_REPOSITORY} != github.repository"
    cases = [f"{forked} && 'a fork'"]
    if workflow.skip_dependabot:
        cases.append(f"{_AUTHOR} == 'dependabot[bot]' && 'Dependabot'")
    return any_of([*cases, "''"]).evaluated


def _join(parts: Iterable[Formula | str], operator: Literal["&&", "||"]) -> Formula:
    kept = [Formula((part,)) if isinstance(part, str) else part for part in parts if part]
    if len(kept) == 1:
        return kept[0]
    operands = (operand for part in kept for operand in part.operands_for(operator))
    return Formula(tuple(dict.fromkeys(operands)), operator)


def _rule(rule: Rule) -> Formula:
    labels = "github.event.pull_request.labels.*.name"
    if rule.branches and set(rule.events) & set(FOR_A_BASE_BRANCH):
        where = any_of(all_of([_is_event(e), _on_branch(rule.branches, e)]) for e in rule.events)
    else:
        where = all_of([any_of(map(_is_event, rule.events)), _on_branch(rule.branches, None)])
    return all_of(
        [
            where,
            any_of(_is("github.ref", f"refs/tags/{tag}") for tag in rule.tags),
            any_of(f"contains({labels}, {string_literal(label)})" for label in rule.labels),
            f"({rule.expression})" if rule.expression else "",
        ]
    )


def _is_event(event: str) -> str:
    return f"github.event_name == {string_literal(event)}"


def _on_branch(branches: tuple[str, ...], event: str | None) -> Formula:
    if event == "pull_request":
        return any_of(_is("github.base_ref", branch) for branch in branches)
    ref = "github.event.merge_group.base_ref" if event == "merge_group" else "github.ref"
    return any_of(_is(ref, f"refs/heads/{branch}") for branch in branches)


def _is(context: str, pattern: str) -> str:
    if pattern.endswith("*"):
        return f"startsWith({context}, {string_literal(pattern.rstrip('*'))})"
    return f"{context} == {string_literal(pattern)}"


def filter_lines(patterns: Iterable[str], always: Iterable[str] = ()) -> str:
    """GitHub's path patterns as `take REGEX` or `skip REGEX` lines. The last match decides.

    The files named in `always` are taken whatever the patterns say.
    """
    lines = [
        f"skip {_regex(glob[1:])}\n" if glob.startswith("!") else f"take {_regex(glob)}\n"
        for glob in patterns
    ]
    return "".join([*lines, *(f"take ^{''.join(map(_literal, path))}$\n" for path in always)])


def _regex(glob: str) -> str:
    """For bash in the C locale, where it matches bytes and so takes a name in any encoding."""
    parts: list[str] = []
    can_repeat = False
    for token in _GLOB_TOKEN.findall(glob):
        if token in _WILDCARDS:
            parts.append(_WILDCARDS[token])
            can_repeat = False
        elif token in ("?", "+") and can_repeat:  # as in a regex, unlike in a shell
            parts[-1] = parts[-1] + token if parts[-1].isascii() else f"({parts[-1]}){token}"
            can_repeat = False
        else:
            parts.append(token if token[0] == "[" != token else _literal(token[-1]))
            can_repeat = True
    return "^" + "".join(parts) + "$"


def _literal(character: str) -> str:
    return "\\" + character if character in _SPECIAL else character
