"""The records that say what a job needs, and why."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import IntEnum

from cclmatrix.errors import Place
from cclmatrix.expressions.values import Doubt, Value, doubt_of
from cclmatrix.gha.model import Job
from cclmatrix.gha.scopes import ID_TOKEN

# No scope, but it is traced like one: a step that runs a fork's code on `pull_request_target`.
FORK_CODE = "fork code"


class Force(IntEnum):
    """What follows when a need is not met."""

    OPTIONAL = 0  # the callee does without
    POSSIBLE = 1  # we cannot tell whether it arises
    TOLERATED = 2  # one of the job's own steps fails, under `continue-on-error`
    REQUIRED = 3  # the job fails


def force_of(condition: Value, *, shared: bool) -> Force:
    """A job's own step is there to be run; a shared callee's may be meant for other callers."""
    bearable = Doubt.RUN if shared else Doubt.STATE
    return Force.REQUIRED if doubt_of(condition) <= bearable else Force.POSSIBLE


@dataclass(frozen=True, kw_only=True)
class Link:
    """One hop from a job to the cause of its need."""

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
    chain: tuple[Link, ...]
    force: Force = Force.REQUIRED
    declared: bool = False  # a callee's block asks for it, and GitHub checks before any job starts
    default_may_do: bool = False
    # The innermost job on the way that has a block. With none, the outermost job's default holds.
    decided_by: Job | None = None
    aws: RoleUse | None = None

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
        parts = [part for part in parts if part is not NOTHING]
        if len(parts) < 2:
            return parts[0] if parts else NOTHING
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
                if cause not in distinct or need.force > distinct[cause].force:
                    distinct[cause] = need
        return Needs(tuple(distinct.values()), complete)

    def each(self, change: Callable[[Need], Need]) -> Needs:
        return Needs(tuple(map(change, self.found)), self.complete) if self.found else self

    def through(self, link: Link) -> Needs:
        return self.each(lambda need: replace(need, chain=(link, *need.chain)))

    def at_most(self, force: Force) -> Needs:
        """What a callee declares is checked even where it would not run."""
        if force is Force.REQUIRED:
            return self
        return self.each(lambda n: n if n.declared else replace(n, force=min(n.force, force)))


NOTHING = Needs()
UNSEEN = Needs(complete=False)
