"""How far the suite has come: a bar on a terminal, and a line for each operation everywhere."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from cclmatrix.report import console
from cclmatrix.report.suite import counts_text
from cclmatrix.smoke.cases import Case
from cclmatrix.smoke.results import CaseResult


@contextmanager
def suite_progress(cases: Sequence[Case]) -> Iterator[Callable[[CaseResult], None]]:
    """Yields the function to call with each result."""
    totals = Counter(case.operation for case in cases)
    width = max(map(len, totals))
    current: list[CaseResult] = []

    with _bar(len(cases)) as advance:

        def show(result: CaseResult) -> None:
            operation = result.case.operation
            advance(operation)
            current.append(result)
            if len(current) == totals[operation]:
                console.say(f"{operation:{width}}  {counts_text(current)}")
                current.clear()

        yield show


@contextmanager
def _bar(total: int) -> Iterator[Callable[[str], None]]:
    if not sys.stdout.isatty():
        yield lambda operation: None
        return
    # Imported here: a log has no use for rich, which takes a while to load.
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}")
    with Progress(*columns, transient=True) as progress:
        task = progress.add_task("", total=total)
        yield lambda operation: progress.update(task, advance=1, description=operation)
