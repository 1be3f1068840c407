"""One rank: start the watch, run the program, report how it ended, and exit."""

from __future__ import annotations

import atexit
import gc
import importlib
import io
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from cclmatrix.ranks import processes
from cclmatrix.ranks.inside.script import run_as_main
from cclmatrix.ranks.link import Outbox
from cclmatrix.ranks.spec import Entry, ScriptProgram, Setup
from cclmatrix.ranks.watch.failures import exit_status_of
from cclmatrix.ranks.watch.journal import Journal
from cclmatrix.ranks.watch.rank_watch import RankWatch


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
    watch = RankWatch(outbox, Journal(Path(journal)), Path(stack), timeout)
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    watch.start(rank, size, os.environ["MASTER_PORT"], is_script=script is not None)
    ready = Setup.from_json(setup)

    def program() -> None:
        if script is not None:
            run_as_main(ScriptProgram(**script), ready.imports)
        elif entry is not None:
            _run_entry(Entry(**entry), ready, outbox, timeout)

    status = _exit_status(program, watch)
    is_rank = os.getpid() == pid  # a script may fork, and its child returns here too
    if is_rank:
        watch.finish(failed=status != 0)
    with suppress(BaseException):
        threading._shutdown()  # type: ignore[attr-defined]  # watched, as threads may hang here
    if is_fork:
        _exit_quickly(status)
    if is_rank:
        watch.stop()
    sys.exit(status)


def _reseed() -> None:
    """Forks would all draw the same numbers. Python reseeds `random` by itself."""
    sys.modules["torch"].default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()


def _run_entry(entry: Entry, setup: Setup, outbox: Outbox, timeout: float) -> None:
    from cclmatrix.ranks.fork.child import resolve
    from cclmatrix.ranks.inside.world import World

    sys.path.insert(0, str(Path.cwd()))
    for name in setup.imports:
        importlib.import_module(name)
    function = resolve(entry.target)
    world = World(setup, outbox, timeout)
    outbox.send({"type": "result", "value": function(world, **entry.arguments)})
    world.close()


def _exit_status(program: Callable[[], None], watch: RankWatch) -> int:
    try:
        program()
    except SystemExit as request:
        if request.code is not None and not isinstance(request.code, int):
            print(request.code, file=sys.stderr)
        status = exit_status_of(request)
        if status and isinstance(request.__context__, Exception):
            watch.report_exception(request.__context__)  # as Hydra and many scripts do
        else:
            watch.report_exit(request)
        return status
    except BaseException as error:
        watch.report_exception(error)
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
    return 0


def _exit_quickly(status: int) -> NoReturn:
    """Do what a program can observe of Python's exit, and skip unloading torch.

    Unloading takes half a second for each rank, and copies all the memory that the ranks share.
    """
    try:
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
