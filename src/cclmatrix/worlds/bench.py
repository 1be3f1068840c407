"""`bench`: time collectives by size."""

from __future__ import annotations

import math
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from cclmatrix.errors import BadInput, CannotRunHere
from cclmatrix.ranks.nodes import placement
from cclmatrix.ranks.spec import Entry, Setup
from cclmatrix.smoke.limits import KnownLimits, Platform
from cclmatrix.smoke.sweep import CHUNK_ALIGNMENT, COLLECTIVES, MeasurementCollector, Point, Sweep
from cclmatrix.worlds.bench_report import Baseline, BenchReport, BenchTable
from cclmatrix.worlds.options import WorldOptions
from cclmatrix.worlds.session import open_session

_RANK_MODULE = "cclmatrix.smoke.benchmark"


def run_bench(
    options: WorldOptions,
    sweep: Sweep,
    *,
    ranks_per_task: int | None,
    compare: Path | None,
    threshold: float,
    plot: Path | None,
) -> int:
    """Returns the exit status."""
    if math.isnan(threshold):
        raise BadInput("--threshold must be a number.")
    if options.share_gpus:
        raise BadInput("bench refuses --share-gpus: ranks that share a GPU give meaningless times.")
    if plot:
        _check_plot(plot)
    if ranks_per_task:
        options = replace(options, ranks=_world_size(ranks_per_task, options.ranks))

    with open_session(options, [_RANK_MODULE], may_share_gpus=False) as session:
        ranks = session.setup.ranks
        points = _points(sweep, session.setup)
        baseline = None
        if compare and session.leads:  # other nodes may not have the file
            baseline = Baseline.load(compare, threshold=threshold, ranks=ranks, points=points)
        collector, table = MeasurementCollector(points, ranks), BenchTable(baseline)

        def on_event(rank: int, event: Any) -> None:
            if (measurement := collector.add(event)) and session.leads:
                table.add(measurement)

        outcome = session.run(Entry(f"{_RANK_MODULE}:main", asdict(sweep)), on_event)
        report = BenchReport(
            outcome=outcome, measurements=collector.measurements, baseline=baseline
        )
        status = session.finish(report)
        if plot and report.measurements and outcome.reports_here:
            from cclmatrix.worlds.plot import plot_bandwidth

            plot_bandwidth(report, plot)
        return status


def _world_size(ranks_per_task: int, ranks: int | None) -> int:
    """As in nccl-tests, -g counts the GPUs of each process that a launcher started."""
    launched = placement.detect(os.environ)
    size = ranks_per_task * (launched.tasks if launched else 1)
    if ranks not in (None, size):
        raise BadInput(f"-g {ranks_per_task} makes {size} ranks here, but --ranks is {ranks}.")
    return size


def _points(sweep: Sweep, setup: Setup) -> list[Point]:
    if sweep.root >= setup.ranks:
        raise BadInput(f"-r {sweep.root} is not one of the {setup.ranks} ranks.")
    points = sweep.points(setup.ranks)
    if missing := set(sweep.collectives).difference(point.collective for point in points):
        needed = f"one {sweep.dtype}"
        if COLLECTIVES[min(missing)].is_chunked:
            needed = f"{CHUNK_ALIGNMENT} bytes for each of {setup.ranks} ranks"
        raise BadInput(f"-e is too small for {min(missing)}, which needs {needed}.")
    limits = KnownLimits(Platform.of(setup))
    for point in points:
        if reason := limits.reason_not_to_try(point.case):
            raise CannotRunHere(f"cannot measure {point.collective}: {reason}.")
    return points


def _check_plot(path: Path) -> None:
    """Before the run, which may be long."""
    try:
        from cclmatrix.worlds.plot import FORMATS
    except ImportError:
        raise CannotRunHere("--plot needs matplotlib, which the `plot` extra installs.") from None
    if path.suffix[1:].lower() not in FORMATS:
        raise BadInput(f"--plot: {path} must end in .png, .svg, .pdf or the like.")
