"""`--fix`: add the grants that findings ask for, and leave every other byte as it is."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cclmatrix import yamlfile
from cclmatrix.atomic import write_atomically
from cclmatrix.errors import BadFile, BadInput, Place
from cclmatrix.generated import is_generated
from cclmatrix.gha.callees import Address, Callees, Fetch, address_of
from cclmatrix.gha.model import GitHubJob, GitHubWorkflow, child, read_workflow, text
from cclmatrix.lint.engine import Linter
from cclmatrix.lint.files import name_from, read_workflows, split_lines, workflows_in
from cclmatrix.yamlfile import read_text

_KEY_AND_VALUE = re.compile(r"""(["']?permissions["']?[ \t]*:)([ \t]*(?:[^\s#,{}]+|\{\s*\})?)""")

Grants = Mapping[str, str]


def fix_files(
    root: Path, paths: Sequence[Path], fetch: Fetch | None, report: Callable[[str], None]
) -> None:
    """Only `paths` are changed. It repeats, since a fixed callee needs more from its callers."""
    given = {name_from(root, path): path for path in paths}
    settled: set[tuple[str, str, str]] = set()
    while True:
        wanted: dict[str, dict[str, Grants]] = {}
        for finding in Linter(root, fetch).lint_files(paths):
            attempt = (finding.place.path, finding.job or "", repr(finding.grants))
            if finding.job and finding.grants and attempt not in settled:
                settled.add(attempt)
                wanted.setdefault(finding.place.path, {})[finding.job] = finding.grants
        if not wanted:
            return
        workflows = read_workflows(Callees(root), root, [*paths, *workflows_in(root)])
        for name, grants in wanted.items():
            if reason := _why_not(name, given, workflows):
                report(f"{name}: not fixed: {reason}.")
            else:
                _fix_file(given[name], name, workflows[name], grants, report)


def _why_not(name: str, given: dict[str, Path], workflows: dict[str, GitHubWorkflow]) -> str | None:
    if name not in given:
        return "it is not among the files to lint"
    if is_generated(given[name]):
        return "it is generated. Run `nox -s generate`"
    for caller in _with_its_callers(name, workflows):
        if "pull_request_target" in workflows[caller].events:
            who = "it" if caller == name else f"its caller {caller}"
            return f"{who} runs on `pull_request_target`, where a person must review each grant"
        if caller not in given:
            return (
                f"its caller {caller} would have to grant more, and is not among the files to lint"
            )
    return None


def _fix_file(
    path: Path,
    name: str,
    workflow: GitHubWorkflow,
    grants: dict[str, Grants],
    report: Callable[[str], None],
) -> None:
    old = read_text(path, name)
    new = with_grants(old, grants)
    if new is None:
        grants = {job: block for job, block in grants.items() if with_grants(old, {job: block})}
        new = with_grants(old, grants)
        report(f"{name}: not all fixed: an edit would change other jobs too, as through an anchor.")
    if new is None or not grants:
        return
    try:
        write_atomically(path, _encoded_like(path.read_bytes(), new))
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}.") from None
    for job, block in grants.items():
        listed = ", ".join(f"{scope}: {level}" for scope, level in block.items())
        report(f"{name}: job '{job}' now has {{{listed}}}")
        if workflow.jobs[job.lower()].block is None:
            report("  It had the default token. If it wrote with that, add those scopes too.")


def _encoded_like(original: bytes, text: str) -> bytes:
    """`text` with the byte-order mark and the encoding of `original`."""
    mark = original[: len("".encode(json.detect_encoding(original)))]
    return mark + text.encode(json.detect_encoding(original[len(mark) :]))


def _with_its_callers(name: str, workflows: dict[str, GitHubWorkflow]) -> list[str]:
    found = [name]
    for callee in found:
        found += [
            caller
            for caller, workflow in workflows.items()
            if caller not in found
            and any(
                str(address_of(job.uses, Address())) == callee for job in workflow.jobs.values()
            )
        ]
    return found


@dataclass(frozen=True, order=True)
class _Edit:
    start: int
    end: int
    text: str


def with_grants(source: str, grants: Mapping[str, Grants]) -> str | None:
    """`source` in which each named job has that block, or None if that would change more.

    An edit can reach further than it looks, through an anchor, so the result is read back.
    """
    root = yamlfile.parse_yaml(source, "", [])
    assert isinstance(root, yamlfile.Mapping)
    jobs, editor = read_workflow(root).jobs, _Editor(source)
    edits = [edit for name, new in grants.items() for edit in editor.edits(jobs[name.lower()], new)]
    for edit in sorted(edits, reverse=True):
        source = source[: edit.start] + edit.text + source[edit.end :]
    wanted: dict[object, Mapping[str, Grants]] = {child(root, "jobs"): grants}
    try:
        same = _data(yamlfile.parse_yaml(source, "", []), {}) == _data(root, wanted)
    except BadFile:
        return None
    return source if same else None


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
        elif match := _KEY_AND_VALUE.match(self._source, self._offset(key)):
            # read-all, {}, an alias or nothing
            if job.node.flow:
                yield _Edit(match.start(2), match.end(2), f" {{{_in_a_row(grants)}}}")
            else:
                yield _Edit(match.start(2), match.end(2), "")
                yield self._lines_after(key.line, _indented(grants, key.column - 1 + _step(job)))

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
