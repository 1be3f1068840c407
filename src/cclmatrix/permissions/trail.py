"""Where a walk through callees stands, what it has seen before, and how long it may go on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from cclmatrix.errors import BadInput
from cclmatrix.expressions.evaluate import Context
from cclmatrix.expressions.values import Doubt, Unknown
from cclmatrix.gha.callees import Address
from cclmatrix.permissions.needs import UNSEEN, Needs
from cclmatrix.permissions.workspace import Workspace

MAX_DEPTH = 64  # GitHub stops at 10
MAX_VISITS = 20_000  # to jobs, rows and steps that may have a need, for one workflow
GLANCE = 0.1  # what a visit counts for when nothing is evaluated

_CONTEXTS = "env github inputs job matrix needs runner secrets steps strategy vars"
# Every event and every row at once: a need that is sure here is the same in all of them.
ANY_RUN: Context = {name: Unknown(Doubt.ANY, name) for name in _CONTEXTS.split()}


class TooMuchWork(BadInput):
    def __init__(self) -> None:
        super().__init__(
            f"its events, matrix rows and callees multiply past the limit of {MAX_VISITS} steps."
        )


@dataclass(frozen=True, kw_only=True)
class Frame:
    context: Context
    home: Address = field(default_factory=Address)  # the root of this file's repository
    workspace: Workspace = field(default_factory=Workspace)
    stack: tuple[Address, ...] = ()  # the callees that we are inside

    @property
    def shared(self) -> bool:
        """Whether this file may serve other callers too."""
        return bool(self.stack)

    def seeing(self, context: Context) -> Frame:
        if context is self.context:
            return self
        return Frame(context=context, home=self.home, workspace=self.workspace, stack=self.stack)

    def contexts(self, *names: str) -> Context:
        return {name: self.context[name] for name in names if name in self.context}


class Trail:
    def __init__(self) -> None:
        self._known: dict[tuple[Address, Workspace, str], Needs] = {}
        self._visits = 0.0

    def start(self) -> None:
        self._visits = 0

    def count(self, visits: float = 1) -> None:
        self._visits += visits
        if self._visits > MAX_VISITS:
            raise TooMuchWork

    def enter(
        self, address: Address, context: Context, frame: Frame, walk: Callable[[Frame], Needs]
    ) -> Needs:
        """Walk a callee once for each way in which it is called."""
        if address in frame.stack or len(frame.stack) >= MAX_DEPTH:
            return UNSEEN
        if frame.context is ANY_RUN:
            context = ANY_RUN
        key = (address, frame.workspace, "" if context is ANY_RUN else repr(context))
        if key not in self._known:
            home, stack = replace(address, path=""), (*frame.stack, address)
            self._known[key] = walk(replace(frame, context=context, home=home, stack=stack))
        return self._known[key]
