"""Run by a job's Python in the background: compile the modules that `import torch` will need.

A new torch has no bytecode, and compiling is half of its first import. This works from the end of
that import towards its start, so if a script imports torch meanwhile, the two meet in the middle.
Two thirds of torch's modules are seldom imported, and are left alone.
"""

import sys

if __name__ == "__main__":
    del sys.path[0]  # our own modules' names would shadow the standard library's

import os
import re
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path

# Only a statement that is not indented is sure to run. Parsing would cost as much as compiling.
_IMPORT = re.compile(r"\n(?:import ([\w.]+)|from (\.*)([\w.]*) import (\([^)]*\)|.*))")


def modules_imported_by(package: Path) -> list[Path]:
    """The files of `package` that importing it loads, in that order."""
    seen: set[tuple[str, ...]] = set()
    packages: set[tuple[str, ...]] = set()
    files: list[Path] = []

    def visit(name: tuple[str, ...]) -> None:
        if name in seen or name[:1] != (package.name,):
            return
        seen.add(name)
        visit(name[:-1])
        path = "/".join([str(package.parent), *name])
        if (file := Path(f"{path}/__init__.py")).is_file():
            packages.add(name)
        elif not (file := Path(f"{path}.py")).is_file():
            return  # an extension module, or a name that is no module
        files.append(file)
        folder = name if name in packages else name[:-1]
        source = "\n" + file.read_text("utf-8", "replace")
        for plain, dots, module, members in _IMPORT.findall(source):
            start = folder[: len(folder) + 1 - len(dots)] if dots else ()
            visit(imported := (*start, *filter(None, (plain or module).split("."))))
            if imported in packages:
                for member in re.findall(r"\w+", re.sub(r"#.*| as \w+", "", members)):
                    visit((*imported, member))

    visit((package.name,))
    return files


def _main(package: Path) -> None:
    os.nice(10)
    sys.dont_write_bytecode = False
    # torch/__init__.py is left out: its bytecode tells the check that torch has been imported.
    for file in reversed(modules_imported_by(package)[1:]):
        with suppress(SyntaxError):
            SourceFileLoader(file.stem, str(file)).get_code(file.stem)  # as an import would


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
