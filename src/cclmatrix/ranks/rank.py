"""The life of one rank: be watched, run the program, report how it ended, and exit."""

from __future__ import annotations

import atexit
import faulthandler
import gc
import importlib
import io
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from cclmatrix.ranks import processes
from cclmatrix.ranks.failures import is_peer_error
from cclmatrix.ranks.link import Outbox
from cclmatrix.ranks.script import run_as_main
from cclmatrix.ranks.spec import Entry, Script, Setup
from cclmatrix.ranks.watch import hooks
from cclmatrix.ranks.watch.calls import Site, is_plumbing, is_torch, users_site
from cclmatrix.ranks.watch.journal import Journal
from cclmatrix.ranks.watch.native import NativeWatch
from cclmatrix.ranks.watch.recorder import RECORDER


def main(
    outbox: Outbox,
    journal: str,
    stack: str,
    timeout: float,
    setup: dict[str, Any],
    entry: dict[str, Any] | None = None,
    script: dict[str, Any] | None = None,
) -> NoReturn:
    is_fork, pid = "torch" in sys.modules, os.getpid()
    if is_fork:
        _reseed()
    stacks = os.open(stack, os.O_WRONLY | os.O_APPEND)
    faulthandler.enable(stacks)
    faulthandler.register(processes.STACK_SIGNAL, stacks)
    ring = Journal(Path(journal))
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    RECORDER.start(outbox, ring, rank, size, os.environ["MASTER_PORT"])
    hooks.install()
    native = NativeWatch(RECORDER, outbox, ring, timeout)
    native.start()
    ready = Setup.from_json(setup)

    def program() -> None:
        if script is not None:
            run_as_main(Script(**script), ready.imports)
        elif entry is not None:
            _run_entry(Entry(**entry), ready, outbox, timeout)

    status = _exit_status(program, outbox)
    if os.getpid() == pid:  # a script may fork, and its child returns here too
        native.finish(failed=status != 0)
    if is_fork:
        _exit_quickly(status)
    if os.getpid() == pid:
        native.stop()
    sys.exit(status)


def _reseed() -> None:
    """Forks would all draw the same numbers. Python reseeds `random` by itself."""
    sys.modules["torch"].default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()


def _run_entry(entry: Entry, setup: Setup, outbox: Outbox, timeout: float) -> None:
    from cclmatrix.ranks.child import resolve
    from cclmatrix.ranks.world import World

    sys.path.insert(0, str(Path.cwd()))
    for name in setup.imports:
        importlib.import_module(name)
    function = resolve(entry.target)
    world = World(setup, outbox, timeout)
    outbox.send({"type": "result", "value": function(world, **entry.arguments)})
    world.close()


def _exit_status(program: Callable[[], None], outbox: Outbox) -> int:
    try:
        program()
    except SystemExit as request:
        if request.code is not None and not isinstance(request.code, int):
            print(request.code, file=sys.stderr)
        status = request.code % 256 if isinstance(request.code, int) else request.code is not None
        outbox.send(
            {"type": "leaving", "site": _site_of(request), "by_peer": is_peer_error(request)}
        )
        return int(status)
    except BaseException as error:
        _report(error, outbox)
        return 1
    return 0


def _report(error: BaseException, outbox: Outbox) -> None:
    frames = error.__traceback__
    while frames and _is_launching(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    error.with_traceback(frames)
    first_line = next(iter(str(error).strip().splitlines()), "")
    outbox.send(
        {
            "type": "raised",
            "error": type(error).__name__ + (f": {first_line}" if first_line else ""),
            "traceback": "".join(traceback.format_exception(error)),
            "site": _site_of(error),
            "by_peer": is_peer_error(error),
            "stderr_bytes": os.fstat(2).st_size,
        }
    )
    sys.excepthook(type(error), error, frames)


def _is_launching(file: str) -> bool:
    return is_plumbing(file) and not is_torch(file)


def _site_of(error: BaseException) -> Site | None:
    frames = list(traceback.walk_tb(error.__traceback__))
    return users_site(
        Site(frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in reversed(frames)
    )


def _exit_quickly(status: int) -> NoReturn:
    """Do what a program can observe of Python's exit, and skip unloading torch.

    That takes half a second a rank, and copies all the memory that the ranks share.
    """
    try:
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        # The server froze its objects, so these are only those that the program made.
        objects = gc.get_objects()
        types = set(map(type, objects))
        file_types = {kind for kind in types if issubclass(kind, io.IOBase)}
        finalized = {
            kind
            for kind in types
            if hasattr(kind, "__del__") and kind.__module__ not in ("_io", "builtins")
        }
        files = [*(each for each in objects if type(each) in file_types), sys.stdout, sys.stderr]
        _call("flush", files)
        _call("__del__", [each for each in objects if type(each) in finalized])
        _call("flush", files)
        processes.flush_c_streams()
    finally:
        os._exit(status)


def _call(method: str, objects: list[Any]) -> None:
    for each in objects:
        with suppress(Exception):
            getattr(each, method)()
