"""YAML reads a bare 3.10 as the number 3.1, and 13.0 as 13."""

from __future__ import annotations

import re
from collections.abc import Iterator

from cclmatrix.gha.model import child, entries
from cclmatrix.lint.finding import Finding, Rule
from cclmatrix.lint.subject import Subject
from cclmatrix.yamlfile import Mapping, Node, Scalar

_LOSES_A_ZERO = re.compile(r"[1-9]\d*\.\d*0|0\.[1-9]\d*0")
_TWO_DIGIT_MINOR = re.compile(r"[1-9]\d*\.[1-9]0")
_VERSION_KEY = re.compile(r"ver(?:sion)?s?\b|python|^py\b|cuda|rocm|torch|nccl|rccl|^go$", re.I)


def _check(subject: Subject) -> Iterator[Finding]:
    root = subject.workflow.node
    yield from _in(child(root, "env"), "", None)
    for settings in subject.workflow.events.values():
        for name, declared in entries(settings, "inputs").items():
            yield from _in(child(declared, "default"), name, None)
            yield from _in(child(declared, "options"), name, None)
    for job in subject.workflow.jobs.values():
        for owner in (job.node, *(step.node for step in job.steps)):
            for key in ("strategy", "with", "env"):
                if key in owner.values:
                    yield from _in(owner.values[key], "", job.name)


def _in(node: Node | None, key: str, job: str | None) -> Iterator[Finding]:
    if isinstance(node, Mapping):
        for name, value in node.values.items():
            yield from _in(value, name, job)
    elif isinstance(node, Scalar):
        if node.style or not _LOSES_A_ZERO.fullmatch(node.text):
            return
        if _VERSION_KEY.search(key) or _TWO_DIGIT_MINOR.fullmatch(node.text):
            number = node.text.rstrip("0").rstrip(".")
            message = f"YAML reads the version {node.text} as the number {number}. Quote it."
            yield RULE.finding(node.place, message, job=job, fix=f'"{node.text}"')
    elif node:
        for item in node.items:
            yield from _in(item, key, job)


RULE = Rule(
    id="version-as-number",
    severity="warning",
    summary="YAML turns an unquoted version into another number",
    check=_check,
)
