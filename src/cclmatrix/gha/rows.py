"""Expand a job's `strategy.matrix` as GitHub does."""

from __future__ import annotations

import itertools
import math

from cclmatrix.expressions.evaluate import Context, value_of
from cclmatrix.expressions.values import HIDDEN, Partial, Value, as_text, uncertainty_of
from cclmatrix.gha.model import GitHubJob, child

_MAX_COMBINATIONS = 1024  # GitHub runs 256 at most, but counts them after `exclude`
_MAX_COMPARISONS = 200_000

Row = dict[str, Value]


def matrix_rows(job: GitHubJob, context: Context) -> list[Value]:
    """The job's `matrix` contexts. What is computed at run time is unknown in them."""
    node = child(job.node, "strategy", "matrix")
    if node is None:
        return [HIDDEN if uncertainty_of(value_of(child(job.node, "strategy"), context)) else {}]
    matrix = value_of(node, context)
    if not isinstance(matrix, dict) or isinstance(matrix, Partial):
        return [HIDDEN]
    axes: dict[str, list[Value]] = {
        name: values if isinstance(values, list) else [HIDDEN]
        for name, values in matrix.items()
        if name not in ("include", "exclude")
    }
    excluded, included = _row_list(matrix.get("exclude")), _row_list(matrix.get("include"))
    size = math.prod(map(len, axes.values()))
    if excluded is None or size > _MAX_COMBINATIONS:
        return [HIDDEN]
    if size * (len(excluded) + len(included or ())) > _MAX_COMPARISONS:
        return [HIDDEN]
    product = itertools.product(*axes.values()) if axes else ()
    rows = [dict(zip(axes, values, strict=True)) for values in product]
    if any(uncertainty_of(*rule.values()) for rule in excluded):
        # A row that a computed value may exclude is not sure to run.
        unsure = [row for row in rows if any(_may_match(row, rule) for rule in excluded)]
        rows = [row for row in rows if row not in unsure]
        return [*_with_included(rows, included or [], axes), HIDDEN]
    rows = [row for row in rows if not any(_matches(row, rule) for rule in excluded)]
    if included is None:
        return [*(Partial(HIDDEN, row) for row in rows), HIDDEN]
    return [*_with_included(rows, included, axes)] or [HIDDEN]


def _with_included(rows: list[Row], included: list[Row], axes: dict[str, list[Value]]) -> list[Row]:
    """Each entry extends the rows whose original values it keeps, or else is a new row."""
    added = []
    for entry in included:
        original = {name: value for name, value in entry.items() if name in axes}
        extended = [row for row in rows if _matches(row, original)]
        for row in extended:
            row.update({name: value for name, value in entry.items() if name not in axes})
        if not extended:
            added.append(entry)
    return rows + added


def _row_list(value: Value) -> list[Row] | None:
    if value is None:
        return []
    if not isinstance(value, list):
        return None
    rows = [row for row in value if isinstance(row, dict)]
    return rows if len(rows) == len(value) else None


def _matches(value: Value, rule: Value) -> bool:
    if isinstance(rule, dict):
        return isinstance(value, dict) and all(
            _matches(value.get(name), wanted) for name, wanted in rule.items()
        )
    if isinstance(rule, list):
        return value == rule
    return str(as_text(value)).lower() == str(as_text(rule)).lower()


def _may_match(row: Row, rule: Row) -> bool:
    return _matches(row, {name: value for name, value in rule.items() if not uncertainty_of(value)})
