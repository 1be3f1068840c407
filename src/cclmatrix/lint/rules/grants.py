"""Rules that compare what a job needs with what it is granted."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

from cclmatrix import yamlfile
from cclmatrix.errors import Place
from cclmatrix.gha.events import CALLED
from cclmatrix.gha.model import GitHubJob, items, text
from cclmatrix.gha.scopes import DEFAULT_TOKENS, ID_TOKEN, SCOPES, TOO_NEW_TO_SPELL_OUT, covers
from cclmatrix.lint.rule import LintedWorkflow, LintFinding, LintRule
from cclmatrix.permissions.needs import UNKNOWN_NEEDS, Necessity, Need, Needs

_USES_THE_TOKEN = re.compile(r"ghcr\.io|pkg\.github\.com|github[._]token", re.IGNORECASE)


def _missing_permission(linted: LintedWorkflow) -> Iterator[LintFinding]:
    """A step or a callee fails at run time because it lacks a scope."""
    for missing in missing_grants(linted):
        need = missing.need
        if need.declared or need.necessity is Necessity.POSSIBLE:
            continue
        if need.level == "write" or linted.settings.private:
            yield missing.finding(MISSING_PERMISSION)


MISSING_PERMISSION = LintRule(
    id="missing-permission",
    severity="error",
    summary="A job is not granted a scope that it needs",
    check=_missing_permission,
)


def _callee_exceeds_grant(linted: LintedWorkflow) -> Iterator[LintFinding]:
    """A called workflow may keep or lower its caller's grant, never raise it."""
    for missing in missing_grants(linted):
        if not missing.need.declared:
            continue
        consequence = "GitHub refuses the whole file before any job starts."
        if not missing.job.block and not linted.settings.default_token:
            consequence += " (If the default token is read-write, set `default-token: write`.)"
        yield missing.finding(CALLEE_EXCEEDS_GRANT, consequence)


CALLEE_EXCEEDS_GRANT = LintRule(
    id="callee-exceeds-grant",
    severity="error",
    summary="A called workflow asks for more than its caller grants",
    check=_callee_exceeds_grant,
)


def _missing_read(linted: LintedWorkflow) -> Iterator[LintFinding]:
    """Anyone may read a public repository, so a missing `read` fails only in a private one."""
    for missing in missing_grants(linted):
        need = missing.need
        if need.declared or need.necessity is Necessity.POSSIBLE:
            continue
        if need.level == "read" and not linted.settings.private:
            yield missing.finding(MISSING_READ, "This works only while the repository is public.")


MISSING_READ = LintRule(
    id="missing-read",
    severity="warning",
    summary="A job reads the repository without the grant that a private one asks for",
    check=_missing_read,
)


def _possible_need(linted: LintedWorkflow) -> Iterator[LintFinding]:
    """A need that depends on a computed matrix, a step's output or a caller that we cannot see."""
    for missing in missing_grants(linted):
        if missing.need.necessity is Necessity.POSSIBLE and missing.need.level == "write":
            yield missing.finding(POSSIBLE_NEED)


POSSIBLE_NEED = LintRule(
    id="possible-need",
    severity="warning",
    summary="A job is not granted a scope that it needs for some values known only at run time",
    check=_possible_need,
)


@dataclass(frozen=True, kw_only=True)
class MissingGrant:
    """A need that a job's grant does not cover."""

    need: Need
    job: GitHubJob  # whose grant falls short: the linted job, or one in a workflow that it calls
    mitigation: str = ""  # why the workflow may still work
    fixed_block: Mapping[str, str] = field(
        default_factory=dict
    )  # the job's block, with what it lacks

    def finding(self, rule: LintRule, consequence: str = "") -> LintFinding:
        need, job = self.need, self.job
        own = (hop.place for hop in need.chain if hop.place.path == job.place.path)
        verb = "may need" if need.necessity is Necessity.POSSIBLE else "needs"
        finding = rule.finding(
            next(own, job.place),
            f"job '{job.name}' {verb} `{need.scope}: {need.level}`, but "
            f"{_why_not(job, need.scope)}. {self.mitigation or consequence}".rstrip(),
            job=job.name,
            chain=need.chain,
            fix=block_text(self.fixed_block),
        )
        return (
            replace(finding, severity="warning")
            if self.mitigation
            else replace(finding, grants=self.fixed_block)
        )


def block_text(grants: Mapping[str, str]) -> str:
    return "\n".join(["permissions:", *(f"  {scope}: {level}" for scope, level in grants.items())])


def with_one_block_for_each_job(findings: list[LintFinding]) -> list[LintFinding]:
    """A called workflow's job may lack something else for each caller, and gets one block."""
    blocks: dict[tuple[str, str | None], dict[str, str]] = {}
    for finding in findings:
        block = blocks.setdefault((finding.place.path, finding.job), {})
        for scope, level in finding.grants.items():
            if block.get(scope) != "write":
                block[scope] = level
    return [
        replace(finding, grants=block, fix=block_text(block)) if finding.grants else finding
        for finding in findings
        for block in [blocks[finding.place.path, finding.job]]
    ]


@lru_cache(maxsize=1)  # several rules ask in turn
def missing_grants(linted: LintedWorkflow) -> list[MissingGrant]:
    """One for each job and scope, with the most serious of its causes."""
    by_job: dict[GitHubJob, dict[str, MissingGrant]] = {}
    for missing in sorted(_every_missing_grant(linted), key=_seriousness, reverse=True):
        by_job.setdefault(missing.job, {}).setdefault(missing.need.scope, missing)
    found: list[MissingGrant] = []
    for job, lacking in by_job.items():
        sure = {scope: each.need.level for scope, each in lacking.items() if not each.mitigation}
        fixed_block = _grants_to_keep(job, linted) | dict(sorted(sure.items()))
        found += (
            replace(each, fixed_block=fixed_block | {s: each.need.level})
            for s, each in lacking.items()
        )
    return found


def _every_missing_grant(linted: LintedWorkflow) -> Iterator[MissingGrant]:
    default = linted.settings.default_token
    for kind, jobs in linted.needs.items():
        for outermost, needs in jobs.items():
            for need in needs.found:
                job = need.decided_by or outermost
                if need.necessity is Necessity.OPTIONAL or need.scope not in SCOPES:
                    continue
                scopes = (need.scope, *need.any_of) if kind.event != "issues" else (need.scope,)
                if job.block and any(job.block.grants(scope, need.level) for scope in scopes):
                    continue
                if need.scope not in _likely_scopes(need, kind.event):
                    continue
                if not job.block and _default_will_do(need, kind.event, default):
                    continue
                mitigation = ""
                if need.necessity is Necessity.POSSIBLE:
                    mitigation = "That depends on a value that is known only at run time."
                elif need.necessity is Necessity.TOLERATED:
                    mitigation = "`continue-on-error` hides the failure."
                elif job.block is None:
                    mitigation = _mitigation_for_no_block(needs, kind.event, linted)
                yield MissingGrant(need=need, job=job, mitigation=mitigation)


def _likely_scopes(need: Need, event: str) -> tuple[str, ...]:
    """Of several scopes that may do, ask for the one that the event is about."""
    subject = "pull-requests" if event.startswith("pull_request") else event
    return (subject,) if subject in need.any_of else (need.scope,)


def _default_will_do(need: Need, event: str, default: str | None) -> bool:
    if event == CALLED:
        return True  # the caller's grant holds
    if need.scope == ID_TOKEN:
        # No default has the token, but the read-write one lets a callee of the same owner ask.
        return need.declared and default == "write"
    return default is None or covers(DEFAULT_TOKENS[default].get(need.scope, "none"), need.level)


def _mitigation_for_no_block(needs: Needs, event: str, linted: LintedWorkflow) -> str:
    if event == "workflow_dispatch" and CALLED in linted.workflow.events:
        return "A caller may grant it, but a dispatch fails."
    if linted.settings.default_token is None and any(n.default_may_do for n in needs.found):
        return "This works only while the repository's default token is read-write."
    return ""


def _seriousness(missing: MissingGrant) -> tuple[int, ...]:
    need = missing.need
    return (not missing.mitigation, need.necessity, need.level == "write", need.declared)


def _grants_to_keep(job: GitHubJob, linted: LintedWorkflow) -> dict[str, str]:
    if job.block and isinstance(job.block.node, yamlfile.Mapping):
        named = {scope: text(level) for scope, level in job.block.node.values.items()}
        return {scope: level for scope, level in named.items() if level.isalpha()}
    had = job.block.levels if job.block else DEFAULT_TOKENS[linted.settings.default_token or "read"]
    needs = linted.needs_in_any_run.get(job, UNKNOWN_NEEDS)
    if not job.block and needs.complete and not _USES_THE_TOKEN.search(linted.words[job]):
        had = {"contents": "read"}  # every step is known, and has no use for the rest
    if not job.block:
        # The default token may have met these, and a block replaces it.
        had = {**had}
        for need in sorted(needs.found, key=lambda need: need.scope):
            is_own = need.decided_by is None and need.scope in SCOPES and need.scope != ID_TOKEN
            if is_own and not covers(had.get(need.scope, "none"), need.level):
                had[need.scope] = need.level
    return {scope: level for scope, level in had.items() if scope not in TOO_NEW_TO_SPELL_OUT}


def _why_not(job: GitHubJob, scope: str) -> str:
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


def _misplaced(job: GitHubJob, scope: str) -> tuple[str, Place] | None:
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
