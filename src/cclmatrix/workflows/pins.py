"""The commit at which each action and reusable workflow is used.

A pin's key is `owner/repo` for what the templates use, and `owner/repo@ref` for a raw step.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import StringConstraints, ValidationError

from cclmatrix.errors import BadFile, Place, Problem
from cclmatrix.matrix.root import MATRIX_FOLDER
from cclmatrix.records import Record, first_error
from cclmatrix.report.console import json_text
from cclmatrix.workflows.yamltext import Verbatim, comment, scalar
from cclmatrix.yamlfile import read_text

PINS_FILE = f"{MATRIX_FOLDER}/pins.json"
COMMIT = re.compile(r"[0-9a-f]{40}")
_REMOTE = re.compile(r"(?P<path>(?P<repository>\w[\w.-]*/[\w.-]+)[\w./-]*)(?:@(?P<ref>\S+))?")
_USES_LINE = re.compile(r"(?P<start>\s*(?:- )?uses: [\w./-]+@)(?P<ref>\S+)(?: +# *(?P<note>.*))?")


class Pin(Record):
    commit: Annotated[str, StringConstraints(pattern=f"^{COMMIT.pattern}$")]
    version: str  # the tag or branch that it was resolved from


class _PinsFile(Record):
    format: Literal[1]
    pins: dict[str, Pin]


BUILTIN_PINS = {
    "actions/cache": Pin(commit="27d5ce7f107fe9357f9df03efb73ab90386fccae", version="v5.0.5"),
    "actions/checkout": Pin(commit="3d3c42e5aac5ba805825da76410c181273ba90b1", version="v7.0.1"),
    "actions/download-artifact": Pin(
        commit="3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c", version="v8.0.1"
    ),
    "actions/setup-python": Pin(
        commit="5fda3b95a4ea91299a34e894583c3862153e4b97", version="v7.0.0"
    ),
    "actions/upload-artifact": Pin(
        commit="bbbca2ddaa5d8feaa63e36b76fdaad77386f024f", version="v7.0.0"
    ),
    "aws-actions/configure-aws-credentials": Pin(
        commit="e6de054238d6b7531b4efff3b6587d9aade6a06c", version="v6.2.3"
    ),
    "pytorch/test-infra": Pin(commit="61a77570f45416dc425c17d4a648376541a84732", version="main"),
}


class Pinner:
    """Writes `uses` values, and remembers which pins they used."""

    def __init__(self, stored: Mapping[str, Pin]) -> None:
        self._pins = {**BUILTIN_PINS, **stored}
        self.in_use: dict[str, Pin | None] = {}  # None: not pinned yet
        self._keys_by_value: dict[str, set[str]] = {}

    def uses(self, action: str) -> Verbatim:
        match = _REMOTE.fullmatch(action)
        if not match:  # a local action, or an image
            return Verbatim(scalar(action))
        key = "@".join(filter(None, match.group("repository", "ref")))
        pin = self.in_use[key] = self._pins.get(key)
        value = f"{match['path']}@{pin.commit}" if pin else action
        self._keys_by_value.setdefault(value, set()).add(key)
        return Verbatim(scalar(value) + comment(pin.version if pin else None))

    def commit(self, repository: str) -> str:
        return self._pins[repository].commit

    @property
    def unpinned(self) -> list[str]:
        unpinned = (key for key, pin in self.in_use.items() if not pin)
        return [key for key in unpinned if not COMMIT.fullmatch(key.partition("@")[2])]

    def bumps(self, rendered: str, committed: str) -> dict[str, Pin] | None:
        """The pins that `committed` has moved, or None if it differs in anything else."""
        ours, theirs = rendered.splitlines(), committed.splitlines()
        if len(ours) != len(theirs):
            return None
        moved: dict[str, Pin] = {}
        for our_line, their_line in zip(ours, theirs, strict=True):
            if our_line == their_line:
                continue
            old, new = _USES_LINE.fullmatch(our_line), _USES_LINE.fullmatch(their_line)
            if not (old and new and old["start"] == new["start"] and COMMIT.fullmatch(new["ref"])):
                return None
            keys = self._keys_by_value.get(old["start"].split()[-1] + old["ref"])
            if not keys:
                return None
            moved |= dict.fromkeys(keys, Pin(commit=new["ref"], version=new["note"] or ""))
        return moved


def read_pins(root: Path) -> dict[str, Pin]:
    path = root / PINS_FILE
    if not path.exists():
        return {}
    try:
        return _PinsFile.model_validate(json.loads(read_text(path, PINS_FILE))).pins
    except json.JSONDecodeError as error:
        place = Place(PINS_FILE, error.lineno, error.colno)
        raise BadFile([Problem(place, f"not valid JSON: {error.msg}.")]) from None
    except RecursionError:
        raise BadFile([Problem(Place(PINS_FILE), "the JSON is nested too deeply.")]) from None
    except ValidationError as error:
        raise BadFile([Problem(Place(PINS_FILE), f"{first_error(error)}.")]) from None


def pins_text(pins: Mapping[str, Pin]) -> str:
    return json_text({"pins": {key: pins[key].model_dump() for key in sorted(pins)}}) + "\n"
