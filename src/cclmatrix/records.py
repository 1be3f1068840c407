"""JSON files that come from other machines, and so are validated strictly."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from packaging.version import Version
from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints, ValidationError

from cclmatrix.atomic import write_atomically
from cclmatrix.errors import BadInput

MAX_RECORD_BYTES = 16 * 1024 * 1024
CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def _plain_line(text: str) -> str:
    if CONTROL_CHARACTERS.search(text):
        raise ValueError("holds a control character")
    return text


def _version(text: str) -> str:
    Version(text)
    return text


def _path_below(text: str) -> str:
    if text and any(part in ("", ".", "..") for part in text.split("/")):
        raise ValueError("must be a relative path that stays in its folder")
    return text


# None of these can carry a terminal's escape code, nor pass for an option of pip or git.
Line = Annotated[str, StringConstraints(max_length=4096), AfterValidator(_plain_line)]
Name = Annotated[str, StringConstraints(pattern=r"^\w[\w.+-]*$", max_length=255)]
Release = Annotated[str, StringConstraints(pattern=r"^[0-9][\w.+!-]*$"), AfterValidator(_version)]
PythonRelease = Annotated[str, StringConstraints(pattern=r"^3\.[0-9]{1,3}\.[0-9]{1,3}t?$")]
Commit = Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
RelativePath = Annotated[Line, AfterValidator(_path_below)]
WebAddress = Annotated[Line, StringConstraints(pattern=r"^https?://\S+$")]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)


class Document(Record):
    format: Literal[1] = 1

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=2) + "\n")


D = TypeVar("D", bound=Document)


def read_document(kind: type[D], path: Path) -> D:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_RECORD_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}.") from None
    if len(content) > MAX_RECORD_BYTES:
        raise BadInput(f"{path}: larger than the limit of {MAX_RECORD_BYTES} bytes.")
    try:
        return kind.model_validate_json(content.decode(json.detect_encoding(content)))
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: not text: {error.reason} at byte {error.start}.") from None
    except ValidationError as error:
        cause = first_error(error)
        raise BadInput(f"{path}: not a valid {kind.__name__.lower()}: {cause}.") from None


def first_error(error: ValidationError) -> str:
    first = error.errors()[0]
    return as_line(": ".join(map(str, [*first["loc"], first["msg"]])))


def as_line(text: str) -> str:
    """`text`, made fit for a `Line`."""
    return CONTROL_CHARACTERS.sub(" ", as_unicode(text))[:4096]


def as_unicode(text: str) -> str:
    """Without the surrogates that Python puts for bytes of the environment that are not UTF-8."""
    return text.encode(errors="replace").decode()
