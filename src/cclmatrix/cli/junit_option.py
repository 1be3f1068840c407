"""`--junit`, for the commands that run a world."""

from __future__ import annotations

from pathlib import Path

import click

from cclmatrix.cli.world_options import writable_file
from cclmatrix.errors import BadInput

junit_option = click.option(
    "--junit",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    callback=writable_file,
    help="Write the report as JUnit XML.",
)


def write_junit(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
