"""Run a script or a module as `python` would."""

from __future__ import annotations

import builtins
import importlib
import pkgutil
import runpy
import sys
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from cclmatrix.ranks.spec import ScriptProgram


def run_as_main(script: ScriptProgram, imports: Iterable[str]) -> None:
    """Unlike `runpy.run_path`, this leaves `__main__` in place for threads and atexit handlers."""
    sys.path.insert(0, str(Path.cwd()))
    for name in imports:
        importlib.import_module(name)
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    sys.argv = [script.target, *script.arguments]
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]  # what -m calls
    if script.is_module:
        run_module(script.target)
        return
    path = Path(script.target).absolute()
    if pkgutil.get_importer(str(path)):  # a folder or a zip file
        sys.path[0] = str(path)
        run_module("__main__", alter_argv=False)
        return
    sys.path[0] = str(path.resolve().parent)
    vars(main).update(
        __file__=str(path), __cached__=None, __loader__=SourceFileLoader("__main__", str(path))
    )
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(main))
