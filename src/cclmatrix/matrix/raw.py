"""Check what the matrix holds in GitHub's own syntax: expressions, raw steps and raw jobs.

GitHub refuses a whole workflow for one wrong expression, and then not even the gate reports.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping

from cclmatrix.errors import did_you_mean
from cclmatrix.expressions.functions import FUNCTIONS
from cclmatrix.expressions.syntax import (
    STATUS_FUNCTIONS,
    UNREADABLE,
    Constant,
    Lookup,
    Operation,
    Tree,
    parse_condition,
    parse_expression,
    parse_template,
    subtrees,
)
from cclmatrix.gha.scopes import SCOPES, WHOLE_FORMS
from cclmatrix.matrix.plan import Yaml
from cclmatrix.matrix.section import Faults, Section

KeyPath = tuple[str | int, ...]

JOB_CONTEXTS = ("github", "vars", "inputs", "needs")
_STEP_IF_CONTEXTS = (*JOB_CONTEXTS, "env", "job", "matrix", "runner", "steps", "strategy")
ALL_CONTEXTS = (*_STEP_IF_CONTEXTS, "secrets")
_SCRIPT_CONTEXTS = ("env", "steps", "github", "runner", "job")
_OVERRIDABLE_KEYS = (
    *("runs-on", "container", "services", "environment", "concurrency", "timeout-minutes"),
    *("continue-on-error", "strategy", "env", "with"),
)
_STEP_KEYS = (
    *("name", "id", "if", "uses", "with", "run", "shell", "env"),
    *("working-directory", "continue-on-error", "timeout-minutes"),
)
_JOB_KEYS = (
    *("name", "needs", "if", "permissions", "runs-on", "environment", "concurrency", "outputs"),
    *("env", "defaults", "steps", "timeout-minutes", "strategy", "continue-on-error"),
    *("container", "services", "snapshot", "uses", "with", "secrets"),
)


def why_github_refuses(tree: Tree, contexts: Collection[str], *, in_an_if: bool) -> str | None:
    for part in subtrees(tree):
        if part is UNREADABLE:
            return "the syntax is not GitHub's. It has ==, !=, <, >, !, && and ||, and 'quotes'."
        if isinstance(part, Lookup) and isinstance(part.base, str):
            if part.base not in contexts:
                hint = did_you_mean(part.base, contexts) or " Text needs 'quotes'."
                if part.base in ("true", "false", "null"):
                    hint = f" Write {part.base} in lower case."
                hint = "" if part.base in ALL_CONTEXTS else hint
                return f"GitHub gives {', '.join(contexts)} here, not '{part.base}'.{hint}"
        elif isinstance(part, Operation) and part.name not in ("&&", "||"):
            if part.name in STATUS_FUNCTIONS and not in_an_if:
                return f"GitHub has {part.name}() only in an `if`."
            if part.name == "hashfiles" and "steps" not in contexts:
                return "GitHub has hashFiles() only in a step."
            counts = range(3, 256, 2) if part.name == "case" else None
            counts = FUNCTIONS[part.name][1] if part.name in FUNCTIONS else counts
            if counts is None:
                return f"GitHub has no function {part.name}().{did_you_mean(part.name, FUNCTIONS)}"
            if len(part.arguments) not in counts:
                return f"{part.name}() does not take {len(part.arguments)} arguments."
            if part.name == "format" and not _fits_its_format(*part.arguments):
                return "format() needs an argument for each {N}, and '{{' or '}}' for a brace."
    return None


def _fits_its_format(template: Tree, *arguments: Tree) -> bool:
    if not isinstance(template, Constant):
        return True
    fields = re.findall(r"\{\{|\}\}|\{(\d+)(?::[^{}]*)?\}|([{}])", str(template.value))
    return not any(brace or (number and int(number) >= len(arguments)) for number, brace in fields)


def needs_read_by(expression: str) -> Iterator[str]:
    """The jobs whose result or outputs `expression` reads, in lower case. `*` stands for any."""
    for part in subtrees(parse_expression(expression)):
        if isinstance(part, Lookup) and part.base == "needs":
            name = part.keys[0] if part.keys else None
            yield str(name.value).lower() if isinstance(name, Constant) else "*"


def check_step(step: Mapping[str, Yaml], owner: Section, path: KeyPath, faults: Faults) -> None:
    for name in step.keys() - set(_STEP_KEYS):
        cause = f"a step has no key '{name}'.{did_you_mean(name, _STEP_KEYS)}"
        faults.refuse(owner.place(*path, name, "[key]"), cause)
    if ("uses" in step) == ("run" in step):
        faults.refuse(owner.place(*path), "a step has either `uses` or `run`.")
    _check_keys(step, _STEP_IF_CONTEXTS, owner, path, faults)


def check_raw_job(job: Mapping[str, Yaml], owner: Section, path: KeyPath, faults: Faults) -> None:
    for name in job.keys() - set(_JOB_KEYS):
        cause = f"GitHub's jobs have no key '{name}'.{did_you_mean(name, _JOB_KEYS)}"
        faults.drop(owner.place(*path, name, "[key]"), cause)
    steps = job.get("steps")
    if "uses" in job:
        for name in job.keys() & {"runs-on", "steps"}:
            faults.refuse(owner.place(*path, name, "[key]"), f"a job with `uses` has no `{name}`.")
    elif not (job.get("runs-on") and steps and isinstance(steps, list)):
        faults.missing(owner.place(*path), "a raw job needs `runs-on` and a list of `steps`.")
    for position, step in enumerate(steps if isinstance(steps, list) else ()):
        if isinstance(step, dict):
            check_step(step, owner, (*path, "steps", position), faults)
        else:
            faults.refuse(owner.place(*path, "steps", position), "a step is a mapping.")
    permissions = job.get("permissions", {})
    if isinstance(permissions, dict):
        check_permissions(permissions, owner, (*path, "permissions"), faults)
    elif str(permissions) not in WHOLE_FORMS:
        cause = "`permissions` is a mapping, read-all or write-all."
        faults.refuse(owner.place(*path, "permissions"), cause)
    _check_keys({**job, "steps": None}, JOB_CONTEXTS, owner, path, faults)


def check_permissions(
    permissions: Mapping[str, Yaml], owner: Section, path: KeyPath, faults: Faults
) -> None:
    for scope, level in permissions.items():
        if scope not in SCOPES:
            cause = f"a token has no scope '{scope}'.{did_you_mean(scope, SCOPES)}"
            faults.refuse(owner.place(*path, scope, "[key]"), cause)
        elif level not in SCOPES[scope]:
            cause = f"`{scope}` takes {' or '.join(SCOPES[scope][1:])}, not '{level}'."
            faults.refuse(owner.place(*path, scope), cause)


def check_script(keys: Mapping[str, Yaml], owner: Section, path: KeyPath, faults: Faults) -> None:
    """A script's own keys are evaluated by the job runner, which knows less than GitHub."""
    for name, value in keys.items():
        if isinstance(value, dict):
            check_script(value, owner, (*path, name), faults)
        elif value:
            is_condition = name == "if" and path[-1] != "env"
            parts = (parse_condition if is_condition else parse_template)(str(value))
            _check_parts(parts, _SCRIPT_CONTEXTS, owner, (*path, name), faults)


def check_github_keys(keys: Mapping[str, Yaml], owner: Section, faults: Faults) -> None:
    for name, value in keys.items():
        if name not in _OVERRIDABLE_KEYS:
            hint = (
                did_you_mean(name, _OVERRIDABLE_KEYS)
                or f" It takes {', '.join(_OVERRIDABLE_KEYS)}."
            )
            faults.refuse(
                owner.place("github", name, "[key]"), f"`github` has no key '{name}'.{hint}"
            )
        elif name == "env" and value != "inherit":
            cause = "this can only be `inherit`, which gives raw steps the job's `env`."
            faults.refuse(owner.place("github", name), cause)
        elif name == "with" and not isinstance(value, dict):
            faults.refuse(owner.place("github", name), "expected a mapping of the callee's inputs.")
    check_expressions(dict(keys), owner, ("github",), faults)


def check_expressions(data: Yaml, owner: Section, path: KeyPath, faults: Faults) -> None:
    """Check each `${{ }}` in `data`."""
    if isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            check_expressions(item, owner, (*path, key), faults)
    elif isinstance(data, str):
        _check_parts(parse_template(data), ALL_CONTEXTS, owner, path, faults)


def _check_keys(
    keys: Mapping[str, Yaml],
    if_contexts: Collection[str],
    owner: Section,
    path: KeyPath,
    faults: Faults,
) -> None:
    for name, value in keys.items():
        if name != "if":
            check_expressions(value, owner, (*path, name), faults)
        elif isinstance(value, dict | list):
            faults.refuse(owner.place(*path, name), "`if` is one expression. Quote it.")
        elif isinstance(value, str) and value.strip():
            parts = parse_condition(value)
            _check_parts(parts, if_contexts, owner, (*path, name), faults)
            if len(parts) > 1:
                cause = "text outside '${{ }}' makes this `if` a string, which is always true."
                faults.warn(owner.place(*path, name), cause)


def _check_parts(
    parts: tuple[str | Tree, ...],
    contexts: Collection[str],
    owner: Section,
    path: KeyPath,
    faults: Faults,
) -> None:
    for tree in (part for part in parts if not isinstance(part, str)):
        if cause := why_github_refuses(tree, contexts, in_an_if=path[-1] == "if"):
            faults.refuse(owner.place(*path), f"in this expression, {cause}")
