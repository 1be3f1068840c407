"""The options that `launch`, `watch`, `smoke` and `bench` share."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from cclmatrix.backends import backend_of_job
from cclmatrix.ranks.spec import AUTO, DEFAULT_RANKS, DEFAULT_TIMEOUT, Limits
from cclmatrix.worlds.options import WorldOptions

_MOST_RANKS = 1 << 16
_MOST_SECONDS = 10**8


class Seconds(click.FloatRange):
    name = "seconds"

    def __init__(self) -> None:
        super().__init__(0, _MOST_SECONDS, min_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = super().convert(value, param, ctx)
        if math.isnan(seconds):
            self.fail(f"{value} is not a number of seconds.", param, ctx)
        return seconds

    def _describe_range(self) -> str:
        return "x>0"


def writable_file(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """An option's callback: find out now, not after the run, that a report cannot be written."""
    if path is not None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise click.BadParameter(f"cannot make {path.parent}: {error.strerror}") from None
        if not path.exists() and not os.access(path.parent, os.W_OK):
            raise click.BadParameter(f"cannot write in {path.parent}")
    return path


_REPORT_OPTIONS = (
    click.option(
        "--json",
        "json_path",
        type=click.Path(dir_okay=False, writable=True, path_type=Path),
        callback=writable_file,
        help="Write the report as JSON.",
    ),
    click.option(
        "--junit",
        type=click.Path(dir_okay=False, writable=True, path_type=Path),
        callback=writable_file,
        help="Write the report as JUnit XML.",
    ),
    click.option(
        "--logs",
        type=click.Path(file_okay=False, writable=True, path_type=Path),
        help="Keep each rank's logs here. By default they are kept after a failure.",
    ),
)
_OPTIONS = (
    click.option(
        "--backend",
        default=lambda: backend_of_job(os.environ) or AUTO,
        show_default=False,
        metavar="NAME",
        help="gloo, nccl, rccl, xccl, or one that --import registers. A named backend never falls "
        "back. The default is the job's, or else auto: the accelerator's backend, or Gloo.",
    ),
    click.option(
        "--device", metavar="TYPE", help="cpu, cuda or xpu. The default is the backend's own."
    ),
    click.option(
        "--import",
        "imports",
        multiple=True,
        metavar="MODULE",
        help="Import MODULE on each rank first, to register a backend. May be repeated.",
    ),
    click.option(
        "--ranks",
        type=click.IntRange(1, _MOST_RANKS),
        metavar="N",
        help="The size of the whole world. The default is the job's, else one rank for each GPU, "
        f"else {DEFAULT_RANKS}.",
    ),
    click.option(
        "--share-gpus",
        is_flag=True,
        help="Allow more ranks than GPUs, placed round robin. Needs NCCL or RCCL 2.30. "
        "`bench` refuses it.",
    ),
    click.option(
        "--timeout",
        type=Seconds(),
        default=DEFAULT_TIMEOUT,
        show_default=True,
        help="How long a rank may wait inside one operation or the rendezvous.",
    ),
    click.option("--deadline", type=Seconds(), help="How long the whole run may take."),
    click.option(
        "--python",
        envvar="CCL_PYTHON",
        metavar="PATH",
        help="The Python whose torch to use; cclmatrix need not be installed in it.",
    ),
    *_REPORT_OPTIONS,
)


shake_option = click.option(
    "--shake",
    type=click.IntRange(min=0),
    metavar="SEED",
    help="Delay single ranks briefly, to bring out races. The same SEED gives the same delays.",
)


def report_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_REPORT_OPTIONS):
        option(command)
    return command


def world_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the shared options to a command, which gets them as one argument, `options`."""

    @functools.wraps(command)
    def with_options(**values: Any) -> None:
        source = click.get_current_context().get_parameter_source("timeout")
        values["limits"] = Limits(
            timeout=values.pop("timeout"),
            timeout_given=source is ParameterSource.COMMANDLINE,
            deadline=values.pop("deadline"),
        )
        shared = {field.name: values.pop(field.name) for field in fields(WorldOptions)}
        command(options=WorldOptions(**shared), **values)

    for option in reversed(_OPTIONS):
        option(with_options)
    return with_options
