"""Turn a fork of the server into what was asked for: a rank, a probe or a store."""

from __future__ import annotations

import importlib
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from cclmatrix.ranks import processes
from cclmatrix.ranks.link import Outbox


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    target: str  # `module:function`, called as `function(outbox, **arguments)`
    arguments: dict[str, Any]
    env: dict[str, str]
    cwd: str
    pipe: str
    stdout: str
    stderr: str
    spawn: bool


def python_command(python: str, module: str, *arguments: str) -> list[str]:
    """Call `module.main()`. Unlike -m, this lets nothing in the current folder shadow a module."""
    code = f"import sys; sys.path[:] = filter(None, sys.path); from {module} import main; main()"
    return [python, "-u", "-c", code, *arguments]


def resolve(target: str) -> Callable[..., Any]:
    module, _, name = target.partition(":")
    function: Callable[..., Any] = getattr(importlib.import_module(module), name)
    return function


def become(task: Task) -> NoReturn:
    """Whatever happens, this never returns into the server's loop."""
    try:
        os.setsid()
        processes.die_with_parent()
        # A shell starts background jobs with these ignored, and we pass them on to the ranks.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGQUIT, signal.SIG_DFL)
        for descriptor, path in ((1, task.stdout), (2, task.stderr)):
            log = os.open(path, os.O_WRONLY | os.O_APPEND)
            os.dup2(log, descriptor)
            os.close(log)
        os.chdir(task.cwd)
        if task.spawn:
            call = Path(f"{task.pipe}.json")
            call.write_text(json.dumps([task.target, task.pipe, task.arguments]))
            command = python_command(sys.executable, __name__, str(call))
            os.execve(sys.executable, command, task.env)
        os.environ.clear()
        os.environ.update(task.env)
        resolve(task.target)(Outbox(task.pipe), **task.arguments)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def main() -> None:
    """Where a spawned child starts."""
    target, pipe, arguments = json.loads(Path(sys.argv[1]).read_text())
    resolve(target)(Outbox(pipe), **arguments)
