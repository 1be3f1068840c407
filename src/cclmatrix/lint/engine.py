"""Run every rule on the workflows of one repository."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from cclmatrix.errors import BadFile, Place, Problem, did_you_mean
from cclmatrix.gha.callees import Address, Callees, Fetch, Unsaved, is_remote
from cclmatrix.gha.model import GitHubWorkflow, is_blank, read_workflow
from cclmatrix.lint.files import name_from
from cclmatrix.lint.rule import LintedWorkflow, LintFinding
from cclmatrix.lint.rules import RULES, UNKNOWN_RULE, UNREADABLE_FILE
from cclmatrix.lint.rules.grants import POSSIBLE_NEED, with_one_block_for_each_job
from cclmatrix.lint.silence import (
    IgnoreComment,
    read_comments,
    silenced_by_comment,
    silenced_by_setting,
)
from cclmatrix.permissions.frame import TooMuchWork
from cclmatrix.permissions.settings import read_settings
from cclmatrix.permissions.walk import Walker
from cclmatrix.yamlfile import Mapping, parse_yaml, read_text


class Linter:
    """Names files from `root`, and reads each callee once: make a new one after a change."""

    def __init__(
        self, root: Path, fetch: Fetch | None = None, unsaved: Unsaved | None = None
    ) -> None:
        self._root = root
        self._settings = read_settings(root)
        self._callees = Callees(root, fetch, unsaved)
        self._walker = Walker(self._settings.table, self._callees)
        self._files: dict[str, tuple[GitHubWorkflow | None, list[IgnoreComment]]] = {}
        unknown = [
            Problem(self._settings.place("ignore", index, "rule"), _unknown_rule(entry.rule))
            for index, entry in enumerate(self._settings.ignore)
            if entry and entry.rule not in RULES
        ]
        if unknown:
            raise BadFile(unknown)

    def lint_files(self, paths: Iterable[Path]) -> list[LintFinding]:
        findings: list[LintFinding] = []
        for path in paths:
            name = name_from(self._root, path)
            try:
                findings += self._findings(name, read_text(path, name))
            except BadFile as error:
                findings += _unreadable(error.problems)
            except TooMuchWork as error:
                findings.append(UNREADABLE_FILE.finding(Place(name), str(error)))
        return self._finish(findings)

    def lint_text(self, name: str, text: str) -> list[LintFinding]:
        """Lint a workflow that is not on disk yet. Raises `BadInput` if it cannot be read."""
        return self._finish(list(self._findings(name, text)))

    def _findings(self, name: str, text: str) -> Iterator[LintFinding]:
        if text.strip() and is_blank(text):
            message = "the whole file is commented out, and GitHub reports it as invalid."
            yield UNREADABLE_FILE.finding(Place(name), message, severity="warning")
            return
        problems: list[Problem] = []
        root = parse_yaml(text, name, problems)
        comments = read_comments(name, text)
        workflow = read_workflow(root) if isinstance(root, Mapping) else None
        self._files[name] = (workflow, comments)
        yield from _unreadable(problems)
        for comment in comments:
            if comment.rule not in RULES:
                yield UNKNOWN_RULE.finding(comment.place, _unknown_rule(comment.rule))
        if workflow is None or not workflow.jobs:
            if not isinstance(root, Mapping) or "runs" not in root.values:  # an action's file
                yield UNREADABLE_FILE.finding(
                    root.place, "this is not a workflow: it has no `jobs`."
                )
            return
        linted = LintedWorkflow(
            workflow=workflow, settings=self._settings, callees=self._callees, walker=self._walker
        )
        for rule in RULES.values():
            for finding in rule.check(linted):
                # A fault in another repository is shown where this one calls it.
                if is_remote(finding.place.path) and finding.chain:
                    finding = replace(finding, place=finding.chain[0].place, grants={})
                yield finding

    def _finish(self, findings: list[LintFinding]) -> list[LintFinding]:
        """Drop the findings that are silenced or repeated, and sort the rest by position."""
        while self._callees.unreadable:
            findings += _unreadable(self._callees.unreadable.pop().problems)
        distinct: dict[object, LintFinding] = {}
        # What is only possible in a callee by itself may be certain once a caller is linted.
        certain = {(found.place, found.job) for found in findings if found.grants}
        for finding in findings:
            settled = finding.rule == POSSIBLE_NEED.id and (finding.place, finding.job) in certain
            if not settled and not self._is_silenced(finding):
                key = (finding.place, finding.rule, finding.job or "", finding.message)
                distinct.setdefault(key, finding)
        kept = sorted(distinct.values(), key=lambda finding: (finding.place, finding.rule))
        return with_one_block_for_each_job(kept)

    def _is_silenced(self, finding: LintFinding) -> bool:
        name = finding.place.path
        if name not in self._files:
            address = Address(path=name)
            comments = read_comments(name, self._callees.text(address) or "")
            self._files[name] = (self._callees.workflow(address) if comments else None, comments)
        workflow, comments = self._files[name]
        job = workflow.jobs.get((finding.job or "").lower()) if workflow else None
        lines = {finding.place.line, job.place.line} if job else {finding.place.line}
        return silenced_by_comment(finding, comments, lines) or silenced_by_setting(
            finding, self._settings.ignore
        )


def _unreadable(problems: Iterable[Problem]) -> list[LintFinding]:
    return [UNREADABLE_FILE.finding(problem.place, problem.message) for problem in problems]


def _unknown_rule(rule: str) -> str:
    hint = did_you_mean(rule, RULES) or " `cclmatrix lint --rules` lists them."
    return f"unknown rule '{rule}'.{hint}"
