"""`cclmatrix import`: find the repository, write what the import gives, and report."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from cclmatrix.atomic import write_atomically
from cclmatrix.errors import BadInput, CheckFailed
from cclmatrix.generated import is_generated
from cclmatrix.importer import report
from cclmatrix.importer.migrate import import_workflows
from cclmatrix.lint.files import WORKFLOWS, root_of
from cclmatrix.lint.fix import encoded_like
from cclmatrix.matrix.root import PROJECT_STEM, matrix_files
from cclmatrix.report import console
from cclmatrix.starter.files import warn_of_local_tool, write_project_files
from cclmatrix.starter.origin import installed_from


def run_import(names: Sequence[str], tool: str | None, *, as_json: bool) -> None:
    root = root_of(Path.cwd())
    paths = [_workflow_path(root, name) for name in names]
    has_project = any(path.stem.lower() == PROJECT_STEM for path in matrix_files(root))
    if has_project and tool:
        console.warn("--tool has no effect: the project has its `tool` already.")
    tool = "" if has_project else tool or installed_from(root)
    result = import_workflows(root, paths, tool)
    for error in result.unreadable:
        console.warn(f"not imported: {error}")
    written = list(_write(root, result.files))
    if as_json:
        console.say(report.as_json(result.jobs, result.common))
    else:
        report.print_table(result.jobs, result.common)
        console.say("\n".join(written))
    if result.files:
        warn_of_local_tool(tool)
        (console.note if as_json else console.say)("Next: nox -s generate, and then cclmatrix list")
    elif not has_project:  # with a project, an earlier import may have taken all that there is
        raise CheckFailed("no job can be a stage, so nothing was written.")


def _workflow_path(root: Path, name: str) -> Path:
    """A path, or the name of a file in .github/workflows."""
    candidates = [
        Path(name).absolute(),
        *(root / WORKFLOWS / f"{name}{end}" for end in ("", ".yml", ".yaml")),
    ]
    path = next((Path(os.path.normpath(each)) for each in candidates if each.is_file()), None)
    if path is None:
        raise BadInput(f"there is no workflow '{name}', here or in {WORKFLOWS}.")
    if is_generated(path):
        raise BadInput(f"{name} was generated from a matrix already.")
    return path


def _write(root: Path, files: dict[str, str]) -> Iterator[str]:
    try:
        for name, text in files.items():
            path = root / name
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                write_atomically(path, text)
                yield f"wrote {name}"
            elif (content := encoded_like(path.read_bytes(), text)) != path.read_bytes():
                write_atomically(path, content)
                yield f"added runners to {name}"
        if files:
            yield from (line for line in write_project_files(root) if not line.startswith("kept"))
    except OSError as error:
        raise BadInput(f"cannot write {error.filename}: {error.strerror}.") from None
