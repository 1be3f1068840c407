"""`smoke`: run the collective suite, and show how far it has come."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from cclmatrix.errors import CannotRunHere
from cclmatrix.ranks.spec import Entry
from cclmatrix.report import console
from cclmatrix.smoke.cases import Case, select
from cclmatrix.smoke.results import CaseResult, ResultCollector
from cclmatrix.worlds.options import WorldOptions
from cclmatrix.worlds.report import write_json
from cclmatrix.worlds.session import open_session
from cclmatrix.worlds.smoke_report import SuiteReport, counts_text

_RANK_MODULE = "cclmatrix.smoke.suite"


def run_smoke(
    options: WorldOptions, *, level: str, wanted: Sequence[str], skipped: Sequence[str], seed: int
) -> int:
    """Returns the exit status."""
    cases = select(level, wanted, skipped)
    preload = [_RANK_MODULE]
    if any(case.operation == "ddp_step" for case in cases):
        preload.append("torch._dynamo")  # DDP imports it, which takes as long as torch itself
    arguments = {"level": level, "wanted": wanted, "skipped": skipped, "seed": seed}

    with ExitStack() as stack:
        try:
            session = stack.enter_context(open_session(options, preload))
        except CannotRunHere as error:  # the job runner reads the cause from the report
            write_json(options.json_path, {"status": "failed", "summary": str(error)})
            raise
        collector = ResultCollector(cases, session.setup.ranks)
        with suite_progress(cases) if session.leads else nullcontext() as show:

            def on_event(rank: int, event: Any) -> None:
                if (result := collector.add(rank, event)) and show:
                    show(result)

            outcome = session.run(Entry(f"{_RANK_MODULE}:main", arguments), on_event)
        results = collector.results(outcome.diagnosis)
        return session.finish(
            SuiteReport(
                outcome=outcome, results=results, level=level, seed=seed, python=options.python
            )
        )


@contextmanager
def suite_progress(cases: Sequence[Case]) -> Iterator[Callable[[CaseResult], None]]:
    """A bar on a terminal, and a line for each operation. Yields what to call with each result."""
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
