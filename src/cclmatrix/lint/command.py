"""`lint`: check the workflows that some paths mean, and print the findings."""

from __future__ import annotations

from pathlib import Path

from cclmatrix.lint.engine import Linter
from cclmatrix.lint.files import root_of, workflows_by_root
from cclmatrix.lint.formats import FORMATS, seen_from
from cclmatrix.lint.rules import RULES
from cclmatrix.report import console


def print_rules() -> None:
    rows = [(rule.id, rule.severity, rule.summary) for rule in RULES.values()]
    console.table(("rule", "severity", "finds"), rows)


def run_lint(paths: tuple[Path, ...], format_name: str, *, fix: bool, online: bool) -> bool:
    """False if there is an error. What a flag needs is imported only with it, to start quickly."""
    fetch = None
    if online:
        from cclmatrix.lint.online import RemoteFiles

        fetch = RemoteFiles().fetch
    # A person opens a path from where they stand; GitHub, from the top of the repository.
    base = Path.cwd() if format_name in ("text", "json") else root_of(Path.cwd())
    workflows = workflows_by_root(paths)
    findings = []
    for root, files in workflows.items():
        if fix:
            from cclmatrix.lint.fix import fix_files

            fix_files(root, files, fetch, console.note)
        findings += [
            seen_from(base, root, found) for found in Linter(root, fetch).lint_files(files)
        ]
    console.say(FORMATS[format_name](findings, sum(map(len, workflows.values()))))
    return not any(finding.severity == "error" for finding in findings)
