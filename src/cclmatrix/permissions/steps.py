"""Follow steps into composite actions and scripts, and collect their needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from cclmatrix.errors import Place
from cclmatrix.expressions.evaluate import Context, holds, value_of
from cclmatrix.expressions.values import truth
from cclmatrix.gha.callees import Address, Callees, address_of
from cclmatrix.gha.model import Action, Step, child, text
from cclmatrix.gha.scopes import ID_TOKEN
from cclmatrix.permissions import forkcode
from cclmatrix.permissions.inputs import action_inputs, read_call, with_env
from cclmatrix.permissions.listed import Listed
from cclmatrix.permissions.needs import NOTHING, UNSEEN, Force, Link, Need, Needs, force_of
from cclmatrix.permissions.programs import BareCall
from cclmatrix.permissions.scripts import read_script
from cclmatrix.permissions.trail import ANY_RUN, GLANCE, Frame, Trail


@dataclass(frozen=True, kw_only=True)
class StepWalker:
    listed: Listed
    callees: Callees
    trail: Trail

    def needs(self, steps: Sequence[Step], frame: Frame) -> Needs:
        parts: list[Needs] = []
        for step in steps:
            if (plain := self._without_a_need(step, frame)) is not None:
                self.trail.count(GLANCE)
                parts.append(plain)
                continue
            self.trail.count()
            context = with_env(step.node, frame.context)
            runs = holds(text(step.node, "if"), context)
            if runs is False:
                continue
            if (workspace := frame.workspace.after(step, context)) is not frame.workspace:
                frame = replace(frame, workspace=workspace)
            needs = self._step(step, frame.seeing(context))
            tolerated = truth(value_of(child(step.node, "continue-on-error"), context))
            if tolerated is not False:
                hidden = Force.OPTIONAL if frame.shared else Force.TOLERATED
                needs = needs.at_most(hidden if tolerated is True else Force.POSSIBLE)
            parts.append(needs.at_most(force_of(runs, shared=frame.shared)))
        return Needs.union(parts)

    def _without_a_need(self, step: Step, frame: Frame) -> Needs | None:
        """A step that can need nothing is not worth evaluating its `if`, `env` and `with`."""
        if forkcode.trusts_a_fork(frame.context) or child(step.node, "with", "script"):
            return None
        if not step.uses:
            needs = self._script(step.run, step.place, frame)
            return None if needs.found else needs
        if (clauses := self.listed.clauses(step.uses)) is not None:
            return None if clauses else NOTHING
        if not (composite := self._composite(step, frame)):
            return UNSEEN
        address, action = composite
        needs = self.trail.enter(address, ANY_RUN, frame, partial(self.needs, action.steps))
        return None if needs.found else needs

    def _step(self, step: Step, frame: Frame) -> Needs:
        parts = [self._action(step, frame)] if step.uses else []
        if script := step.run or text(step.node, "with", "script"):
            parts.append(self._script(script, step.place, frame))
        if frame.workspace.fork_checkouts:
            parts.append(forkcode.fork_code_runs(frame.workspace.fork_run_by(step), step.place))
        return Needs.union(parts)

    def _action(self, step: Step, frame: Frame) -> Needs:
        call = read_call(step.node, frame.context)
        if listed := self.listed.needs(call, frame.context, shared=frame.shared):
            return listed
        if not (composite := self._composite(step, frame)):
            return UNSEEN
        address, action = composite
        context = frame.contexts("github", "secrets", "env", "matrix")
        context = {**context, "inputs": action_inputs(action.node, call.inputs, context)}
        walk = partial(self.needs, action.steps)
        return self.trail.enter(address, context, frame, walk).through(call.link)

    def _composite(self, step: Step, frame: Frame) -> tuple[Address, Action] | None:
        local = step.uses.startswith("./")
        address = frame.workspace.find(step.uses) if local else address_of(step.uses, frame.home)
        action = self.callees.action(address) if address else None
        return (address, action) if address and action and action.steps else None

    def _script(self, script: str, place: Place, frame: Frame) -> Needs:
        use = read_script(script)
        if use.requires:
            link = Link(place=place, text=f"the script {use.requires}")
            return Needs((Need(scope=ID_TOKEN, level="write", chain=(link,)),))
        files = (
            self._script_file(name, place, frame).at_most(Force.REQUIRED if run else Force.OPTIONAL)
            for name, run in use.files.items()
        )
        calls = (_bare_call(call, place, frame.context) for call in use.bare_calls)
        return Needs.union([UNSEEN if use.may_use else NOTHING, *calls, *files])

    def _script_file(self, name: str, place: Place, frame: Frame) -> Needs:
        self.trail.count(GLANCE)
        address = frame.workspace.find(name)
        source = self.callees.text(address) if address and not address.repository else None
        if address is None or source is None:
            return UNSEEN
        walk = partial(self._script, source, Place(address.path))
        needs = self.trail.enter(address, frame.contexts("env"), frame, walk)
        # A file serves many jobs, and we do not follow its branches.
        if read_script(source).branches:
            needs = needs.at_most(Force.POSSIBLE)
        return needs.through(Link(place=place, text=f"runs {name}"))


def _bare_call(call: BareCall, place: Place, context: Context) -> Needs:
    """Never more than possible: an earlier step or the runner may supply credentials."""
    env = context.get("env")
    if isinstance(env, dict) and call.variables.intersection(env):
        return NOTHING
    link = Link(place=place, text=f"`{call.words}` is given no credentials, and so uses OIDC")
    return Needs((Need(scope=ID_TOKEN, level="write", chain=(link,), force=Force.POSSIBLE),))
