"""Every error that a user is meant to read. The fronts catch these and exit by kind."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass


class CclmatrixError(Exception):
    """A failure whose message is the whole story: no traceback is shown."""

    exit_status = 1


class CheckFailed(CclmatrixError):
    """A check or a job ran and failed."""


class BadInput(CclmatrixError):
    """A file or an argument is wrong."""

    exit_status = 2


class CannotRunHere(CclmatrixError):
    """This machine lacks something that the work needs."""

    exit_status = 3


@dataclass(frozen=True, order=True, slots=True)
class Place:
    """A position in a file, counted from 1."""

    path: str
    line: int = 1
    column: int = 1

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}"


@dataclass(frozen=True, order=True, slots=True)
class Problem:
    place: Place
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class BadFile(BadInput):
    """Everything that is wrong with some files, in reading order."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(sorted(set(problems)))
        super().__init__("\n".join(map(str, self.problems)))


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing when no known word is close."""
    by_folded = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(word.lower(), by_folded, n=1)
    return f" Did you mean '{by_folded[close[0]]}'?" if close else ""
