"""Follow steps into composite actions and scripts, and collect their needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from cclmatrix.errors import Place
from cclmatrix.expressions.evaluate import Context, holds, value_of
from cclmatrix.expressions.values import truth
from cclmatrix.gha.callees import Address, Callees, address_of
from cclmatrix.gha.contexts import action_inputs, with_env
from cclmatrix.gha.model import Action, Step, child, text
from cclmatrix.gha.scopes import ID_TOKEN
from cclmatrix.permissions import forkcode
from cclmatrix.permissions.frame import ANY_RUN, QUICK_VISIT, Frame, WalkCache
from cclmatrix.permissions.needs import (
    NO_NEEDS,
    UNKNOWN_NEEDS,
    Hop,
    Necessity,
    Need,
    Needs,
    necessity_of,
)
from cclmatrix.permissions.scripts import CallWithoutCredentials, read_script
from cclmatrix.permissions.table import TableLookup, read_uses


@dataclass(frozen=True, kw_only=True)
class StepWalker:
    listed: TableLookup
    callees: Callees
    cache: WalkCache

    def needs(self, steps: Sequence[Step], frame: Frame) -> Needs:
        parts: list[Needs] = []
        for step in steps:
            if (plain := self._without_a_need(step, frame)) is not None:
                self.cache.count(QUICK_VISIT)
                parts.append(plain)
                continue
            self.cache.count()
            context = with_env(step.node, frame.context)
            runs = holds(text(step.node, "if"), context)
            if runs is False:
                continue
            if (checkouts := frame.checkouts.after(step, context)) is not frame.checkouts:
                frame = replace(frame, checkouts=checkouts)
            needs = self._step(step, frame.with_context(context))
            tolerated = truth(value_of(child(step.node, "continue-on-error"), context))
            if tolerated is not False:
                hidden = Necessity.OPTIONAL if frame.shared else Necessity.TOLERATED
                needs = needs.at_most(hidden if tolerated is True else Necessity.POSSIBLE)
            parts.append(needs.at_most(necessity_of(runs, shared=frame.shared)))
        return Needs.union(parts)

    def _without_a_need(self, step: Step, frame: Frame) -> Needs | None:
        """A step that can need nothing is not worth evaluating its `if`, `env` and `with`."""
        if forkcode.on_pull_request_target(frame.context) or child(step.node, "with", "script"):
            return None
        if not step.uses:
            needs = self._script(step.run, step.place, frame)
            return None if needs.found else needs
        if (clauses := self.listed.clauses(step.uses)) is not None:
            return None if clauses else NO_NEEDS
        if not (composite := self._composite(step, frame)):
            return UNKNOWN_NEEDS
        address, action = composite
        needs = self.cache.enter(address, ANY_RUN, frame, partial(self.needs, action.steps))
        return None if needs.found else needs

    def _step(self, step: Step, frame: Frame) -> Needs:
        parts = [self._action(step, frame)] if step.uses else []
        if script := step.run or text(step.node, "with", "script"):
            parts.append(self._script(script, step.place, frame))
        if frame.checkouts.fork_checkouts:
            parts.append(forkcode.fork_code_runs(frame.checkouts.fork_run_by(step), step.place))
        return Needs.union(parts)

    def _action(self, step: Step, frame: Frame) -> Needs:
        call = read_uses(step.node, frame.context)
        if listed := self.listed.needs(call, frame.context, shared=frame.shared):
            return listed
        if not (composite := self._composite(step, frame)):
            return UNKNOWN_NEEDS
        address, action = composite
        context = frame.contexts("github", "secrets", "env", "matrix")
        context = {**context, "inputs": action_inputs(action.node, call.inputs, context)}
        walk = partial(self.needs, action.steps)
        return self.cache.enter(address, context, frame, walk).through(call.hop)

    def _composite(self, step: Step, frame: Frame) -> tuple[Address, Action] | None:
        local = step.uses.startswith("./")
        address = frame.checkouts.find(step.uses) if local else address_of(step.uses, frame.home)
        action = self.callees.action(address) if address else None
        return (address, action) if address and action and action.steps else None

    def _script(self, script: str, place: Place, frame: Frame) -> Needs:
        use = read_script(script)
        if use.requires:
            hop = Hop(place=place, text=f"the script {use.requires}")
            return Needs((Need(scope=ID_TOKEN, level="write", chain=(hop,)),))
        files = (
            self._script_file(name, place, frame).at_most(
                Necessity.REQUIRED if run else Necessity.OPTIONAL
            )
            for name, run in use.files.items()
        )
        calls = (_bare_call(call, place, frame.context) for call in use.bare_calls)
        return Needs.union([UNKNOWN_NEEDS if use.may_use else NO_NEEDS, *calls, *files])

    def _script_file(self, name: str, place: Place, frame: Frame) -> Needs:
        self.cache.count(QUICK_VISIT)
        address = frame.checkouts.find(name)
        source = self.callees.text(address) if address and not address.repository else None
        if address is None or source is None:
            return UNKNOWN_NEEDS
        walk = partial(self._script, source, Place(address.path))
        needs = self.cache.enter(address, frame.contexts("env"), frame, walk)
        # A file serves many jobs, and we do not follow its branches.
        if read_script(source).branches:
            needs = needs.at_most(Necessity.POSSIBLE)
        return needs.through(Hop(place=place, text=f"runs {name}"))


def _bare_call(call: CallWithoutCredentials, place: Place, context: Context) -> Needs:
    """Never more than possible: an earlier step or the runner may supply credentials."""
    env = context.get("env")
    if isinstance(env, dict) and call.variables.intersection(env):
        return NO_NEEDS
    hop = Hop(place=place, text=f"`{call.words}` is given no credentials, and so uses OIDC")
    return Needs((Need(scope=ID_TOKEN, level="write", chain=(hop,), necessity=Necessity.POSSIBLE),))
