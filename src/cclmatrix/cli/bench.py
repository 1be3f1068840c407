"""`cclmatrix bench`: latency and bus bandwidth by size."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from cclmatrix.cli.junit_option import junit_option, write_junit
from cclmatrix.cli.world_options import WorldOptions, world_options, writable_file
from cclmatrix.errors import BadInput, CannotRunHere, did_you_mean
from cclmatrix.ranks.spec import Entry, Setup
from cclmatrix.report import console
from cclmatrix.smoke.cases import DTYPES
from cclmatrix.smoke.limits import KnownLimits, Platform
from cclmatrix.smoke.sweep import COLLECTIVES, Point, Sweep, Timings, sizes_between

_RANK_MODULE = "cclmatrix.smoke.timing"
_MOST_SIZES = 10_000
_NCCL_TESTS_NAMES = {
    "alltoall": "all_to_all",
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "prod": "product",
    "mulsum": "premul_sum",
}


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)([KMG]?)(?:i?B)?", text, re.IGNORECASE)
    size = int(float(found[1]) * 1024 ** " KMG".index(found[2].upper() or " ")) if found else 0
    if size < 1:
        raise ValueError(f"'{text}' is not a size such as 8, 64K, 128M or 1G.")
    return size


@click.command(
    context_settings={"show_default": True}, short_help="Measure latency and bus bandwidth by size."
)
@click.argument("collectives", metavar="[COLLECTIVE]...", nargs=-1)
@click.option("-b", "--minbytes", type=_size, metavar="SIZE", default="8", help="The first size.")
@click.option("-e", "--maxbytes", type=_size, metavar="SIZE", default="32M", help="The last size.")
@click.option("-f", "--stepfactor", type=click.IntRange(2), default=2, help="From size to size.")
@click.option("-i", "--stepbytes", type=_size, metavar="SIZE", help="Add this, instead of -f.")
@click.option("-n", "--iters", type=click.IntRange(1), default=20, help="Timed calls at each size.")
@click.option("-w", "--warmup_iters", type=click.IntRange(0), default=5, help="Calls before those.")
@click.option("-d", "--datatype", default="float32", help="torch's name for it, or nccl-tests'.")
@click.option("-o", "--op", default="sum", help="sum, prod, min, max or avg.")
@click.option("-r", "--root", type=click.IntRange(0), default=0, help="Of a rooted collective.")
@click.option(
    "--compare",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Fail if a size is slower than in this file, which --json wrote.",
)
@click.option(
    "--threshold",
    type=click.FloatRange(0),
    metavar="PERCENT",
    default=10.0,
    help="How much more time --compare allows.",
)
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=writable_file,
    help="Draw bandwidth against size, as .png, .svg or .pdf. Needs cclmatrix[plot].",
)
@world_options
@junit_option
def command(
    options: WorldOptions,
    junit: Path | None,
    collectives: tuple[str, ...],
    minbytes: int,
    maxbytes: int,
    stepfactor: int,
    stepbytes: int | None,
    iters: int,
    warmup_iters: int,
    datatype: str,
    op: str,
    root: int,
    compare: Path | None,
    threshold: float,
    plot: Path | None,
) -> None:
    """Measure latency and bus bandwidth by size, with nccl-tests' flags and columns.

    COLLECTIVE is all_reduce (the default), all_gather, reduce_scatter, all_to_all, gather,
    scatter, broadcast, reduce or sendrecv. Values are checked at every size.

    \b
    Examples:
      cclmatrix bench -b 8 -e 128M -f 2
      cclmatrix bench all_gather reduce_scatter -d bfloat16 --json before.json
      cclmatrix bench all_gather reduce_scatter -d bfloat16 --compare before.json
    """
    from cclmatrix.report.bench import Baseline, BenchReport, BenchTable

    dtype = DTYPES[_one_of(DTYPES, datatype, "datatype")]
    sweep = Sweep(
        collectives=[_one_of(COLLECTIVES, name, "collective") for name in collectives]
        or ["all_reduce"],
        sizes=_sizes(minbytes, maxbytes, stepfactor, stepbytes),
        dtype=dtype.name,
        reduce_op=_one_of(dtype.reduce_ops, op, f"op for {dtype.name}"),
        root=root,
        iterations=iters,
        warmup=warmup_iters,
    )
    if math.isnan(threshold):
        raise BadInput("--threshold must be a number.")
    if options.share_gpus:
        raise BadInput("bench refuses --share-gpus: ranks that share a GPU give meaningless times.")
    if plot:
        _check_plot(plot)

    with options.session(preload=(_RANK_MODULE,), may_share_gpus=False) as session:
        ranks = session.setup.ranks
        points = _points(sweep, session.setup)
        baseline = None
        if compare and session.leads:  # other nodes may not have the file
            baseline = Baseline.load(compare, threshold=threshold, ranks=ranks, points=points)
        timings, table = Timings(points, ranks), BenchTable(baseline)

        def hear(rank: int, event: Any) -> None:
            if (measurement := timings.add(event)) and session.leads:
                table.add(measurement)

        outcome = session.run(Entry(f"{_RANK_MODULE}:main", asdict(sweep)), hear)
        report = BenchReport(outcome=outcome, measurements=timings.measurements, baseline=baseline)
        if outcome.reports_here:
            report.print()
            options.write_json(report.json_fields())
            if junit:
                write_junit(junit, report.junit())
            console.add_to_summary(report.markdown())
            if plot and report.measurements:
                from cclmatrix.report.plot import plot_bandwidth

                plot_bandwidth(report, plot)
        session.conclude(outcome, passed=report.passed)


def _one_of(known: Collection[str], given: str, what: str) -> str:
    name = _NCCL_TESTS_NAMES.get(given.lower(), given.lower())
    if name not in known:
        guess = did_you_mean(given, known)
        raise BadInput(f"unknown {what}: '{given}'.{guess} There are {', '.join(known)}.")
    return name


def _sizes(smallest: int, largest: int, factor: int, step: int | None) -> list[int]:
    if smallest > largest:
        raise BadInput(f"-b ({smallest} bytes) is more than -e ({largest} bytes).")
    if step and (largest - smallest) // step >= _MOST_SIZES:
        raise BadInput(f"-i {step} makes more than {_MOST_SIZES} sizes.")
    return sizes_between(smallest, largest, factor=factor, step=step)


def _points(sweep: Sweep, setup: Setup) -> list[Point]:
    if sweep.root >= setup.ranks:
        raise BadInput(f"-r {sweep.root} is not one of the {setup.ranks} ranks.")
    points = sweep.points(setup.ranks)
    if missing := set(sweep.collectives).difference(point.collective for point in points):
        raise BadInput(f"-e is too small for {min(missing)} to have one {sweep.dtype} per rank.")
    limits = KnownLimits(Platform.of(setup))
    for point in points:
        if reason := limits.reason_not_to_try(point.case):
            raise CannotRunHere(f"cannot measure {point.collective}: {reason}.")
    return points


def _check_plot(path: Path) -> None:
    """Before the run, which may be long."""
    try:
        from cclmatrix.report.plot import FORMATS
    except ImportError:
        raise CannotRunHere("--plot needs matplotlib, which the `plot` extra installs.") from None
    if path.suffix[1:].lower() not in FORMATS:
        raise BadInput(f"--plot: {path} must end in .png, .svg, .pdf or the like.")
