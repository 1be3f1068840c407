"""Render a `Plan` to the text of every generated file, and lint that text."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from cclmatrix.errors import BadFile, Place, Problem
from cclmatrix.generated import header
from cclmatrix.gha.callees import Unsaved
from cclmatrix.gha.model import is_hosted
from cclmatrix.lint.engine import Linter
from cclmatrix.matrix.plan import Plan
from cclmatrix.matrix.root import MATRIX_FOLDER, PROJECT_STEM
from cclmatrix.permissions.access import Deriver
from cclmatrix.workflows import limits
from cclmatrix.workflows.compose import Composer
from cclmatrix.workflows.jobview import BOOTSTRAP
from cclmatrix.workflows.pins import Pin, Pinner, read_pins
from cclmatrix.workflows.pitfalls import pitfalls
from cclmatrix.workflows.rendered_job import RenderedJob
from cclmatrix.workflows.templates import Templates

ACTIONLINT_CONFIG = ".github/actionlint.yaml"
_PROJECT_FILE = f"{MATRIX_FOLDER}/{PROJECT_STEM}.yaml"


@dataclass(frozen=True, kw_only=True)
class Rendering:
    files: Mapping[str, str]  # by path from the project's root
    entries: Mapping[str, RenderedJob]  # by job id
    pinner: Pinner
    warnings: tuple[Problem, ...]


def render(plan: Plan, pins: Mapping[str, Pin] | None = None) -> Rendering:
    """`pins`, if given, is used in place of the project's pins file."""
    pinner = Pinner(read_pins(plan.root) if pins is None else pins)
    templates = Templates(plan.root, pinner)
    callees = _generated_callees(plan, templates, pinner)
    deriver, linter = Deriver(plan.root, callees), Linter(plan.root, unsaved=callees)
    files: dict[str, str] = {}
    entries: dict[str, RenderedJob] = {}
    errors: list[Problem] = []
    warnings: list[Problem] = []
    for workflow in plan.workflows:
        composer = Composer(plan, workflow, templates, pinner, deriver)
        text = files[workflow.output] = header(workflow.source) + composer.text()
        entries |= composer.entries
        limits.check_size(workflow, len(text.encode()))
        errors += composer.problems
        warnings += dict.fromkeys(composer.warnings)
        warnings += pitfalls(plan, workflow, text)
        for finding in linter.lint_text(workflow.output, text):
            cause = f"in the workflow that this gives, {finding.message} [{finding.rule}]"
            found = errors if finding.severity == "error" else warnings
            found.append(Problem(Place(workflow.source), cause))
    if errors:
        raise BadFile(errors)

    files[BOOTSTRAP] = header(_PROJECT_FILE) + templates.render("bootstrap.sh.j2", plan=plan)
    if labels := _own_labels(plan):
        config = templates.render("actionlint.yaml.j2", labels=labels)
        files[ACTIONLINT_CONFIG] = header(_PROJECT_FILE) + config
    warnings += (
        Problem(Place(_PROJECT_FILE), f"{key} is not pinned to a commit. Run `cclmatrix pin`.")
        for key in pinner.unpinned
    )
    return Rendering(files=files, entries=entries, pinner=pinner, warnings=tuple(warnings))


def _generated_callees(plan: Plan, templates: Templates, pinner: Pinner) -> Unsaved:
    """The workflows that raw jobs call, as they are about to be written. The disk's may be old."""
    uses = {str(job.keys.get("uses")) for workflow in plan.workflows for job in workflow.raw_jobs}
    called = [workflow for workflow in plan.workflows if f"./{workflow.output}" in uses]
    texts: Unsaved = dict.fromkeys(workflow.output for workflow in called)
    deriver = Deriver(plan.root, texts)
    return {w.output: Composer(plan, w, templates, pinner, deriver).text() for w in called}


def _own_labels(plan: Plan) -> list[str]:
    """The labels in `runs-on` that actionlint cannot know."""
    plain = (job.runner for job in plan.jobs.values() if job.runner.executor == "plain")
    labels = {*plan.gate_labels, *(label for runner in plain for label in runner.labels)}
    for job in (job for workflow in plan.workflows for job in workflow.raw_jobs):
        given = job.keys.get("runs-on")
        given = given.get("labels") if isinstance(given, dict) else given
        listed = given if isinstance(given, list) else [given]
        labels |= {label for label in listed if isinstance(label, str) and "${{" not in label}
    return sorted(label for label in labels if label != "self-hosted" and not is_hosted(label))
