"""The records that say what a job needs, and why."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import IntEnum

from cclmatrix.errors import Place
from cclmatrix.expressions.values import Uncertainty, Value, uncertainty_of
from cclmatrix.gha.model import GitHubJob
from cclmatrix.gha.scopes import ID_TOKEN

# Not a scope, but traced like one: a step that runs a fork's code on `pull_request_target`.
FORK_CODE = "fork code"


class Necessity(IntEnum):
    """What follows when a need is not met."""

    OPTIONAL = 0  # the callee works without it
    POSSIBLE = 1  # we cannot tell whether the step runs
    TOLERATED = 2  # one of the job's own steps fails, under `continue-on-error`
    REQUIRED = 3  # the job fails


def necessity_of(condition: Value, *, shared: bool) -> Necessity:
    """We assume that a job's own step runs sometimes. A callee's may be for other callers."""
    acceptable = Uncertainty.RUN if shared else Uncertainty.STATE
    return Necessity.REQUIRED if uncertainty_of(condition) <= acceptable else Necessity.POSSIBLE


@dataclass(frozen=True, kw_only=True)
class Hop:
    """One step on the way from a job to the cause of its need."""

    place: Place
    text: str

    def __str__(self) -> str:
        return f"{self.place.path}:{self.place.line}: {self.text}"


@dataclass(frozen=True, kw_only=True)
class RoleUse:
    role: Value
    audience: Value
    environment: Value = None


@dataclass(frozen=True, kw_only=True)
class Need:
    scope: str
    level: str
    chain: tuple[Hop, ...]
    necessity: Necessity = Necessity.REQUIRED
    declared: bool = False  # a callee's block asks for it, and GitHub checks before any job starts
    default_may_do: bool = False
    # The innermost job on the way that has a block. With none, the outermost job's default holds.
    decided_by: GitHubJob | None = None
    aws: RoleUse | None = None
    any_of: tuple[str, ...] = ()  # a grant of any one of these scopes meets it too
    login: str | None = None  # it holds only if the job signs in to this service with its token

    @property
    def obtains_token(self) -> bool:
        return self.scope == ID_TOKEN and not self.declared


@dataclass(frozen=True)
class Needs:
    found: tuple[Need, ...] = ()
    complete: bool = True  # nothing that we cannot see could use a token

    @staticmethod
    def union(parts: Iterable[Needs]) -> Needs:
        """Keeps one chain to each cause."""
        parts = [part for part in parts if part is not NO_NEEDS]
        if len(parts) < 2:
            return parts[0] if parts else NO_NEEDS
        distinct: dict[object, Need] = {}
        complete = True
        for part in parts:
            complete &= part.complete
            for need in part.found:
                cause = (
                    need.scope,
                    need.level,
                    need.chain[-1],
                    need.decided_by,
                    need.aws and repr(need.aws),
                )
                if cause not in distinct or need.necessity > distinct[cause].necessity:
                    distinct[cause] = need
        return Needs(tuple(distinct.values()), complete)

    def each(self, change: Callable[[Need], Need]) -> Needs:
        return Needs(tuple(map(change, self.found)), self.complete) if self.found else self

    def through(self, hop: Hop) -> Needs:
        return self.each(lambda need: replace(need, chain=(hop, *need.chain)))

    def at_most(self, necessity: Necessity) -> Needs:
        """What a callee declares is checked even where it would not run."""
        if necessity is Necessity.REQUIRED:
            return self
        return self.each(
            lambda n: n if n.declared else replace(n, necessity=min(n.necessity, necessity))
        )


NO_NEEDS = Needs()
UNKNOWN_NEEDS = Needs(complete=False)
