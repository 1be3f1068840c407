"""An old workflow and its jobs as plain data, and small helpers that read them."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from cclmatrix.errors import Place
from cclmatrix.expressions.syntax import Constant, Operation, Tree
from cclmatrix.expressions.values import Partial
from cclmatrix.gha.model import read_job
from cclmatrix.gha.rows import matrix_rows
from cclmatrix.importer import rewrite
from cclmatrix.importer.rewrite import (
    Data,
    Keys,
    NotImportable,
    any_of,
    equals,
    listed,
    lookup,
    mapping,
    text_of,
)
from cclmatrix.yamlfile import Mapping as MappingNode

_OTHER_SYSTEM = re.compile(r"(?<![a-z])(windows|win|macos|mac|osx)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True, eq=False)
class OldJob:
    """A job in GitHub's syntax, with its workflow's `env`, `defaults` and `permissions` in it."""

    key: str  # in lower case, and unique in the flat workflow
    origins: tuple[tuple[str, str], ...]  # the file and the job's name, from the outermost caller
    keys: Keys
    notes: tuple[str, ...] = ()

    @property
    def needs(self) -> list[str]:
        return [text_of(need).lower() for need in listed(self.keys.get("needs"))]


@dataclass(frozen=True, kw_only=True, eq=False)
class OldWorkflow:
    path: str
    keys: Keys
    jobs: dict[str, OldJob]

    @property
    def events(self) -> Keys:
        return events_of(self.keys)


def events_of(workflow: Keys) -> Keys:
    on = workflow.get("on")
    return on if isinstance(on, dict) else dict.fromkeys(map(text_of, listed(on)))


def jobs_of(workflow: Keys) -> dict[str, Keys]:
    return {name: mapping(job) for name, job in mapping(workflow.get("jobs")).items()}


def local_callee(job: Keys) -> str | None:
    uses = text_of(job.get("uses"))
    return posixpath.normpath(uses[2:]) if uses.startswith(("./", "$/")) else None


def static_rows(job: Keys) -> list[Keys] | None:
    """The rows of the job's matrix, or None if only a run can tell them."""
    matrix = mapping(job.get("strategy")).get("matrix")
    if not isinstance(job.get("strategy"), dict | None) or not isinstance(matrix, dict | None):
        return None
    # An expression inside a value does not change which rows there are, so it is hidden meanwhile.
    hidden = _map_text(matrix, lambda text: text.replace("${{", "\0"))
    lists = mapping(matrix).items()
    if any(not isinstance(value, list | None) for _, value in lists) or any(
        not isinstance(row, dict) or (key == "exclude" and not rewrite.is_constant(row))
        for key, rows in lists
        if key in ("include", "exclude")
        for row in listed(rows)
    ):
        return None
    if not any(value for _, value in lists):
        return [{}] if matrix is None else []
    node = rewrite.node_of({"strategy": {"matrix": hidden}})
    assert isinstance(node, MappingNode)
    rows = matrix_rows(read_job("", Place(""), node, None), {})
    if any(not isinstance(row, dict) or isinstance(row, Partial) for row in rows):
        return None
    return [_map_text(rewrite.plain(row), lambda text: text.replace("\0", "${{")) for row in rows]


def _map_text(data: Data, change: Callable[[str], str]) -> Data:
    if isinstance(data, dict):
        return {key: _map_text(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [_map_text(item, change) for item in data]
    return change(data) if isinstance(data, str) else data


def in_dependency_order(needs: Mapping[str, list[str]]) -> list[str]:
    """The file's own order, except that each job comes after those that it needs."""
    if unknown := {need for each in needs.values() for need in each} - needs.keys():
        raise NotImportable(f"`needs` names '{min(unknown)}', which is not a job")
    try:
        TopologicalSorter(needs).prepare()
    except CycleError:
        raise NotImportable("its `needs` form a cycle") from None
    ordered: dict[str, None] = {}

    def visit(name: str) -> None:
        for need in needs[name]:
            if need not in ordered:
                visit(need)
        ordered[name] = None

    for name in needs:
        visit(name)
    return list(ordered)


def combined_result(names: list[str]) -> Tree:
    """What `needs.X.result` would be for a job X that is made of the jobs `names`."""
    results = [lookup("needs", name, "result") for name in names]
    if len(results) == 1:
        return results[0]
    cases = (
        Operation("&&", (any_of(*(equals(result, word) for result in results)), Constant(word)))
        for word in ("failure", "cancelled", "success")
    )
    return Operation("||", (*cases, Constant("skipped")))


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", text.lower()).strip("-.")


def unique(name: str, taken: Mapping[str, object] | set[str]) -> str:
    candidates = (
        name if number == 1 else f"{name}-{number}" for number in range(1, len(taken) + 2)
    )
    return next(candidate for candidate in candidates if candidate not in taken)


def is_linux(runs_on: Data) -> bool:
    return not any(map(_OTHER_SYSTEM.search, rewrite.strings(runs_on)))
