"""Follow steps into composite actions and scripts, and collect their needs."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from cclmatrix.errors import Place
from cclmatrix.expressions.evaluate import Context, holds, interpolate, value_of
from cclmatrix.expressions.functions import concatenate
from cclmatrix.expressions.values import Partial, Uncertainty, Unknown, for_each_option, truth
from cclmatrix.gha.callees import Address, Callees, address_of
from cclmatrix.gha.contexts import action_inputs, with_env
from cclmatrix.gha.model import Action, Step, child, text
from cclmatrix.gha.scopes import ID_TOKEN
from cclmatrix.permissions import forkcode, writes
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
from cclmatrix.permissions.settings import table_name
from cclmatrix.permissions.table import TableLookup, as_given, read_uses

_ASKS_FOR_PROVENANCE = re.compile(r'"provenance": *true|^provenance *= *true', re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class StepWalker:
    listed: TableLookup
    callees: Callees
    cache: WalkCache

    def needs(self, steps: Sequence[Step], frame: Frame) -> Needs:
        parts: list[Needs] = []
        for step in steps:
            frame = frame.with_context(_with_image_tags(step, frame.context))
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
            if writes.may_write(step.run) or read_script(step.run).npm_publish is not None:
                return None
            needs = self._script(step.run, step.place, frame.with_context(ANY_RUN))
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
        if table_name(step.uses) == "actions/github-script":
            given = read_uses(step.node, frame.context).inputs
            token = given.get("github-token") or interpolate("${{ github.token }}", {})
            parts.append(writes.octokit_needs(script, step.place, token))
        elif step.run:
            parts.append(writes.shell_needs(step.run, step.place, frame.context))
            parts.append(self._provenance(step, frame))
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

    def _provenance(self, step: Step, frame: Frame) -> Needs:
        """npm takes `provenance` from its environment, package.json or .npmrc too."""
        arguments = read_script(step.run).npm_publish
        if arguments is None:
            return NO_NEEDS
        env = as_given(frame.context.get("env"))
        asked = holds("env.NPM_CONFIG_PROVENANCE == 'true'", {"env": env})
        source = "NPM_CONFIG_PROVENANCE"
        moves = re.search(r"\bcd |\bpushd ", step.run) or re.search(r"[./]|-[wr]", arguments)
        for name in ("package.json", ".npmrc") if not moves else ():
            address = frame.checkouts.find(
                posixpath.join(text(step.node, "working-directory"), name)
            )
            if address and _ASKS_FOR_PROVENANCE.search(self.callees.text(address) or ""):
                asked, source = holds("env.NPM_CONFIG_PROVENANCE != 'false'", {"env": env}), name
        if asked is False:
            return NO_NEEDS
        hop = Hop(place=step.place, text=f"`npm publish` signs provenance, as {source} asks")
        necessity = Necessity.REQUIRED if asked is True else Necessity.POSSIBLE
        return Needs((Need(scope=ID_TOKEN, level="write", chain=(hop,), necessity=necessity),))

    def _script_file(self, name: str, place: Place, frame: Frame) -> Needs:
        self.cache.count(QUICK_VISIT)
        address = frame.checkouts.find(name)
        source = self.callees.text(address) if address and not address.repository else None
        if address is None or source is None:
            return UNKNOWN_NEEDS

        def walk(inside: Frame) -> Needs:
            top = Place(address.path)
            is_shell = not name.endswith((".py", "js", ".ps1"))
            written = writes.shell_needs(source, top, inside.context) if is_shell else NO_NEEDS
            return Needs.union([self._script(source, top, inside), written])

        needs = self.cache.enter(address, frame.contexts("env"), frame, walk)
        # A file serves many jobs, and we do not follow its branches.
        if read_script(source).branches:
            needs = needs.at_most(Necessity.POSSIBLE)
        return needs.through(Hop(place=place, text=f"runs {name}"))


def _with_image_tags(step: Step, context: Context) -> Context:
    """docker/metadata-action's tags start with its `images`, which name the registry."""
    name = text(step.node, "id").lower()
    if not name or table_name(step.uses) != "docker/metadata-action":
        return context
    images = value_of(child(step.node, "with", "images"), context)
    steps = context.get("steps", Unknown(Uncertainty.STATE, "steps"))
    if not isinstance(steps, Partial | Unknown):
        return context
    rest, known = (steps.rest, steps) if isinstance(steps, Partial) else (steps, {})
    outputs = Partial(rest, {"tags": for_each_option(concatenate, images, ":", rest)})
    return {**context, "steps": Partial(rest, {**known, name: Partial(rest, {"outputs": outputs})})}


def _bare_call(call: CallWithoutCredentials, place: Place, context: Context) -> Needs:
    """Never more than possible: an earlier step or the runner may supply credentials."""
    env = context.get("env")
    if isinstance(env, dict) and call.variables.intersection(env):
        return NO_NEEDS
    hop = Hop(place=place, text=f"`{call.words}` is given no credentials, and so uses OIDC")
    return Needs((Need(scope=ID_TOKEN, level="write", chain=(hop,), necessity=Necessity.POSSIBLE),))
