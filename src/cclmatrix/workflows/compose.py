"""Compose one workflow: the job that inspects the checkout, the matrix's jobs, and the gate."""

from __future__ import annotations

from dataclasses import dataclass, field

from cclmatrix.errors import BadFile, Place, Problem
from cclmatrix.matrix.plan import Job, Plan, Workflow, github_key
from cclmatrix.permissions.access import Deriver, JobAccess
from cclmatrix.workflows import conditions, limits
from cclmatrix.workflows.conditions import Formula, all_of
from cclmatrix.workflows.jobview import job_values
from cclmatrix.workflows.pins import Pinner
from cclmatrix.workflows.templates import OVERRIDES, Templates
from cclmatrix.workflows.yamltext import Evaluated, Verbatim, as_text
from cclmatrix.yamlfile import Mapping, parse_yaml

_DEFAULT_TYPES = ("opened", "synchronize", "reopened")


@dataclass(frozen=True, kw_only=True)
class RenderedJob:
    """One job of the workflow file. Templates see it as `entry`."""

    name: str
    body: Verbatim
    access: JobAccess
    guarded: bool = False  # skipped on pull requests that get no token and no secrets
    needs: list[str] = field(default_factory=list)
    condition: Formula = field(default_factory=Formula)

    @property
    def key(self) -> str:
        return github_key(self.name)


class Composer:
    def __init__(
        self, plan: Plan, workflow: Workflow, templates: Templates, pinner: Pinner, deriver: Deriver
    ) -> None:
        self._plan, self._workflow = plan, workflow
        self._templates, self._pinner, self._deriver = templates, pinner, deriver
        self._jobs = [job for job in workflow.jobs if not job.disabled]
        self._inspect = f"inspect-{workflow.name}"
        self._outputs = f"needs.{github_key(self._inspect)}.outputs"
        containers = (job.container for job in workflow.jobs if job.container)
        folders = sorted({folder for each in containers for folder in each.hashed_folders})
        self._trees = {f"tree-{number}": folder for number, folder in enumerate(folders, 1)}
        self.problems: list[Problem] = []
        self._size = 0
        self.entries = {job.id: self._job_entry(job) for job in workflow.jobs}

    def text(self) -> str:
        running = [*self._inspect_entry(), *(self.entries[job.id] for job in self._jobs)]
        name = self._workflow.name
        return self._templates.render(
            "workflow.yml.j2",
            plan=self._plan,
            workflow=self._workflow,
            triggers=self._triggers(),
            concurrency_group=Evaluated(
                f"cclmatrix-{name}-${{{{ github.event.pull_request.number || github.run_id }}}}"
            ),
            entries=[*running, self._gate_entry(running)],
        )

    def _job_entry(self, job: Job) -> RenderedJob:
        hashes = {f: f"${{{{ {self._outputs}.{name} }}}}" for name, f in self._trees.items()}
        values = job_values(job, self._plan, hashes, self._pinner)
        body, access = self._body(job.id, f"{job.runner.executor}.yml.j2", job.place, values)
        # A called workflow may be called for a pull request.
        sees_forks = bool({"pull_request", "workflow_call"} & set(job.events))
        guarded = bool(access.withheld_from_forks) and sees_forks
        self.problems += limits.job_problems(job)
        self._size += 0 if job.disabled else len(body)
        limits.check_size(self._workflow, self._size)  # early, rather than after thousands of jobs
        inspected = self._workflow.triggers.paths or (
            job.container and job.container.hashed_folders
        )
        return RenderedJob(
            name=job.id,
            body=body,
            needs=[github_key(name) for name in [self._inspect] * bool(inspected) + [*job.needs]],
            condition=all_of(
                [
                    self._wanted(),
                    conditions.condition_expression(job.condition),
                    conditions.fork_guard(self._workflow) if guarded else "",
                ]
            ),
            access=access,
            guarded=guarded,
        )

    def _inspect_entry(self) -> list[RenderedJob]:
        paths = self._workflow.triggers.paths
        if not paths and not self._trees:
            return []
        filters = {event: conditions.filter_lines(patterns) for event, patterns in paths.items()}
        values = {"plan": self._plan, "filters": filters, "trees": self._trees}
        place = Place(self._workflow.source)
        body, access = self._body(self._inspect, "inspect.yml.j2", place, values)
        wanted = conditions.workflow_condition(self._workflow)
        return [RenderedJob(name=self._inspect, body=body, condition=wanted, access=access)]

    def _gate_entry(self, running: list[RenderedJob]) -> RenderedJob:
        workflow, name = self._workflow, f"gate-{self._workflow.name}"
        rows = [self._row(job) for job in workflow.jobs]
        if len(running) > len(self._jobs):
            rows.insert(0, f"{self._inspect} {_result_of(self._inspect)} true -")
        withheld = {what for e in running if e.guarded for what in e.access.withheld_from_forks}
        values = {
            "plan": self._plan,
            "workflow": workflow,
            "inspect_name": self._inspect,
            "wanted": self._wanted().evaluated,
            "tokenless": conditions.untrusted_author(workflow) if withheld else "",
            "withheld": " or ".join(sorted(withheld)),
            "rows": {
                f"CCL_ROW_{number:0{len(str(len(rows)))}}": Evaluated(row)
                for number, row in enumerate(rows, 1)
            },
        }
        body, access = self._body(name, "gate.yml.j2", Place(workflow.source), values)
        needs = [entry.key for entry in running]
        return RenderedJob(
            name=name, body=body, needs=needs, condition=all_of(["always()"]), access=access
        )

    def _row(self, job: Job) -> str:
        if job.disabled:
            return f"{job.id} disabled false - {as_text(job.disabled)}"
        due = conditions.is_due(job.condition)
        token = "token" if self._depends_on_guarded_job(job) else "-"
        excuse = as_text(job.allow_failure or "")
        return f"{job.id} {_result_of(job.id)} {due} {token} {excuse}".strip()

    def _depends_on_guarded_job(self, job: Job) -> bool:
        chain, seen = [job.id], set()
        while chain:
            seen.add(job_id := chain.pop())
            chain += (need for need in self._plan.jobs[job_id].needs if need not in seen)
        return any(self.entries[job_id].guarded for job_id in seen)

    def _wanted(self) -> Formula:
        # Not == 'true': if `inspect` fails and sets no output, the jobs must still count as due.
        changed = f"{self._outputs}.changed != 'false'" if self._workflow.triggers.paths else ""
        return all_of([conditions.workflow_condition(self._workflow), changed])

    def _body(
        self, name: str, template: str, place: Place, values: dict[str, object]
    ) -> tuple[Verbatim, JobAccess]:
        """Permissions follow from the rendered steps, so an overridden template gets its own."""
        text = self._templates.render(template, **values).rstrip("\n")
        override = Place(f"{OVERRIDES}/{template}")
        try:
            node = parse_yaml(text, f"the job {name}")
        except BadFile as error:
            raise BadFile([Problem(override, f"this gives invalid YAML in {error}")]) from None
        if not isinstance(node, Mapping):
            raise BadFile([Problem(override, "this must give a job's keys, indented by 4 spaces.")])
        self.problems += limits.string_problems(name, node, place)
        return Verbatim(text), self._deriver.access(node)

    def _triggers(self) -> dict[str, object]:
        """`on`, with the activity types that can make a skipped job due."""
        events = dict(self._workflow.triggers.events)
        labels = any(
            rule.labels for job in self._jobs for group in job.condition.when for rule in group
        )
        unlabels = any(rule.labels for job in self._jobs for rule in job.condition.unless)
        wanted = {
            "ready_for_review": self._workflow.skip_drafts,
            "labeled": labels or unlabels,
            "unlabeled": unlabels,
        }
        if "pull_request" in events and any(wanted.values()):
            settings = events["pull_request"] or {}
            assert isinstance(settings, dict)
            types = [*settings.get("types", _DEFAULT_TYPES), *filter(wanted.get, wanted)]
            events["pull_request"] = {**settings, "types": list(dict.fromkeys(types))}
        return events


def _result_of(name: str) -> str:
    return f"${{{{ needs.{github_key(name)}.result }}}}"
