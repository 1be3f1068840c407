"""`--fix`: add the grants that findings ask for, in the files where that is safe."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from cclmatrix.atomic import write_atomically
from cclmatrix.errors import BadInput
from cclmatrix.generated import is_generated
from cclmatrix.gha.callees import Address, Callees, Fetch, address_of
from cclmatrix.gha.model import GitHubWorkflow
from cclmatrix.lint.edits import Grants, with_grants
from cclmatrix.lint.engine import Linter
from cclmatrix.lint.files import name_from, read_workflows, workflows_in
from cclmatrix.yamlfile import read_text


def fix_files(
    root: Path, paths: Sequence[Path], fetch: Fetch | None, report: Callable[[str], None]
) -> None:
    """Only `paths` are changed. It repeats, since a fixed callee needs more from its callers."""
    given = {name_from(root, path): path for path in paths}
    settled: set[tuple[str, str, str]] = set()
    while True:
        wanted: dict[str, dict[str, Grants]] = {}
        for finding in Linter(root, fetch).lint_files(paths):
            attempt = (finding.place.path, finding.job or "", repr(finding.grants))
            if finding.job and finding.grants and attempt not in settled:
                settled.add(attempt)
                wanted.setdefault(finding.place.path, {})[finding.job] = finding.grants
        if not wanted:
            return
        workflows = read_workflows(Callees(root), root, [*paths, *workflows_in(root)])
        for name, grants in wanted.items():
            if reason := _why_not(name, given, workflows):
                report(f"{name}: not fixed: {reason}.")
            else:
                _fix_file(given[name], name, workflows[name], grants, report)


def _why_not(name: str, given: dict[str, Path], workflows: dict[str, GitHubWorkflow]) -> str | None:
    if name not in given:
        return "it is not among the files to lint"
    if is_generated(given[name]):
        return "it is generated. Run `nox -s generate`"
    for caller in _with_its_callers(name, workflows):
        if "pull_request_target" in workflows[caller].events:
            who = "it" if caller == name else f"its caller {caller}"
            return f"{who} runs on `pull_request_target`, where a person must review each grant"
        if caller not in given:
            return (
                f"its caller {caller} would have to grant more, and is not among the files to lint"
            )
    return None


def _fix_file(
    path: Path,
    name: str,
    workflow: GitHubWorkflow,
    grants: dict[str, Grants],
    report: Callable[[str], None],
) -> None:
    new, refused = with_grants(read_text(path, name), grants)
    for job, reason in refused.items():
        report(f"{name}: job '{job}' not fixed: {reason}.")
    grants = {job: block for job, block in grants.items() if job not in refused}
    if not grants:
        return
    try:
        write_atomically(path, encoded_like(path.read_bytes(), new))
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}.") from None
    for job, block in grants.items():
        listed = ", ".join(f"{scope}: {level}" for scope, level in block.items())
        report(f"{name}: job '{job}' now has {{{listed}}}")
        if workflow.jobs[job.lower()].block is None:
            report("  It had the default token. If it wrote with that, add those scopes too.")


def encoded_like(original: bytes, text: str) -> bytes:
    """`text` with the byte-order mark and the encoding of `original`."""
    mark = original[: len("".encode(json.detect_encoding(original)))]
    return mark + text.encode(json.detect_encoding(original[len(mark) :]))


def _with_its_callers(name: str, workflows: dict[str, GitHubWorkflow]) -> list[str]:
    found = [name]
    for callee in found:
        found += [
            caller
            for caller, workflow in workflows.items()
            if caller not in found
            and any(
                str(address_of(job.uses, Address())) == callee for job in workflow.jobs.values()
            )
        ]
    return found
