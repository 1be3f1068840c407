"""Rows that differ only in a key that nothing reads all do the same."""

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
from cclmatrix.gha.model import Job, child, items, scalars, text, texts
from cclmatrix.lint.finding import Finding, Rule
from cclmatrix.lint.subject import Subject
from cclmatrix.yamlfile import Mapping

_LABEL = re.compile(r"name|label|title|desc|comment|note", re.IGNORECASE)


def _check(subject: Subject) -> Iterator[Finding]:
    for job in subject.workflow.jobs.values():
        matrix = child(job.node, "strategy", "matrix")
        read = _keys_read(job, subject) if isinstance(matrix, Mapping) else None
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
            yield RULE.finding(place, message, job=job.name)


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


def _keys_read(job: Job, subject: Subject) -> set[str] | None:
    """None where the job may read any key."""
    parts = [part for scalar in scalars(job.node) for part in parse_template(scalar.text)]
    steps = [step.node for step in job.steps]
    seen = set()
    for step in steps:  # a composite action sees its caller's matrix
        parts += parse_condition(text(step, "if") or "true")
        uses = text(step, "uses")
        if uses.startswith(("./", "$/")) and uses not in seen:
            seen.add(uses)
            if action := subject.callees.action(Address().below(uses[2:])):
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


RULE = Rule(
    id="unused-matrix-key",
    severity="warning",
    summary="A job never reads a key of its matrix",
    check=_check,
)
