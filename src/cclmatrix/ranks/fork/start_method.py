"""Find scripts that set something before they import torch. A fork would be too late for them."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from pathlib import Path

_Event = tuple[Path, ast.stmt] | None  # a setting, or None for the import of torch


def setting_before_torch(target: str, *, is_module: bool) -> str | None:
    """Where the program, or a module beside it, first does so: `train.py:3`."""
    if is_module:
        root = Path()
        files = _files_of(root, f"{target}.__main__")
    else:
        path = Path(target)
        root, files = (path, [path / "__main__.py"]) if path.is_dir() else (path.parent, [path])
    seen: set[Path] = set()
    first = next((event for file in files for event in _scan_file(file, root, seen)), None)
    return first and f"{first[0]}:{first[1].lineno}"


def _files_of(folder: Path, module: str) -> list[Path]:
    """The files below `folder` that importing `module` runs, in order."""
    files = []
    for part in filter(None, module.split(".")):
        folder /= part
        files += [
            file for file in (folder / "__init__.py", folder.with_suffix(".py")) if file.is_file()
        ]
    return files


def _scan_file(file: Path, root: Path, seen: set[Path]) -> Iterator[_Event]:
    if file in seen:
        return
    seen.add(file)
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):  # the ranks report it, or it is for a newer Python
        return
    yield from _scan(tree, file, root, seen)


def _scan(node: ast.AST, file: Path, root: Path, seen: set[Path]) -> Iterator[_Event]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import | ast.ImportFrom):
            level = getattr(child, "level", 0)
            for module in _imported(child):
                if not level and _is_torch(module):
                    yield None
                folder = file.absolute().parents[level - 1] if level else root
                for imported in _files_of(folder, module):
                    yield from _scan_file(imported, root, seen)
        elif isinstance(child, ast.stmt) and _sets_something(child):
            yield file, child
        elif not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _scan(child, file, root, seen)
        elif _imports_torch(child):  # it may be called at any later point
            yield from filter(None, itertools.islice(_scan(child, file, root, seen), 1))


def _imported(statement: ast.Import | ast.ImportFrom) -> list[str]:
    package = f"{statement.module or ''}." if isinstance(statement, ast.ImportFrom) else ""
    return [package + alias.name for alias in statement.names]


def _is_torch(module: str) -> bool:
    return module.partition(".")[0] == "torch"


def _imports_torch(function: ast.AST) -> bool:
    imports = (n for n in ast.walk(function) if isinstance(n, ast.Import | ast.ImportFrom))
    return any(_is_torch(module) for statement in imports for module in _imported(statement))


def _sets_something(statement: ast.stmt) -> bool:
    """A call made for its effect, or a change to something other than a plain name."""
    if isinstance(statement, ast.Expr):
        # `main()` and the like set nothing themselves.
        call = statement.value
        return isinstance(call, ast.Call) and ast.unparse(call.func) not in ("main", "print")
    if isinstance(statement, ast.Assign) and "CDLL" in ast.dump(statement.value):
        return True
    if isinstance(statement, ast.Assign | ast.Delete):
        return any(isinstance(t, ast.Subscript | ast.Attribute) for t in statement.targets)
    return isinstance(statement, ast.AugAssign) and not isinstance(statement.target, ast.Name)
