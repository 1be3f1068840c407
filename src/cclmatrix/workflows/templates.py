"""The Jinja environment. Whatever a template prints is quoted as YAML unless a filter says how."""

from __future__ import annotations

import shlex
import traceback
from collections.abc import Sequence
from pathlib import Path

import jinja2

from cclmatrix.errors import BadFile, Place, Problem, did_you_mean
from cclmatrix.generated import BUILTIN_TEMPLATES
from cclmatrix.matrix.root import MATRIX_FOLDER
from cclmatrix.workflows import yamltext
from cclmatrix.workflows.conditions import Formula
from cclmatrix.workflows.pins import Pinner

OVERRIDES = f"{MATRIX_FOLDER}/templates"


class Templates:
    def __init__(self, root: Path, pinner: Pinner) -> None:
        self._root = root
        _refuse_misnamed_overrides(root)
        builtin = jinja2.FileSystemLoader(BUILTIN_TEMPLATES)
        own = jinja2.FileSystemLoader(root / OVERRIDES, encoding="utf-8-sig")
        self._environment = jinja2.Environment(
            loader=jinja2.ChoiceLoader([own, builtin, jinja2.PrefixLoader({"builtin": builtin})]),
            # None of these can be mistaken for GitHub's ${{ }} or for bash.
            block_start_string="<%",
            block_end_string="%>",
            variable_start_string="<%=",
            variable_end_string="%>",
            comment_start_string="<%#",
            comment_end_string="%>",
            trim_blocks=True,
            keep_trailing_newline=True,
            undefined=jinja2.StrictUndefined,
            finalize=yamltext.scalar,
            auto_reload=False,
        )
        self._environment.globals.update(pinned=pinner.uses, pinned_commit=pinner.commit)
        self._environment.filters.update(
            yaml=yamltext.after_key,
            yaml_item=yamltext.after_dash,
            comment=yamltext.comment,
            verbatim=yamltext.Verbatim,
            folded=Formula.folded,
            shell=_shell_word,
            one_or_list=_one_or_list,
        )

    def render(self, name: str, **values: object) -> str:
        try:
            return self._environment.get_template(name).render(values)
        except Exception as error:
            place = self._place_in_override(error)
            if place is None:
                raise
            cause = error.message if isinstance(error, jinja2.TemplateError) else repr(error)
            raise BadFile([Problem(place, f"this template failed: {cause}")]) from None

    def _place_in_override(self, error: Exception) -> Place | None:
        # Jinja rewrites tracebacks, so that their frames name templates and lines.
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if Path(frame.filename).is_relative_to(self._root / OVERRIDES):
                name = Path(frame.filename).relative_to(self._root).as_posix()
                return Place(name, frame.lineno or 1)
        return None


def _refuse_misnamed_overrides(root: Path) -> None:
    """A misspelt override would be silently ignored. Names that start with `_` are includes."""
    known = sorted(path.name for path in BUILTIN_TEMPLATES.glob("*") if path.is_file())
    problems = [
        Problem(
            Place(f"{OVERRIDES}/{path.name}"),
            "this replaces no template."
            + (did_you_mean(path.name, known) or f" They are {', '.join(known)}."),
        )
        for path in (root / OVERRIDES).glob("[!._]*")
        if path.name not in known
    ]
    if problems:
        raise BadFile(problems)


def _shell_word(text: str) -> yamltext.Verbatim:
    # Empty quotes split `${{`, so that GitHub does not evaluate it.
    return yamltext.Verbatim(shlex.quote(text).replace("${{", "$''{{"))


def _one_or_list(items: Sequence[str]) -> str | Sequence[str]:
    return items[0] if len(items) == 1 else items
