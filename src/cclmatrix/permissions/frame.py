"""The state of a walk through callees: where it is, what is checked out, and what it has seen."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from cclmatrix.errors import BadInput, Place
from cclmatrix.expressions.evaluate import Context
from cclmatrix.expressions.values import ForkName, Uncertainty, Unknown, Value, options_of
from cclmatrix.gha.callees import Address
from cclmatrix.gha.model import Step, text
from cclmatrix.permissions import forkcode
from cclmatrix.permissions.needs import UNKNOWN_NEEDS, Needs
from cclmatrix.permissions.settings import table_name
from cclmatrix.permissions.table import Uses, read_uses

MAX_DEPTH = 64  # GitHub stops at 10
MAX_VISITS = 20_000  # to jobs, rows and steps that may have a need, for one workflow
QUICK_VISIT = 0.1  # what a visit counts for when nothing is evaluated

_CONTEXTS = "env github inputs job matrix needs runner secrets steps strategy vars"
# Every event and every row at once: a need that is sure here is the same in all of them.
ANY_RUN: Context = {name: Unknown(Uncertainty.ANY, name) for name in _CONTEXTS.split()}
_TOP = "."


class TooMuchWork(BadInput):
    def __init__(self) -> None:
        super().__init__(
            f"its events, matrix rows and callees multiply past the limit of {MAX_VISITS} steps."
        )


@dataclass(frozen=True, kw_only=True)
class Checkouts:
    """Which code is in which folder of a job's workspace, for `uses: ./path` and for scripts."""

    # Each folder with the root of what was checked out there, or None where we cannot tell.
    sources: tuple[tuple[str, Address | None], ...] = ((_TOP, Address()),)
    # On `pull_request_target`: each folder that holds a fork's code, and the step that fetched it.
    fork_checkouts: tuple[tuple[str, Place], ...] = ()

    def after(self, step: Step, context: Context) -> Checkouts:
        if table_name(step.uses) == "actions/checkout":
            return self._after_checkout(read_uses(step.node, context), context)
        if forkcode.on_pull_request_target(context) and forkcode.switches_to_the_fork(
            step.run, context
        ):
            return replace(self, fork_checkouts=(*self.fork_checkouts, (_TOP, step.place)))
        return self

    def find(self, path: str) -> Address | None:
        path = posixpath.normpath(path)
        for folder, source in reversed(self.sources):
            if folder == _TOP or f"{path}/".startswith(f"{folder}/"):
                below = path if folder == _TOP else path[len(folder) + 1 :]
                return source.below(below) if source else None
        return None

    def fork_run_by(self, step: Step) -> Place | None:
        """The checkout of a fork whose code this step runs."""
        if not step.uses.startswith("./") and not forkcode.runs_checked_out_code(step.run):
            return None
        start = posixpath.normpath(step.uses or text(step.node, "working-directory"))
        mentioned = f"{step.uses} {step.run}"
        trusted = [name for name, _ in self.sources if name not in dict(self.fork_checkouts)]
        for folder, place in self.fork_checkouts:
            if folder == _TOP and not any(f"{name}/" in mentioned for name in trusted):
                return place
            if f"{start}/".startswith(f"{folder}/") or f"cd {folder}" in step.run:
                return place
        return None

    def _after_checkout(self, call: Uses, context: Context) -> Checkouts:
        path, repository, ref = (call.inputs.get(key) for key in ("path", "repository", "ref"))
        if not isinstance(path, str | None):
            return self
        folder = posixpath.normpath(path or _TOP)
        # The top is taken for this repository: workflows often spell it out, or pass it in.
        if folder == _TOP and not forkcode.on_pull_request_target(context):
            return self
        source: Address | None = None
        if (
            folder == _TOP
            or not repository
            or any(map(_is_this_repository, options_of(repository)))
        ):
            source = Address()
        elif isinstance(repository, str) and isinstance(ref, str | None):
            source = Address(repository=repository, ref=ref or "HEAD")
        checkouts = dict(self.sources) | {folder: source}
        forks = [checkout for checkout in self.fork_checkouts if checkout[0] != folder]
        if forkcode.on_pull_request_target(context) and forkcode.checks_out_the_fork(call):
            forks.append((folder, call.place))
        outermost_first = sorted(checkouts.items(), key=lambda item: (item[0] != _TOP, item[0]))
        return Checkouts(sources=tuple(outermost_first), fork_checkouts=tuple(forks))


def _is_this_repository(value: Value) -> bool:
    if isinstance(value, Unknown):
        return value.name.endswith(("repository", "repo.full_name"))
    return isinstance(value, ForkName)


@dataclass(frozen=True, kw_only=True)
class Frame:
    context: Context
    home: Address = field(default_factory=Address)  # the root of this file's repository
    checkouts: Checkouts = field(default_factory=Checkouts)
    stack: tuple[Address, ...] = ()  # the callees that we are inside

    @property
    def shared(self) -> bool:
        """Whether this file may serve other callers too."""
        return bool(self.stack)

    def with_context(self, context: Context) -> Frame:
        if context is self.context:
            return self
        return Frame(context=context, home=self.home, checkouts=self.checkouts, stack=self.stack)

    def contexts(self, *names: str) -> Context:
        return {name: self.context[name] for name in names if name in self.context}


class WalkCache:
    """Remembers each callee's needs, and limits the work that one workflow may cause."""

    def __init__(self) -> None:
        self._known: dict[tuple[Address, Checkouts, str], Needs] = {}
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
            return UNKNOWN_NEEDS
        if frame.context is ANY_RUN:
            context = ANY_RUN
        key = (address, frame.checkouts, "" if context is ANY_RUN else repr(context))
        if key not in self._known:
            home, stack = replace(address, path=""), (*frame.stack, address)
            self._known[key] = walk(replace(frame, context=context, home=home, stack=stack))
        return self._known[key]
