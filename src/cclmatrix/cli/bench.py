"""`cclmatrix bench`: latency and bus bandwidth by size."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection
from pathlib import Path

import click

from cclmatrix.cli.world_options import world_options, writable_file
from cclmatrix.errors import BadInput, did_you_mean
from cclmatrix.smoke.cases import DTYPES
from cclmatrix.smoke.sweep import COLLECTIVES, Sweep, sizes_between
from cclmatrix.worlds.options import WorldOptions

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
@click.option(
    "-f",
    "--stepfactor",
    type=click.IntRange(2),
    metavar="N",
    default=2,
    help="Multiply the size by N at each step.",
)
@click.option(
    "-i", "--stepbytes", type=_size, metavar="SIZE", help="Add SIZE at each step, instead of -f."
)
@click.option(
    "-n",
    "--iters",
    type=click.IntRange(1),
    metavar="N",
    default=20,
    help="Timed calls at each size.",
)
@click.option(
    "-w",
    "--warmup_iters",
    type=click.IntRange(0),
    metavar="N",
    default=5,
    help="Untimed calls that come first.",
)
@click.option(
    "-d",
    "--datatype",
    metavar="NAME",
    default="float32",
    help="The dtype, as torch or nccl-tests names it.",
)
@click.option(
    "-o", "--op", metavar="NAME", default="sum", help="The reduce op: sum, prod, min, max or avg."
)
@click.option(
    "-r",
    "--root",
    type=click.IntRange(0),
    metavar="RANK",
    default=0,
    help="The root of broadcast, reduce, gather and scatter.",
)
@click.option(
    "-g",
    "--ngpus",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Start N ranks, or N in each task of torchrun or srun. Use this or --ranks.",
)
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
def command(
    options: WorldOptions,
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
    ngpus: int | None,
    compare: Path | None,
    threshold: float,
    plot: Path | None,
) -> None:
    """Measure latency and bus bandwidth by size, with nccl-tests' flags and columns.

    COLLECTIVE is all_reduce (the default), all_gather, reduce_scatter, all_to_all, gather,
    scatter, broadcast, reduce or sendrecv. Values are checked at every size.

    \b
    Examples:
      cclmatrix bench -b 8 -e 128M -f 2 -g 8
      cclmatrix bench all_gather reduce_scatter -d bfloat16 --json before.json
      cclmatrix bench all_gather reduce_scatter -d bfloat16 --compare before.json
    """
    from cclmatrix.worlds.bench import run_bench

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
    sys.exit(
        run_bench(
            options, sweep, ranks_per_task=ngpus, compare=compare, threshold=threshold, plot=plot
        )
    )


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
