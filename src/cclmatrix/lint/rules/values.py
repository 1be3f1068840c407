"""Rules about a matrix's keys, and about versions that YAML misreads."""

from __future__ import annotations

import re
from collections.abc import Iterator

from cclmatrix.errors import Place, did_you_mean
from cclmatrix.expressions.syntax import (
    UNREADABLE,
    Constant,
    Lookup,
    parse_condition,
    parse_template,
    subtrees,
)
from cclmatrix.gha.callees import Address
from cclmatrix.gha.model import GitHubJob, child, entries, items, scalars, text, texts
from cclmatrix.lint.rule import LintedWorkflow, LintFinding, LintRule
from cclmatrix.yamlfile import Mapping, Node, Scalar

_LABEL = re.compile(r"name|label|title|desc|comment|note", re.IGNORECASE)
_LOSES_A_ZERO = re.compile(r"[1-9]\d*\.\d*0|0\.[1-9]\d*0")
_TWO_DIGIT_MINOR = re.compile(r"[1-9]\d*\.[1-9]0")
_VERSION_KEY = re.compile(r"ver(?:sion)?s?\b|python|^py\b|cuda|rocm|torch|nccl|rccl|^go$", re.I)


def _unused_matrix_key(linted: LintedWorkflow) -> Iterator[LintFinding]:
    """Rows that differ only in a key that nothing reads all do the same."""
    for job in linted.workflow.jobs.values():
        matrix = child(job.node, "strategy", "matrix")
        read = _keys_read(job, linted) if isinstance(matrix, Mapping) else None
        if read is None or not isinstance(matrix, Mapping):
            continue
        keys = _keys(matrix)
        for key, place in keys.items():
            # Without a `name`, GitHub titles each row by its values.
            is_title = _LABEL.search(key) or texts(child(matrix, key)) == [key]
            if key in read or (is_title and not text(job.node, "name")):
                continue
            hint = did_you_mean(key, read - keys.keys())
            message = f"job '{job.name}' never reads the matrix key '{key}'.{hint}"
            yield UNUSED_MATRIX_KEY.finding(place, message, job=job.name)


def _keys(matrix: Mapping) -> dict[str, Place]:
    """Less the axes that choose among entries of `include`, which is a way of reading them."""
    axes = {key.lower(): place for key, place in matrix.key_places.items()}
    added: dict[str, Place] = {}
    choosing = {"include", "exclude"}
    for entry in items(child(matrix, "include")):
        places = entry.key_places if isinstance(entry, Mapping) else {}
        names = {key.lower(): place for key, place in places.items()}
        added = names | added
        if names.keys() - axes.keys():
            choosing |= names.keys() & axes.keys()
    return {key: place for key, place in (added | axes).items() if key not in choosing}


def _keys_read(job: GitHubJob, linted: LintedWorkflow) -> set[str] | None:
    """None where the job may read any key."""
    parts = [part for scalar in scalars(job.node) for part in parse_template(scalar.text)]
    steps = [step.node for step in job.steps]
    seen = set()
    for step in steps:  # a composite action sees its caller's matrix
        parts += parse_condition(text(step, "if") or "true")
        uses = text(step, "uses")
        if uses.startswith(("./", "$/")) and uses not in seen:
            seen.add(uses)
            if action := linted.callees.action(Address().below(uses[2:])):
                steps += (inner.node for inner in action.steps)
                parts += (p for s in scalars(action.node) for p in parse_template(s.text))
    read = set()
    for tree in (tree for part in parts for tree in subtrees(part)):
        if isinstance(tree, Lookup) and tree.base == "matrix":
            if not tree.keys or not isinstance(tree.keys[0], Constant):
                return None
            read.add(str(tree.keys[0].value).lower())
        elif tree == UNREADABLE:
            return None
    return read


UNUSED_MATRIX_KEY = LintRule(
    id="unused-matrix-key",
    severity="warning",
    summary="A job never reads a key of its matrix",
    check=_unused_matrix_key,
)


def _version_as_number(linted: LintedWorkflow) -> Iterator[LintFinding]:
    """YAML reads a bare 3.10 as the number 3.1, and 13.0 as 13."""
    root = linted.workflow.node
    yield from _in(child(root, "env"), "", None)
    for settings in linted.workflow.events.values():
        for name, declared in entries(settings, "inputs").items():
            yield from _in(child(declared, "default"), name, None)
            yield from _in(child(declared, "options"), name, None)
    for job in linted.workflow.jobs.values():
        for owner in (job.node, *(step.node for step in job.steps)):
            for key in ("strategy", "with", "env"):
                if key in owner.values:
                    yield from _in(owner.values[key], "", job.name)


def _in(node: Node | None, key: str, job: str | None) -> Iterator[LintFinding]:
    if isinstance(node, Mapping):
        for name, value in node.values.items():
            yield from _in(value, name, job)
    elif isinstance(node, Scalar):
        if node.style or not _LOSES_A_ZERO.fullmatch(node.text):
            return
        if _VERSION_KEY.search(key) or _TWO_DIGIT_MINOR.fullmatch(node.text):
            number = node.text.rstrip("0").rstrip(".")
            message = f"YAML reads the version {node.text} as the number {number}. Quote it."
            yield VERSION_AS_NUMBER.finding(node.place, message, job=job, fix=f'"{node.text}"')
    elif node:
        for item in node.items:
            yield from _in(item, key, job)


VERSION_AS_NUMBER = LintRule(
    id="version-as-number",
    severity="warning",
    summary="YAML turns an unquoted version into another number",
    check=_version_as_number,
)
