"""Read YAML into nodes that remember their line and column.

Scalars stay the text that was typed, so `3.10` is not 3.1 and `on` is not True.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from cclmatrix.errors import BadFile, Place, Problem

MAX_FILE_BYTES = 1024 * 1024
MAX_DEPTH = 64
MAX_NODES = 200_000  # counted with every alias expanded
_CHARACTERS_PER_NODE = 100  # a long scalar, aliased often, costs as much as many short ones

LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_ODD_SPACE = re.compile(r"^ *(?:-|[\w-]+:)?[\xa0\u202f\u3000]", re.MULTILINE)


@dataclass(slots=True, eq=False)
class Scalar:
    place: Place
    text: str
    style: str = ""  # one of ' " | >, or empty for a bare scalar

    @property
    def is_null(self) -> bool:
        return not self.style and self.text in ("", "~", "null", "Null", "NULL")


@dataclass(slots=True, eq=False)
class Sequence:
    place: Place
    flow: bool = False
    items: list[Node] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Mapping:
    place: Place
    flow: bool = False
    values: dict[str, Node] = field(default_factory=dict)
    key_places: dict[str, Place] = field(default_factory=dict)


Node = Scalar | Sequence | Mapping


def read_yaml(path: Path, name: str, problems: list[Problem] | None = None) -> Node:
    """Parse the file at `path`, which messages call `name`. See `parse_yaml`."""
    return parse_yaml(read_text(path, name), name, problems)


def read_text(path: Path, name: str) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, with its line ends as they are."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise _refuse(Place(name), f"cannot be read: {error.strerror}.") from None
    if len(raw) > MAX_FILE_BYTES:
        raise _refuse(Place(name), f"the file is larger than the limit of {MAX_FILE_BYTES} bytes.")
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        place = _place_after(error.object[: error.start].decode(error.encoding), name)
        cause = f"this is not {error.encoding.upper()} text. Save it as UTF-8."
        raise _refuse(place, cause) from None


def parse_yaml(text: str, name: str, problems: list[Problem] | None = None) -> Node:
    """Parse one document, resolving aliases and merge keys, or raise `BadFile`.

    Given `problems`, faults that do not stop the reading, such as a repeated key, go there.
    """
    found = [] if problems is None else problems
    try:
        root = _Composer(text, name, found).only_document()
    except yaml.MarkedYAMLError as error:
        raise BadFile([_syntax_problem(error, text, name)]) from None
    except yaml.reader.ReaderError as error:
        character = chr(error.character)
        place = _place_after(text.partition(character)[0], name)
        raise _refuse(place, f"the character {character!r} is not allowed in YAML.") from None
    if problems is None and found:
        raise BadFile(found)
    return root


class _Composer:
    """Builds nodes from parser events, so that limits apply before anything is expanded."""

    def __init__(self, text: str, name: str, problems: list[Problem]) -> None:
        self._events: Iterator[yaml.Event] = yaml.parse(text, Loader=LOADER)
        self._name = name
        self._problems = problems
        self._anchors: dict[str, tuple[Node, int, int]] = {}  # node, its size, its height
        self._size = 0
        self._deepest = 0

    def only_document(self) -> Node:
        roots = [
            self._node(next(self._events), 1)
            for event in self._events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
        roots = [root for root in roots if not (isinstance(root, Scalar) and root.is_null)]
        if not roots:
            raise _refuse(Place(self._name), "the file is empty.")
        if len(roots) > 1:
            raise _refuse(roots[1].place, "a second YAML document starts here. A file holds one.")
        return roots[0]

    def _node(self, event: yaml.Event, depth: int) -> Node:
        assert isinstance(event, yaml.NodeEvent) and event.start_mark
        place = Place(self._name, event.start_mark.line + 1, event.start_mark.column + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                cause = f"'*{event.anchor}' names no earlier anchor. Quote it if it is text."
                raise _refuse(place, cause)
            node, size, height = self._anchors[event.anchor]
            self._count(place, size, depth + height)
            return node

        size_before, deepest_before, self._deepest = self._size, self._deepest, 0
        self._count(place, 1 + len(getattr(event, "value", "")) // _CHARACTERS_PER_NODE, depth)
        tag = getattr(event, "tag", None)
        if tag and not tag.startswith("tag:yaml.org,2002:"):
            cause = f"YAML reads '{tag}' as a tag and drops it. Quote the value."
            self._problems.append(Problem(place, cause))
        if isinstance(event, yaml.ScalarEvent):
            node = Scalar(place, event.value, event.style or ('"' if tag else ""))
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Sequence(place, bool(event.flow_style), list(self._children(depth)))
        else:
            assert isinstance(event, yaml.MappingStartEvent)
            node = self._mapping(Mapping(place, bool(event.flow_style)), depth)
        if event.anchor:
            self._anchors[event.anchor] = (node, self._size - size_before, self._deepest - depth)
        self._deepest = max(self._deepest, deepest_before)
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            yield self._node(event, depth + 1)

    def _mapping(self, mapping: Mapping, depth: int) -> Mapping:
        merged: list[Node] = []
        children = self._children(depth)
        for key, value in zip(children, children, strict=True):
            if not isinstance(key, Scalar):
                cause = "a key must be text. Quote a value that starts with '{' or '['."
                self._problems.append(Problem(key.place, cause))
            elif key.text == "<<" and not key.style:
                merged += value.items if isinstance(value, Sequence) else [value]
            elif key.text in mapping.values:
                first = mapping.key_places[key.text].line
                cause = f"the key '{key.text}' is repeated: line {first} has it too."
                self._problems.append(Problem(key.place, cause))
            else:
                mapping.values[key.text] = value
                mapping.key_places[key.text] = key.place
        for source in merged:
            if not isinstance(source, Mapping):
                self._problems.append(Problem(source.place, "'<<' can only merge a mapping."))
                continue
            for name, value in source.values.items():
                mapping.values.setdefault(name, value)
                mapping.key_places.setdefault(name, source.key_places[name])
        return mapping

    def _count(self, place: Place, size: int, depth: int) -> None:
        self._size += size
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise _refuse(place, f"nested deeper than the limit of {MAX_DEPTH} levels.")
        if self._size > MAX_NODES:
            cause = f"with its aliases expanded, the file passes the limit of {MAX_NODES} values."
            raise _refuse(place, cause)


def _syntax_problem(error: yaml.MarkedYAMLError, text: str, name: str) -> Problem:
    mark = error.problem_mark or error.context_mark
    place = Place(name, mark.line + 1, mark.column + 1) if mark else Place(name)
    line = "".join(text.splitlines()[place.line - 1 : place.line])
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return Problem(place, "this line is indented with a tab. YAML takes spaces only.")
    # Text pasted from a web page brings these, and the parser reports an error only later.
    if (odd := _ODD_SPACE.search(text)) and text.count("\n", 0, odd.end()) < place.line:
        cause = "this is a no-break space, which YAML reads as a letter. Type a space."
        return Problem(_place_after(text[: odd.end() - 1], name), cause)
    if "cannot start any token" in (error.problem or ""):
        first = line[place.column - 1 : place.column]
        return Problem(place, f"not valid YAML: a value cannot start with {first!r}. Quote it.")
    cause = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        cause += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    return Problem(place, cause + ".")


def _place_after(text: str, name: str) -> Place:
    return Place(name, text.count("\n") + 1, len(text.rpartition("\n")[2]) + 1)


def _refuse(place: Place, cause: str) -> BadFile:
    return BadFile([Problem(place, cause)])
