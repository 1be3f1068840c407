"""Hold needs against grants: what is missing, why, and the block that mends it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

from cclmatrix import yamlfile
from cclmatrix.errors import Place
from cclmatrix.gha.events import CALLED
from cclmatrix.gha.model import Job, items, text
from cclmatrix.gha.scopes import DEFAULT_TOKENS, ID_TOKEN, SCOPES, covers
from cclmatrix.lint.finding import Finding, Rule
from cclmatrix.lint.subject import Subject
from cclmatrix.permissions.needs import UNSEEN, Force, Need, Needs

_USES_THE_TOKEN = re.compile(r"ghcr\.io|pkg\.github\.com|github[._]token", re.IGNORECASE)
# `read-all` has these too, but other linters and Enterprise Server refuse them by name.
_TOO_NEW_TO_SPELL_OUT = ("code-quality", "drives", "vulnerability-alerts")


@dataclass(frozen=True, kw_only=True)
class Shortfall:
    need: Need
    job: Job  # whose grant falls short: the linted job, or one in a workflow that it calls
    excuse: str = ""  # why the workflow may work all the same
    mended: Mapping[str, str] = field(default_factory=dict)  # the job's block, with what it lacks

    def finding(self, rule: Rule, consequence: str = "") -> Finding:
        need, job = self.need, self.job
        own = (link.place for link in need.chain if link.place.path == job.place.path)
        verb = "may need" if need.force is Force.POSSIBLE else "needs"
        lines = [f"  {scope}: {level}" for scope, level in self.mended.items()]
        finding = rule.finding(
            next(own, job.place),
            f"job '{job.name}' {verb} `{need.scope}: {need.level}`, but "
            f"{_why_not(job, need.scope)}. {self.excuse or consequence}".rstrip(),
            job=job.name,
            chain=need.chain,
            fix="\n".join(["permissions:", *lines]),
        )
        return (
            replace(finding, severity="warning")
            if self.excuse
            else replace(finding, grants=self.mended)
        )


@lru_cache(maxsize=1)  # several rules ask in turn
def shortfalls(subject: Subject) -> list[Shortfall]:
    """One for each job and scope, with the gravest of its causes."""
    by_job: dict[Job, dict[str, Shortfall]] = {}
    for shortfall in sorted(_every_shortfall(subject), key=_gravity, reverse=True):
        by_job.setdefault(shortfall.job, {}).setdefault(shortfall.need.scope, shortfall)
    found: list[Shortfall] = []
    for job, lacking in by_job.items():
        sure = {scope: each.need.level for scope, each in lacking.items() if not each.excuse}
        mended = _grants_to_keep(job, subject) | dict(sorted(sure.items()))
        found += (
            replace(each, mended=mended | {s: each.need.level}) for s, each in lacking.items()
        )
    return found


def _every_shortfall(subject: Subject) -> Iterator[Shortfall]:
    default = subject.settings.default_token
    for occasion, jobs in subject.needs.items():
        for outermost, needs in jobs.items():
            for need in needs.found:
                job = need.decided_by or outermost
                if need.force is Force.OPTIONAL or need.scope not in SCOPES:
                    continue
                if job.block and job.block.grants(need.scope, need.level):
                    continue
                if not job.block and _default_will_do(need, occasion.event, default):
                    continue
                excuse = ""
                if need.force is Force.POSSIBLE:
                    excuse = "That turns on a value that is known only at run time."
                elif need.force is Force.TOLERATED:
                    excuse = "`continue-on-error` hides the failure."
                elif job.block is None:
                    excuse = _excuse_for_no_block(needs, occasion.event, subject)
                yield Shortfall(need=need, job=job, excuse=excuse)


def _default_will_do(need: Need, event: str, default: str | None) -> bool:
    if event == CALLED:
        return True  # the caller's grant holds
    if need.scope == ID_TOKEN:
        # No default has the token, but the read-write one lets a callee of the same owner ask.
        return need.declared and default == "write"
    return default is None or covers(DEFAULT_TOKENS[default].get(need.scope, "none"), need.level)


def _excuse_for_no_block(needs: Needs, event: str, subject: Subject) -> str:
    if event == "workflow_dispatch" and CALLED in subject.workflow.events:
        return "A caller may grant it, but a dispatch fails."
    if subject.settings.default_token is None and any(n.default_may_do for n in needs.found):
        return "This works only while the repository's default token is read-write."
    return ""


def _gravity(shortfall: Shortfall) -> tuple[int, ...]:
    need = shortfall.need
    return (not shortfall.excuse, need.force, need.level == "write", need.declared)


def _grants_to_keep(job: Job, subject: Subject) -> dict[str, str]:
    if job.block and isinstance(job.block.node, yamlfile.Mapping):
        named = {scope: text(level) for scope, level in job.block.node.values.items()}
        return {scope: level for scope, level in named.items() if level.isalpha()}
    had = (
        job.block.levels if job.block else DEFAULT_TOKENS[subject.settings.default_token or "read"]
    )
    needs = subject.needs_in_any_run.get(job, UNSEEN)
    if not job.block and needs.complete and not _USES_THE_TOKEN.search(subject.words[job]):
        had = {"contents": "read"}  # every step is known, and has no use for the rest
    return {scope: level for scope, level in had.items() if scope not in _TOO_NEW_TO_SPELL_OUT}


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
        return "it is never granted: there is no `permissions` block, and the default lacks it"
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
