"""The one way to write a file so that a reader never sees half of it."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path


def write_atomically(path: Path, content: bytes | str, *, mode: int = 0o666) -> None:
    """Replace `path` in one step. After any error it is as it was, with nothing left beside it.

    Text is written as UTF-8. A file that exists keeps its mode, and a link stays a link. A new
    file gets `mode`, less the umask. Raises `OSError`, which names `path`.
    """
    with staged(path, content, mode=mode) as commit:
        commit()


@contextmanager
def staged(
    path: Path, content: bytes | str, *, mode: int = 0o666
) -> Iterator[Callable[[], object]]:
    """Write `content` beside `path`, and yield the function that puts it in place.

    To change several files together, stage them all before committing the first.
    """
    data = content.encode() if isinstance(content, str) else content
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        yield partial(path.write_bytes, data)
        return
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".cclmatrix-{uuid.uuid4().hex}.part")
    try:
        try:
            with open(temporary, "xb", opener=partial(os.open, mode=mode)) as file:
                file.write(data)
            if target.exists():
                shutil.copymode(target, temporary)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        yield partial(temporary.replace, target)
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()
