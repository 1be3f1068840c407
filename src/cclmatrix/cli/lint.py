"""`cclmatrix lint`."""

from __future__ import annotations

from pathlib import Path

import click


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
    "--online", is_flag=True, help="Also read the actions and workflows of other repositories."
)
@click.option("--rules", "list_rules", is_flag=True, help="List the rules and stop.")
def command(
    paths: tuple[Path, ...], format_name: str, fix: bool, online: bool, list_rules: bool
) -> None:
    """Find permission and GPU faults in any workflow. Needs no matrix.

    Compares the permissions of each job with what it needs, through its matrix, local actions and
    called workflows. A PATH is a workflow, a folder of them or a repository; the default is this
    repository. Exits 1 if there is an error; warnings alone exit 0.

    \b
    Silence a rule on a line or a job:   # cclmatrix: ignore[unguarded-fork]
    Settings, and your own actions' needs: .github/cclmatrix-lint.yaml
    """
    from cclmatrix.lint.command import print_rules, run_lint

    if list_rules:
        print_rules()
    elif not run_lint(paths, format_name, fix=fix, online=online):
        raise SystemExit(1)
