"""What starts a run of the workflow, and what one run does to the others.

GitHub cannot start a workflow for some labels only. So a run for a label that no rule names is an
"ignored-label run". It waits in the pull request's concurrency group and cancels nothing. Then
`inspect` looks up the gate's verdict on the same commit, and the run repeats it without starting a
job. Where there is no verdict, it runs the jobs like any other run.
"""

from __future__ import annotations

from cclmatrix.generated import IGNORED_LABEL_TITLE
from cclmatrix.matrix.plan import Rule, Workflow
from cclmatrix.workflows.conditions import Formula, all_of, any_of, string_literal
from cclmatrix.workflows.yamltext import Evaluated

DEFAULT_TYPES = ("opened", "synchronize", "reopened")
_OFF_DEFAULT_BRANCH = (
    "github.event_name != 'schedule' "
    "&& github.ref != format('refs/heads/{0}', github.event.repository.default_branch)"
)
# With the event, so that a release does not cancel the push of its tag.
_EVENT_AND_REF = "format('{0}-{1}', github.event_name, github.ref)"


def on_section(workflow: Workflow) -> dict[str, object]:
    """`on`, with the activity types that can make a skipped job due."""
    events = dict(workflow.triggers.events)
    when, unless = _rules(workflow)
    wanted = {
        "ready_for_review": workflow.skip_drafts,
        "labeled": any(rule.labels for rule in when + unless),
        "unlabeled": any(rule.labels for rule in unless),
    }
    if "pull_request" in events and any(wanted.values()):
        settings = events["pull_request"] or {}
        assert isinstance(settings, dict)
        types = [*settings.get("types", DEFAULT_TYPES), *filter(wanted.get, wanted)]
        events["pull_request"] = {**settings, "types": list(dict.fromkeys(types))}
    return events


def is_ignored_label(workflow: Workflow) -> Formula:
    """Holds on an ignored-label run. It is empty if the workflow has no such runs."""
    when, unless = _rules(workflow)
    labels = sorted({label for rule in when + unless for label in rule.labels})
    reads_labels = any("label" in (rule.expression or "").lower() for rule in when + unless)
    reads_labels |= any("label" in str(job.keys.get("if")).lower() for job in workflow.raw_jobs)
    # A caller would have to grant `actions: read` for the lookup, or GitHub refuses its file.
    if not labels or reads_labels or "workflow_call" in workflow.triggers.events:
        return Formula()
    others = (f"github.event.label.name != {string_literal(label)}" for label in labels)
    return all_of(["endsWith(github.event.action, 'labeled')", *others])


def is_called(workflow: Workflow) -> str:
    """Evaluates to whether another workflow called this one. It is empty if none can."""
    if "workflow_call" not in workflow.triggers.events:
        return ""
    own_file = string_literal(f"/{workflow.output}@")
    return all_of([f"!contains(github.workflow_ref, {own_file})"]).evaluated


def run_values(workflow: Workflow, ignored_label: Formula) -> dict[str, object]:
    """The variables of workflow.yml.j2 that concern whole runs."""
    # In a called workflow, github.workflow is the caller's name.
    caller = "${{ github.workflow }}-" if "workflow_call" in workflow.triggers.events else ""
    number, is_pull_request = (
        "github.event.pull_request.number",
        "github.event_name == 'pull_request'",
    )
    group, cancelled = {
        "pull-requests": ([number], is_pull_request),
        "superseded": ([number, f"{_OFF_DEFAULT_BRANCH} && {_EVENT_AND_REF}"], _OFF_DEFAULT_BRANCH),
        "never": ([], "false"),
    }[workflow.cancel]
    run = any_of([*group, "github.run_id"]).evaluated
    cancels = [cancelled, f"!({ignored_label})" * bool(ignored_label)]
    title = f"format('{IGNORED_LABEL_TITLE}{{0}}', github.event.label.name)"
    return {
        "triggers": on_section(workflow),
        "concurrency_group": Evaluated(f"cclmatrix-{workflow.name}-{caller}{run}"),
        "cancel_in_progress": all_of(cancels).evaluated,
        # An empty name leaves GitHub's default.
        "run_name": ignored_label and any_of([f"{ignored_label} && {title}", "''"]).evaluated,
    }


def _rules(workflow: Workflow) -> tuple[list[Rule], list[Rule]]:
    """The `when` rules and the `unless` rules of the jobs that are not disabled."""
    conditions = [job.condition for job in workflow.jobs if not job.disabled]
    for condition in conditions:
        conditions += (each for group in condition.either for each in group)
    return (
        [rule for condition in conditions for group in condition.when for rule in group],
        [rule for condition in conditions for rule in condition.unless],
    )
