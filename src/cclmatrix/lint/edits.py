"""Write `permissions` blocks into a workflow's text, and leave every other byte as it is."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from cclmatrix import yamlfile
from cclmatrix.errors import BadFile, Place
from cclmatrix.gha.model import GitHubJob, child, is_empty, read_workflow, text
from cclmatrix.lint.files import split_lines

_KEY = r"""["']?permissions["']?[ \t]*:"""
_VALUE = r"[^\s#,{}]+|\{\s*\}"
_KEY_AND_VALUE = re.compile(rf"({_KEY})([ \t]*(?:{_VALUE})?)")
_VALUE_BELOW = re.compile(
    rf"{_KEY}(?:[ \t]*(?:#[^\r\n]*)?[\r\n])+(?P<margin> *)(?P<value>{_VALUE})"
)
_ANCHOR = "an edit would change other jobs too, through an anchor"
_ODD_LAYOUT = "its YAML is laid out in a way that --fix cannot edit safely"

Grants = Mapping[str, str]


@dataclass(frozen=True, order=True)
class _Edit:
    start: int
    end: int
    text: str


def with_grants(source: str, grants: Mapping[str, Grants]) -> tuple[str, dict[str, str]]:
    """`source` in which each named job has that block, and the reason for each job that has not.

    An edit can reach further than it looks, through an anchor, so the result is read back. That
    takes a fixed number of parses, however many jobs there are.
    """
    root = yamlfile.parse_yaml(source, "", [])
    assert isinstance(root, yamlfile.Mapping)
    jobs, editor = read_workflow(root).jobs, _Editor(source)
    edits = {name: set(editor.edits(jobs[name.lower()], new)) for name, new in grants.items()}
    refused = {name: _ODD_LAYOUT for name in grants if not edits[name]}

    def attempt() -> str | None:
        edited = _applied(source, {e for name in edits if name not in refused for e in edits[name]})
        wanted = {name: block for name, block in grants.items() if name not in refused}
        try:
            data = _data(yamlfile.parse_yaml(edited, "", []), {})
        except BadFile:
            return None
        return edited if data == _data(root, {child(root, "jobs"): wanted}) else None

    if (edited := attempt()) is None:
        shared = editor.aliased_text()
        refused |= {name: _ANCHOR for name in edits if any(shared[e.start] for e in edits[name])}
        edited = attempt()
    if edited is None:
        return source, dict.fromkeys(grants, _ODD_LAYOUT) | refused
    return edited, refused


def _applied(source: str, edits: Iterable[_Edit]) -> str:
    pieces, position = [], 0
    for edit in sorted(edits):
        pieces += [source[position : edit.start], edit.text]
        position = edit.end
    return "".join([*pieces, source[position:]])


class _Editor:
    def __init__(self, source: str) -> None:
        self._source = source
        self._lines = split_lines(source)
        self._starts = [0, *itertools.accumulate(map(len, self._lines))]
        self._newline = next(iter(re.findall(r"\r\n|\r|\n", self._lines[0])), "\n")

    def edits(self, job: GitHubJob, grants: Grants) -> Iterator[_Edit]:
        key, node = job.node.key_places.get("permissions"), child(job.node, "permissions")
        if key is None or node is None or key < job.place:  # the last: merged from an anchor
            yield self._new_block(job, grants)
        elif isinstance(node, yamlfile.Mapping) and node.values and node.place > key:
            yield from self._extend_block(node, grants)
        elif not is_empty(node) and (match := _VALUE_BELOW.match(self._source, self._offset(key))):
            separator = ", " if job.node.flow else self._newline + match["margin"]
            block = separator.join(_indented(grants, 0))
            yield _Edit(*match.span("value"), f"{{{block}}}" if job.node.flow else block)
        elif match := _KEY_AND_VALUE.match(self._source, self._offset(key)):
            # read-all, {}, an alias or nothing
            if job.node.flow:
                yield _Edit(match.start(2), match.end(2), f" {{{_in_a_row(grants)}}}")
            else:
                yield _Edit(match.start(2), match.end(2), "")
                yield self._lines_after(key.line, _indented(grants, key.column - 1 + _step(job)))

    def aliased_text(self) -> bytearray:
        """For each character, whether it lies in a node that an alias repeats."""
        spans: dict[str, tuple[int, int]] = {}
        starts: list[tuple[str | None, int]] = []
        repeated = set()
        for event in yaml.parse(self._source, yamlfile.LOADER):
            if isinstance(event, yaml.AliasEvent):
                repeated.add(spans.get(event.anchor or "", (0, 0)))
            elif isinstance(event, yaml.NodeEvent):
                starts.append((event.anchor, self._offset_of(event.start_mark)))
            if isinstance(event, yaml.ScalarEvent | yaml.CollectionEndEvent):
                anchor, start = starts.pop()
                spans[anchor or ""] = (start, self._offset_of(event.end_mark))
        aliased = bytearray(len(self._source) + 1)
        for start, end in repeated:
            aliased[start : end + 1] = b"\1" * (end + 1 - start)
        return aliased

    def _offset_of(self, mark: Any) -> int:
        line = min(mark.line, len(self._lines))
        return min(self._starts[line] + int(mark.column), len(self._source))

    def _new_block(self, job: GitHubJob, grants: Grants) -> _Edit:
        own = {name: place for name, place in job.node.key_places.items() if place > job.place}
        place = own.get("steps") or own.get("uses") or min(own.values(), default=job.place)
        if job.node.flow:
            offset = self._offset(place)
            return _Edit(offset, offset, f"permissions: {{{_in_a_row(grants)}}}, ")
        margin, line = " " * (place.column - 1), place.line - 1
        while line and self._lines[line - 1].startswith(f"{margin}#"):  # stays with its key
            line -= 1
        return self._lines_after(
            line, [f"{margin}permissions:", *_indented(grants, len(margin) + _step(job))]
        )

    def _extend_block(self, node: yamlfile.Mapping, grants: Grants) -> Iterator[_Edit]:
        for scope, old in node.values.items():
            if isinstance(old, yamlfile.Scalar) and grants.get(scope, old.text) != old.text:
                start = self._offset(old.place) + len(old.style)
                yield _Edit(start, start + len(old.text), " " * (not old.text) + grants[scope])
        added = {scope: level for scope, level in grants.items() if scope not in node.values}
        scope, key = max(node.key_places.items(), key=lambda item: item[1])
        last = node.values[scope]
        if added and not node.flow:
            line = max(key, last.place).line
            yield self._lines_after(line, _indented(added, key.column - 1))
        elif added and isinstance(last, yamlfile.Scalar):
            end = self._offset(last.place) + len(last.text) + 2 * len(last.style)
            yield _Edit(end, end, f", {_in_a_row(added)}")

    def _lines_after(self, line: int, new: list[str]) -> _Edit:
        """Put before that line's end, so that a file with no final line end gains none."""
        end = self._starts[line - 1] + len(self._lines[line - 1].rstrip("\r\n"))
        return _Edit(end, end, "".join(self._newline + each for each in new))

    def _offset(self, place: Place) -> int:
        return self._starts[place.line - 1] + place.column - 1


def _step(job: GitHubJob) -> int:
    """How far this file indents."""
    return max(max(job.node.key_places.values()).column - job.place.column, 1)


def _indented(grants: Grants, width: int) -> list[str]:
    return [f"{' ' * width}{scope}: {level}" for scope, level in grants.items()]


def _in_a_row(grants: Grants) -> str:
    return ", ".join(_indented(grants, 0))


def _data(node: yamlfile.Node, wanted: Mapping[object, Mapping[str, Grants]]) -> object:
    """The node's meaning, with new blocks for the jobs in those mappings that `wanted` holds."""
    if isinstance(node, yamlfile.Scalar):
        return text(node)
    if isinstance(node, yamlfile.Sequence):
        return [_data(item, wanted) for item in node.items]
    data = {key: _data(value, wanted) for key, value in node.values.items()}
    for name, grants in wanted.get(node, {}).items():
        job = data[name]
        assert isinstance(job, dict)
        job["permissions"] = dict(grants)
    return data
