"""`cclmatrix lint`."""

from __future__ import annotations

from pathlib import Path

import click

from cclmatrix.report import console


@click.command("lint")
@click.argument(
    "paths", nargs=-1, type=click.Path(path_type=Path, readable=False), metavar="[PATH]..."
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["text", "json", "github", "sarif"], case_sensitive=False),
    default="text",
    show_default=True,
    help="`github` annotates a pull request; `sarif` feeds code scanning.",
)
@click.option(
    "--fix", is_flag=True, help="Add each missing grant to its job, and change nothing else."
)
@click.option(
    "--online", is_flag=True, help="Also read remote callees from GitHub, through a cache."
)
@click.option("--rules", "list_rules", is_flag=True, help="List the rules and stop.")
def command(
    paths: tuple[Path, ...], format_name: str, fix: bool, online: bool, list_rules: bool
) -> None:
    """Find permission and GPU faults in any workflow. Needs no matrix.

    Holds what each job is granted against what it needs, through its matrix, local actions and
    called workflows. A PATH is a workflow, a folder of them or a repository; the default is this
    repository. Exits 1 if there is an error; warnings alone exit 0.

    \b
    Silence a rule on a line or a job:   # cclmatrix: ignore[unguarded-fork]
    Settings, and your own actions' needs: .github/cclmatrix-lint.yaml
    """
    from cclmatrix.lint.engine import Linter
    from cclmatrix.lint.files import root_of, workflows_by_root
    from cclmatrix.lint.formats import FORMATS, seen_from
    from cclmatrix.lint.rules import RULES

    if list_rules:
        rows = [(rule.id, rule.severity, rule.summary) for rule in RULES.values()]
        console.table(("rule", "severity", "finds"), rows)
        return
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
    if any(finding.severity == "error" for finding in findings):
        raise SystemExit(1)
