"""Hold needs against grants: what is missing, why, and the block that mends it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from cclmatrix import yamlfile
from cclmatrix.errors import Place
from cclmatrix.lint.finding import Finding, Rule, Severity
from cclmatrix.lint.subject import Subject
from cclmatrix.permissions.events import CALLED
from cclmatrix.permissions.model import Job, items, scalars, text
from cclmatrix.permissions.needs import Force, Need
from cclmatrix.permissions.scopes import ID_TOKEN, SCOPES, covers

_REGISTRY = re.compile(r"ghcr\.io|pkg\.github\.com")
# `read-all` has these too, but other linters and Enterprise Server refuse them by name.
_TOO_NEW_TO_SPELL_OUT = ("code-quality", "drives", "vulnerability-alerts")


@dataclass(frozen=True, kw_only=True)
class Shortfall:
    need: Need
    job: Job  # whose grant falls short: the linted job, or one in a workflow that it calls
    only_by_hand: bool  # a reusable workflow, whose callers may grant it, was dispatched
    mended: Mapping[str, str]  # the job's block with all that it lacks

    def finding(
        self, rule: Rule, consequence: str = "", severity: Severity | None = None
    ) -> Finding:
        need, job = self.need, self.job
        own = (link.place for link in need.chain if link.place.path == job.place.path)
        if self.only_by_hand:
            severity, consequence = "warning", "A caller may grant it, but a dispatch fails."
        lines = [f"  {scope}: {level}" for scope, level in self.mended.items()]
        finding = rule.finding(
            next(own, job.place),
            f"job '{job.name}' needs `{need.scope}: {need.level}`, but "
            f"{_why_not(job, need.scope)}. {consequence}".rstrip(),
            job=job.name,
            chain=need.chain,
            fix="\n".join(["permissions:", *lines]),
            severity=severity,
        )
        fixable = need.force is Force.REQUIRED and not self.only_by_hand
        return replace(finding, grants=self.mended) if fixable else finding


def shortfalls(subject: Subject) -> Iterator[Shortfall]:
    """One for each job and scope, with the gravest of its causes."""
    lacking: dict[Job, dict[str, tuple[Need, bool]]] = {}
    reusable = CALLED in subject.workflow.events
    for occasion, jobs in subject.needs.items():
        for outermost, needs in jobs.items():
            for need in needs.found:
                job = need.decided_by or outermost
                if not _is_lacking(need, job, occasion.event):
                    continue
                by_hand = reusable and not job.block and occasion.event == "workflow_dispatch"
                found = lacking.setdefault(job, {})
                rivals = [found[need.scope]] if need.scope in found else []
                found[need.scope] = max([*rivals, (need, by_hand)], key=_gravity)
    for job, found in lacking.items():
        seen_whole = job in subject.needs_in_any_run and subject.needs_in_any_run[job].complete
        kept = _grants_to_keep(job, seen_whole)
        required = {s: need.level for s, (need, _) in found.items() if need.force is Force.REQUIRED}
        for need, by_hand in found.values():
            mended = kept | required | {need.scope: need.level}
            yield Shortfall(need=need, job=job, only_by_hand=by_hand, mended=mended)


def _is_lacking(need: Need, job: Job, event: str) -> bool:
    if need.force is Force.POSSIBLE or need.scope not in SCOPES:
        return False
    if job.block:
        return not job.block.grants(need.scope, need.level)
    # The default is the repository's setting, which we cannot see; but none has an OIDC token.
    return need.scope == ID_TOKEN and event != CALLED


def _gravity(found: tuple[Need, bool]) -> tuple[object, ...]:
    need, by_hand = found
    return (not by_hand, need.force, covers(need.level, "write"), need.declared)


def _grants_to_keep(job: Job, seen_whole: bool) -> dict[str, str]:
    if job.block is None:
        # The restricted default.
        pulls = not seen_whole or any(_REGISTRY.search(s.text) for s in scalars(job.node))
        return {"contents": "read", "packages": "read"} if pulls else {"contents": "read"}
    node = job.block.node
    if isinstance(node, yamlfile.Mapping):
        named = {scope: text(level) for scope, level in node.values.items()}
        return {scope: level for scope, level in named.items() if level.isalpha()}
    return {s: level for s, level in job.block.levels.items() if s not in _TOO_NEW_TO_SPELL_OUT}


def _why_not(job: Job, scope: str) -> str:
    own, outer, block = job.own_block, job.workflow_block, job.block
    if misplaced := _misplaced(job, scope):
        where, place = misplaced
        return f"it is written {where} (line {place.line}), where it grants nothing"
    given = block.levels.get(scope, "none") if block else "none"
    if own and outer and not covers(given, outer.levels.get(scope, "none")):
        return (
            f"its own `permissions` (line {own.place.line}) replaces the workflow's, "
            f"which drops the grant on line {outer.place_of(scope).line}"
        )
    if block is None:
        return "it is never granted: there is no `permissions` block, and no default has it"
    owner = "its" if own else "the workflow's"
    if written := text(block.node, scope):
        return f"{owner} `permissions` gives `{written}` (line {block.place_of(scope).line})"
    return f"it is never granted: {owner} `permissions` (line {block.place.line}) lacks it"


def _misplaced(job: Job, scope: str) -> tuple[str, Place] | None:
    for key, value in job.node.values.items():
        if key == scope:
            return "outside `permissions`", job.node.key_places[key]
        pending = [value] if key != "permissions" else []
        while pending:
            node = pending.pop()
            if isinstance(node, yamlfile.Mapping):
                if text(node, scope) in ("read", "write"):
                    names = {"strategy": "the matrix", "steps": "a step"}
                    return f"inside {names.get(key, f'`{key}`')}", node.key_places[scope]
                pending += node.values.values()
            elif isinstance(node, yamlfile.Sequence):
                pending += items(node)
    return None
