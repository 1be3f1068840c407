"""Find the user's own line in a stack, among the frames of Python, torch and other libraries."""

from __future__ import annotations

import re
import sys
import threading
import traceback
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any, NamedTuple

USER, LIBRARY, INTERNAL = range(3)  # whose file it is. Internal: Python's, torch's and ours
MOST_CALLERS = 3

_STANDARD_LIBRARY = str(Path(threading.__file__).parent)
_TORCH_FILE = re.compile(
    r".*(-packages/torch/|/torch/(distributed|autograd|nn|_dynamo|cuda|utils)/|/torch/_\w+\.py$)"
)
_OUR_FILE = re.compile(r".*/cclmatrix/(ranks|startup)/")
# Generated code, decorators, and the launch scripts that pip writes.
_OTHER_INTERNAL_FILE = re.compile(
    r"<.*>$|.*/(typing_extensions\.py$|bin/[\w.-]+(?<!\.py)$|torchinductor_[^/]*/)"
)
_C10D_FILES = ("distributed_c10d.py", "c10d_logger.py")
_WRAPPER_NAME = re.compile(r"wrap|decorat|^inner$|^<|^_(?!_)")
_DEEP_IN_A_LIBRARY = 8  # frames
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_ESCAPED = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))")

Frame = tuple[str, int, str]  # file, line, and the function's name, with its class if known


class Site(NamedTuple):
    file: str
    line: int
    function: str
    through: str | None = None  # the library's function that this line called
    callers: tuple[Site, ...] = ()  # the user's lines that led here, the nearest first

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> Site:
        site = cls(*fields)
        return site._replace(callers=tuple(map(cls.from_json, site.callers)))

    @property
    def path(self) -> tuple[tuple[str, int], ...]:
        """Equal for two ranks that reached a call through the same lines."""
        return tuple([(each.file, each.line) for each in (self, *self.callers)])

    def is_line_of(self, other: Site | None) -> bool:
        return other is not None and self[:2] == other[:2]


def is_torch(file: str) -> bool:
    return _TORCH_FILE.match(file) is not None


def is_standard_library(file: str) -> bool:
    return file.startswith(_STANDARD_LIBRARY) and "-packages" not in file


@cache
def owner(file: str) -> int:
    if is_standard_library(file) or is_torch(file):
        return INTERNAL
    if _OUR_FILE.match(file) or _OTHER_INTERNAL_FILE.match(file):
        return INTERNAL
    return LIBRARY if re.search(r"/(site|dist)-packages/", file) else USER


def is_internal(file: str) -> bool:
    return owner(file) == INTERNAL


def users_site(innermost_first: Iterable[Frame]) -> Site | None:
    """The innermost line of the user's. Where all the code is installed, a library's line."""
    frames = list(innermost_first)
    owners = [owner(file) for file, _, _ in frames]
    wanted = USER if USER in owners else LIBRARY
    if wanted not in owners:
        return None
    index = end = owners.index(wanted)
    while end < min(index + MOST_CALLERS, len(frames) - 1) and owners[end + 1] == wanted:
        end += 1
    site, *callers = (
        Site(file, line, name.rpartition(".")[2]) for file, line, name in frames[index : end + 1]
    )
    return site._replace(through=library_call(frames[:index]), callers=tuple(callers))


def library_call(innermost_first: Sequence[Frame]) -> str | None:
    """The outermost function with a meaningful name, and also the innermost if far from it."""
    named = []
    for file, _, name in reversed(innermost_first):
        if file.endswith(_C10D_FILES) or _OUR_FILE.match(file):
            break
        if "<locals>" not in name and not _WRAPPER_NAME.search(name.rpartition(".")[2]):
            named.append((name, None if is_standard_library(file) else owner(file)))
    named = [each for each in named if each[1] is not None] or named  # `contextlib` says little
    in_library = [name for name, whose in named if whose == LIBRARY]
    if len(in_library) > 1 and len(innermost_first) > _DEEP_IN_A_LIBRARY + 4:
        return f"{named[0][0]}, then {in_library[-1]}"
    return named[0][0] if named else None


def _frame(frame: FrameType, line: int) -> Frame:
    code = frame.f_code
    return code.co_filename, line, getattr(code, "co_qualname", code.co_name)  # from Python 3.11


def stack_of(frame: FrameType) -> list[Frame]:
    return [_frame(each, line) for each, line in traceback.walk_stack(frame)]


def current_site(frame: FrameType | None = None) -> Site | None:
    return users_site(stack_of(frame or sys._getframe()))


def stack_of_error(frames: TracebackType | None) -> list[Frame]:
    """Innermost first. An error that is being handled has not left the outer frames yet."""
    unwound = [_frame(frame, line) for frame, line in traceback.walk_tb(frames)]
    outer = frames.tb_frame.f_back if frames else None
    return [*reversed(unwound), *(stack_of(outer) if outer else ())]


def stack_in_dump(dump: str) -> list[Frame]:
    """The main thread's frames in faulthandler's output, which lists that thread last."""
    main_thread = dump.partition("C stack trace")[0].rpartition("(most recent call first):")[2]
    return [
        (_unescape(file), int(line), _unescape(function))
        for file, line, function in _DUMPED_FRAME.findall(main_thread)
    ]


def _unescape(text: str) -> str:
    return _ESCAPED.sub(lambda match: chr(int(match[match.lastindex or 0], 16)), text)
