"""The one reporter. It knows GitHub's folds, annotations and step summary."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from cclmatrix.report.escape import workflow_command

JSON_FORMAT = 1
_SUMMARY_LIMIT_BYTES = 1024 * 1024  # GitHub drops a larger summary whole


def on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def say(text: str = "") -> None:
    _write(text, sys.stdout)


def note(text: str) -> None:
    """A remark beside output that a program will read."""
    _write(text, sys.stderr)


def warn(text: str) -> None:
    note(workflow_command("warning", text) if on_github() else f"warning: {text}")


def error(text: str) -> None:
    note(workflow_command("error", text) if on_github() else text)


@contextmanager
def fold(title: str) -> Iterator[None]:
    """Group what is printed inside under a title. Folds do not nest on GitHub."""
    say(workflow_command("group", title) if on_github() else f"==> {title}")
    try:
        yield
    finally:
        if on_github():
            say(workflow_command("endgroup"))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    # Imported here: rich costs 40 ms, and most commands print no table.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False)
    for title in header:
        grid.add_column(title, overflow="fold")
    for row in rows:
        grid.add_row(*map(Text, row))
    # In a pipe or a log, a row stays on one line so that grep finds it.
    terminal = Console(width=None if sys.stdout.isatty() else 10_000)
    with terminal.capture() as rendered:
        terminal.print(grid)
    say("\n".join(line.rstrip() for line in rendered.get().splitlines()))


def json_text(fields: Mapping[str, object]) -> str:
    """One of our JSON documents, with its format version."""
    return json.dumps({"format": JSON_FORMAT, **fields}, indent=2)


def add_to_summary(markdown: str) -> None:
    """Append to the step summary, where there is one that we may write."""
    name = os.environ.get("GITHUB_STEP_SUMMARY")
    if not name:
        return
    section = f"{markdown}\n\n".encode(errors="replace")
    try:
        with Path(name).open("ab") as summary:
            if summary.tell() + len(section) <= _SUMMARY_LIMIT_BYTES:
                summary.write(section)
            else:
                warn("the step summary is full; the rest is in the log")
    except OSError as cause:
        say(f"no step summary: cannot write {name}: {cause.strerror}")


def _write(line: str, stream: TextIO) -> None:
    try:
        print(line, file=stream, flush=True)
    except UnicodeEncodeError:  # a pipe on Windows, or the C locale
        escaped = line.encode(stream.encoding, "backslashreplace").decode(stream.encoding)
        print(escaped, file=stream, flush=True)
