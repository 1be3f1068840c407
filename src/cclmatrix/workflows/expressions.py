"""Build GitHub expressions, and translate a job's condition into one."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from cclmatrix.matrix.plan import FOR_A_BASE_BRANCH, Condition, Rule, Workflow
from cclmatrix.workflows.yamltext import Evaluated, Verbatim, scalar

_LONGEST_LINE = 88


@dataclass(frozen=True)
class Expression:
    """Operands joined by one operator. With none, it is the operator's neutral value."""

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


def all_of(parts: Iterable[Expression | str]) -> Expression:
    return _join(parts, "&&")


def any_of(parts: Iterable[Expression | str]) -> Expression:
    return _join(parts, "||")


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def condition_expression(condition: Condition) -> Expression:
    return all_of(
        [
            *(any_of(map(_rule, group)) for group in condition.when),
            *(f"!({_rule(rule)})" for rule in condition.unless),
        ]
    )


def is_due(condition: Condition) -> Evaluated:
    """Evaluates to `true` or `false`, although a raw expression may give any value."""
    expression = condition_expression(condition)
    if any(rule.expression for group in condition.when for rule in group):
        expression = all_of([f"!!({expression})"])
    return expression.evaluated


def run_is_wanted(workflow: Workflow) -> Expression:
    """What every job of the workflow asks of a run, path filters aside."""
    events = workflow.triggers.events
    parts: list[Expression | str] = []
    if workflow.skip_drafts and "pull_request" in events:
        parts.append("!github.event.pull_request.draft")
    if workflow.skip_fork_schedules and "schedule" in events:
        parts.append(any_of(["github.event_name != 'schedule'", "!github.event.repository.fork"]))
    return all_of(parts)


_HEAD_REPOSITORY = "github.event.pull_request.head.repo.full_name"
# The author, not github.actor: a re-run by someone else still has Dependabot's rights.
_AUTHOR = "github.event.pull_request.user.login"


def token_can_be_had(workflow: Workflow) -> Expression:
    ours = any_of(
        ["github.event_name != 'pull_request'", f"{_HEAD_REPOSITORY} == github.repository"]
    )
    return all_of([ours, f"{_AUTHOR} != 'dependabot[bot]'"]) if workflow.skip_dependabot else ours


def who_gets_no_token(workflow: Workflow) -> Evaluated:
    """Evaluates to 'a fork', to 'Dependabot', or to nothing where `token_can_be_had`."""
    forked = f"github.event_name == 'pull_request' && {_HEAD_REPOSITORY} != github.repository"
    cases = [f"{forked} && 'a fork'"]
    if workflow.skip_dependabot:
        cases.append(f"{_AUTHOR} == 'dependabot[bot]' && 'Dependabot'")
    return any_of([*cases, "''"]).evaluated


def _join(parts: Iterable[Expression | str], operator: Literal["&&", "||"]) -> Expression:
    kept = [Expression((part,)) if isinstance(part, str) else part for part in parts if part]
    if len(kept) == 1:
        return kept[0]
    operands = (operand for part in kept for operand in part.operands_for(operator))
    return Expression(tuple(dict.fromkeys(operands)), operator)


def _rule(rule: Rule) -> Expression:
    labels = "github.event.pull_request.labels.*.name"
    if rule.branches and set(rule.events) & set(FOR_A_BASE_BRANCH):
        where = any_of(all_of([_is_event(e), _on_branch(rule.branches, e)]) for e in rule.events)
    else:
        where = all_of([any_of(map(_is_event, rule.events)), _on_branch(rule.branches, None)])
    return all_of(
        [
            where,
            any_of(_is("github.ref", f"refs/tags/{tag}") for tag in rule.tags),
            any_of(f"contains({labels}, {quoted(label)})" for label in rule.labels),
            f"({rule.expression})" if rule.expression else "",
        ]
    )


def _is_event(event: str) -> str:
    return f"github.event_name == {quoted(event)}"


def _on_branch(branches: tuple[str, ...], event: str | None) -> Expression:
    if event == "pull_request":
        return any_of(_is("github.base_ref", branch) for branch in branches)
    ref = "github.event.merge_group.base_ref" if event == "merge_group" else "github.ref"
    return any_of(_is(ref, f"refs/heads/{branch}") for branch in branches)


def _is(context: str, pattern: str) -> str:
    if pattern.endswith("*"):
        return f"startsWith({context}, {quoted(pattern.rstrip('*'))})"
    return f"{context} == {quoted(pattern)}"
