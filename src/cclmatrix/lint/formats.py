"""Findings as text, JSON, GitHub annotations and SARIF."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from cclmatrix import __version__
from cclmatrix.errors import Place
from cclmatrix.gha.callees import is_remote
from cclmatrix.lint.files import name_from
from cclmatrix.lint.rule import LintFinding
from cclmatrix.lint.rules import RULES
from cclmatrix.report.console import json_text
from cclmatrix.report.escape import workflow_command

_SARIF_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"


def seen_from(base: Path, root: Path, finding: LintFinding) -> LintFinding:
    """The finding with its paths, which start at `root`, starting at `base`."""

    def move(place: Place) -> Place:
        if is_remote(place.path):
            return place
        return replace(place, path=name_from(base, root / place.path))

    chain = tuple(replace(hop, place=move(hop.place)) for hop in finding.chain)
    return replace(finding, place=move(finding.place), chain=chain)


def _text(findings: Sequence[LintFinding], files: int) -> str:
    return "\n\n".join([*map(str, findings), _tally(findings, files)])


def _github(findings: Sequence[LintFinding], files: int) -> str:
    annotations = (
        workflow_command(
            finding.severity,
            finding.details,
            file=finding.place.path,
            line=finding.place.line,
            col=finding.place.column,
            title=finding.rule,
        )
        for finding in findings
    )
    return "\n".join([*annotations, _tally(findings, files)])


def _json(findings: Sequence[LintFinding], files: int) -> str:
    listed = [
        {
            "rule": finding.rule,
            "severity": finding.severity,
            "path": finding.place.path,
            "line": finding.place.line,
            "column": finding.place.column,
            "job": finding.job,
            "message": finding.message,
            "chain": [
                {"path": hop.place.path, "line": hop.place.line, "message": hop.text}
                for hop in finding.chain
            ],
            "fix": finding.fix or None,
        }
        for finding in findings
    ]
    return json_text({"files": files, "findings": listed})


def _sarif(findings: Sequence[LintFinding], files: int) -> str:
    rules = [
        {
            "id": rule.id,
            "shortDescription": {"text": rule.summary},
            "defaultConfiguration": {"level": rule.severity},
        }
        for rule in RULES.values()
    ]
    run = {
        "tool": {"driver": {"name": "cclmatrix", "version": __version__, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "results": list(map(_sarif_result, findings)),
    }
    return json.dumps({"$schema": _SARIF_SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)


def _sarif_result(finding: LintFinding) -> dict[str, object]:
    def location(place: Place) -> dict[str, object]:
        artifact = {"uri": quote(place.path, errors="surrogateescape")}
        region = {"startLine": place.line, "startColumn": place.column}
        return {"physicalLocation": {"artifactLocation": artifact, "region": region}}

    job = {"logicalLocations": [{"name": finding.job}]} if finding.job else {}
    return {
        "ruleId": finding.rule,
        "ruleIndex": list(RULES).index(finding.rule),
        "level": finding.severity,
        "message": {"text": finding.details},
        "locations": [{**location(finding.place), **job}],
        "relatedLocations": [
            {"id": number, **location(hop.place), "message": {"text": hop.text}}
            for number, hop in enumerate(finding.chain, 1)
            if not is_remote(hop.place.path)
        ],
    }


def _tally(findings: Sequence[LintFinding], files: int) -> str:
    def counted(number: int, noun: str) -> str:
        return f"{number} {noun}{'s' * (number != 1)}"

    errors = sum(finding.severity == "error" for finding in findings)
    warnings = counted(len(findings) - errors, "warning")
    return f"{counted(errors, 'error')} and {warnings} in {counted(files, 'workflow')}"


FORMATS: dict[str, Callable[[Sequence[LintFinding], int], str]] = {
    "text": _text,
    "json": _json,
    "github": _github,
    "sarif": _sarif,
}
