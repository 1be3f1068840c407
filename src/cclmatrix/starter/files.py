"""Write the starter matrix and hook it into the noxfile, replacing nothing."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import Template

from cclmatrix import git
from cclmatrix.atomic import write_atomically
from cclmatrix.errors import BadInput
from cclmatrix.generated import BUILTIN_TEMPLATES, is_generated
from cclmatrix.matrix.root import MATRIX_FOLDER, PROJECT_STEM, find_root, matrix_files
from cclmatrix.matrix.schema import MODELS, schema_text
from cclmatrix.report import console
from cclmatrix.starter.origin import installed_from
from cclmatrix.workflows.yamltext import quoted

_NOXFILE = "from cclmatrix.nox import register\n\nregister()\n"
_NOXFILE_ENDING = "\n\nimport cclmatrix.nox  # noqa: E402\n\ncclmatrix.nox.register()\n"


def init_project(backends: Sequence[str], tool: str | None) -> None:
    here, existing = Path.cwd().resolve(), find_root()
    root = existing or git.top_folder(here) or here
    tool = tool or ("" if existing else installed_from(root))
    for line in write_starter(root, backends, tool):
        console.say(line)
    warn_of_local_tool(tool)
    where = "" if root == here else f" in {root}"
    console.say(f"\nNext{where}: nox -s generate test-{backends[0]}")


def warn_of_local_tool(tool: str) -> None:
    if "file://" in tool:
        console.warn(
            "`tool` in matrix/project.yaml names a path on this machine. Before you push, make it "
            "a git URL with a commit, or the path of a wheel in the repository."
        )


def write_starter(root: Path, backends: Sequence[str], tool: str) -> Iterator[str]:
    """Yields a line about each file."""
    present = {path.stem.lower(): path for path in matrix_files(root)}
    try:
        for stem in (PROJECT_STEM, *backends):
            if stem in present:
                yield f"kept {MATRIX_FOLDER}/{present[stem].name}"
                continue
            template = Template((BUILTIN_TEMPLATES / "starter" / f"{stem}.yaml").read_text("utf-8"))
            text = template.safe_substitute(tool=quoted(tool), output=_output_line(root, stem))
            yield _create(root, f"{MATRIX_FOLDER}/{stem}.yaml", text)
        yield from write_project_files(root)
    except OSError as error:
        raise BadInput(f"cannot write {error.filename}: {error.strerror}.") from None


def write_project_files(root: Path) -> Iterator[str]:
    """The schemas, and the noxfile's two lines. Yields a line about each file."""
    for kind in MODELS:
        yield _create(root, f"{MATRIX_FOLDER}/schema/{kind}.json", schema_text(kind))
    yield _hook_into_noxfile(root)


def _output_line(root: Path, stem: str) -> str:
    taken = root / ".github" / "workflows" / f"{stem}.yml"
    if taken.exists() and not is_generated(taken):
        return f"output: cclmatrix-{stem}.yml  # since {stem}.yml is a workflow of your own\n"
    return ""


def _create(root: Path, name: str, text: str) -> str:
    path = root / name
    if os.path.lexists(path):
        return f"kept {name}"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text)
    return f"wrote {name}"


def _hook_into_noxfile(root: Path) -> str:
    path = root / "noxfile.py"
    if not path.exists():
        return _create(root, path.name, _NOXFILE)
    source = path.read_bytes()
    if re.search(rb"^\s*(from|import) cclmatrix(\.nox\b| import nox\b)", source, re.MULTILINE):
        return f"kept {path.name}"
    line_end = "\r\n" if b"\r\n" in source else "\n"
    write_atomically(path, source + _NOXFILE_ENDING.replace("\n", line_end).encode())
    return f"added `cclmatrix.nox.register()` to the end of {path.name}"
