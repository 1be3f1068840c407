"""Which code lies where in a job's workspace, for `uses: ./path` and for scripts."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass, replace

from cclmatrix.errors import Place
from cclmatrix.expressions.evaluate import Context
from cclmatrix.expressions.values import Foreign, Unknown, Value, options_of
from cclmatrix.gha.callees import Address
from cclmatrix.gha.model import Step, text
from cclmatrix.permissions import forkcode
from cclmatrix.permissions.inputs import Call, read_call
from cclmatrix.permissions.table import table_name

_TOP = "."


@dataclass(frozen=True, kw_only=True)
class Workspace:
    # Each folder with the root of what was checked out there, or None where we cannot tell.
    checkouts: tuple[tuple[str, Address | None], ...] = ((_TOP, Address()),)
    # On `pull_request_target`: each folder that holds a fork's code, and the step that fetched it.
    fork_checkouts: tuple[tuple[str, Place], ...] = ()

    def after(self, step: Step, context: Context) -> Workspace:
        if table_name(step.uses) == "actions/checkout":
            return self._after_checkout(read_call(step.node, context), context)
        if forkcode.trusts_a_fork(context) and forkcode.switches_to_the_fork(step.run, context):
            return replace(self, fork_checkouts=(*self.fork_checkouts, (_TOP, step.place)))
        return self

    def find(self, path: str) -> Address | None:
        path = posixpath.normpath(path)
        for folder, source in reversed(self.checkouts):
            if folder == _TOP or f"{path}/".startswith(f"{folder}/"):
                below = path if folder == _TOP else path[len(folder) + 1 :]
                return source.below(below) if source else None
        return None

    def fork_run_by(self, step: Step) -> Place | None:
        """The checkout of a fork whose code this step runs."""
        if not step.uses.startswith("./") and not forkcode.runs_the_tree(step.run):
            return None
        start = posixpath.normpath(step.uses or text(step.node, "working-directory"))
        mentioned = f"{step.uses} {step.run}"
        trusted = [name for name, _ in self.checkouts if name not in dict(self.fork_checkouts)]
        for folder, place in self.fork_checkouts:
            if folder == _TOP and not any(f"{name}/" in mentioned for name in trusted):
                return place
            if f"{start}/".startswith(f"{folder}/") or f"cd {folder}" in step.run:
                return place
        return None

    def _after_checkout(self, call: Call, context: Context) -> Workspace:
        path, repository, ref = (call.inputs.get(key) for key in ("path", "repository", "ref"))
        if not isinstance(path, str | None):
            return self
        folder = posixpath.normpath(path or _TOP)
        # The top is taken for this repository: workflows often spell it out, or pass it in.
        if folder == _TOP and not forkcode.trusts_a_fork(context):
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
        checkouts = dict(self.checkouts) | {folder: source}
        forks = [checkout for checkout in self.fork_checkouts if checkout[0] != folder]
        if forkcode.trusts_a_fork(context) and forkcode.checks_out_the_fork(call):
            forks.append((folder, call.place))
        outermost_first = sorted(checkouts.items(), key=lambda item: (item[0] != _TOP, item[0]))
        return Workspace(checkouts=tuple(outermost_first), fork_checkouts=tuple(forks))


def _is_this_repository(value: Value) -> bool:
    if isinstance(value, Unknown):
        return value.name.endswith(("repository", "repo.full_name"))
    return isinstance(value, Foreign)
