"""A job's `if` as `events`, `when`, `unless` and `if-needs`."""

from __future__ import annotations

from collections.abc import Collection

from cclmatrix.expressions.syntax import Constant, Lookup, Operation, Tree, parse_expression
from cclmatrix.importer import rewrite
from cclmatrix.importer.rewrite import (
    Keys,
    NotImportable,
    all_of,
    mapping,
    operands,
    path_of,
    text_of,
)

# The ways to say that a job or a step runs whether or not those before it have failed.
UNCONDITIONAL = [
    parse_expression(s)
    for s in ("always()", "!cancelled()", "success() || failure()", "failure() || success()")
]
_FAILED = [parse_expression(s) for s in ("failure()", "contains(needs.*.result, 'failure')")]
_NONE_FAILED = {
    parse_expression("!failure()"): "failure",
    parse_expression("!contains(needs.*.result, 'failure')"): "failure",
    parse_expression("!contains(needs.*.result, 'cancelled')"): "cancelled",
}
_LABELS = parse_expression("github.event.pull_request.labels.*.name")


def condition_keys(condition: Tree, needs: Collection[str], events: Keys) -> Keys:
    keys: Keys = {}
    tests: list[Tree] = []
    parts = operands(condition, "&&")
    for part in parts:
        if part in _FAILED and rewrite.calls(condition):
            keys["if-needs"] = "failed"
        elif part in UNCONDITIONAL or part in _NONE_FAILED:
            if part in _NONE_FAILED:
                results = (rewrite.lookup("needs", need, "result") for need in needs)
                tests += (
                    Operation("!=", (result, Constant(_NONE_FAILED[part]))) for result in results
                )
            if rewrite.calls(part) and needs:
                keys.setdefault("if-needs", "finished")
        elif rewrite.calls(part) and part != Operation("success"):
            raise NotImportable("its `if` mixes a status function with other tests")
        elif part not in (rewrite.TRUE, Operation("success")):
            tests.append(part)
    passed = {rewrite.equals(rewrite.lookup("needs", need, "result"), "success") for need in needs}
    if Operation("success") in parts or passed <= set(tests):
        keys.pop("if-needs", None)
    if "if-needs" not in keys:
        tests = [test for test in tests if test not in passed]
    if rewrite.FALSE in tests:
        return {"disabled": "its `if` was false"}
    return keys | _Rules(events).keys(tests)


class _Rules:
    def __init__(self, events: Keys) -> None:
        # A called workflow sees its caller's event, which may be any.
        self._events = {} if "workflow_call" in events else events

    def keys(self, tests: list[Tree]) -> Keys:
        keys: Keys = {}
        wanted = []
        for test in tests:
            rule = self._rule([opposite]) if (opposite := _opposite(test)) else {"if": ""}
            if "if" in rule:
                wanted.append(test)
            else:
                keys.setdefault("unless", []).append(rule)
        choices = operands(wanted[0], "||") if len(wanted) == 1 else [all_of(*wanted)]
        rules = [self._rule(operands(choice, "&&")) for choice in choices] if wanted else []
        if len(rules) > 1 and any("if" in rule for rule in rules):
            rules = [{"if": rewrite.unparse(wanted[0])}]
        if rules and all(rule.keys() == {"event"} for rule in rules):
            return {"events": [rule["event"] for rule in rules], **keys}
        return {"when": rules, **keys} if rules else keys

    def _rule(self, tests: list[Tree]) -> Keys:
        rule: Keys = {}
        rest = []
        for test in tests:
            part = self._part(test)
            # Beside `event: pull_request`, `branch` would mean the base branch.
            fits = (
                part
                and not rule.keys() & part.keys()
                and {**rule, **part}.get("event") in (None, "push")
            )
            if part and (fits or not rule):
                rule |= part
            else:
                rest.append(test)
        return rule | ({"if": rewrite.unparse(all_of(*rest))} if rest else {})

    def _part(self, test: Tree) -> Keys | None:
        if not isinstance(test, Operation) or len(test.arguments) != 2:
            return None
        subject, value = test.arguments
        if not isinstance(subject, Lookup) or not isinstance(value, Constant):
            return None
        text, path = text_of(value.value), path_of(subject)
        if test.name == "contains" and subject == _LABELS and "pull_request" in self._events:
            return {"label": text}
        if test.name == "==" and path == ("github", "event_name") and text in self._events:
            return {"event": text}
        if (
            test.name in ("==", "startswith")
            and path == ("github", "ref")
            and "push" in self._events
        ):
            filters = "".join(
                key for key in mapping(self._events["push"]) if not key.startswith("paths")
            )
            for kind, prefix in (("branch", "refs/heads/"), ("tag", "refs/tags/")):
                is_literal = text.startswith(prefix) and not set(text) & set("*?[!")
                if is_literal and (not filters or kind in filters):
                    return {kind: text.removeprefix(prefix) + "*" * (test.name == "startswith")}
        return None


def _opposite(test: Tree) -> Tree | None:
    if isinstance(test, Operation) and test.name == "!":
        return test.arguments[0]
    return (
        Operation("==", test.arguments)
        if isinstance(test, Operation) and test.name == "!="
        else None
    )
