"""Compose one workflow: the job that inspects the checkout, the matrix's jobs, and the gate."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from cclmatrix.errors import BadFile, Place, Problem
from cclmatrix.gha.model import text
from cclmatrix.matrix.plan import Job, Plan, Workflow, github_key
from cclmatrix.matrix.root import MATRIX_FOLDER, PROJECT_STEM, matrix_files
from cclmatrix.permissions.access import Deriver, JobAccess
from cclmatrix.workflows import conditions, limits, triggers
from cclmatrix.workflows.conditions import Formula, all_of
from cclmatrix.workflows.jobview import BOOTSTRAP, job_values
from cclmatrix.workflows.pins import Pinner
from cclmatrix.workflows.templates import OVERRIDES, Templates
from cclmatrix.workflows.yamltext import Evaluated, Verbatim, as_text
from cclmatrix.yamlfile import Mapping, Node, parse_yaml


@dataclass(frozen=True, kw_only=True)
class RenderedJob:
    """One job of the workflow file. Templates see it as `entry`."""

    name: str
    key: str
    body: Verbatim
    access: JobAccess
    node: Node = field(repr=False)  # `body`, parsed
    guarded: bool = False  # skipped on pull requests that get no token and no secrets
    needs: list[str] = field(default_factory=list)
    condition: Formula = field(default_factory=Formula)

    @property
    def result(self) -> str:
        """An expression for the jobs that need this one: how it really ended."""
        result = f"needs.{self.key}.result"
        if not _hides_failure(self.node):
            return result
        return (
            f"{result} == 'success' && (needs.{self.key}.outputs.status || 'unknown') || {result}"
        )


class Composer:
    def __init__(
        self, plan: Plan, workflow: Workflow, templates: Templates, pinner: Pinner, deriver: Deriver
    ) -> None:
        self._plan, self._workflow = plan, workflow
        self._templates, self._pinner, self._deriver = templates, pinner, deriver
        self._jobs = [job for job in workflow.jobs if not job.disabled]
        self._inspect, self._gate = f"inspect-{workflow.name}", f"gate-{workflow.name}"
        self._outputs = f"needs.{github_key(self._inspect)}.outputs"
        containers = (job.container for job in workflow.jobs if job.container)
        folders = sorted({folder for each in containers for folder in each.hashed_folders})
        self._trees = {f"tree-{number}": folder for number, folder in enumerate(folders, 1)}
        # An override written before the lookup existed would not make it.
        can_look_up = not (plan.root / OVERRIDES / "inspect.yml.j2").exists()
        self._ignored_label = triggers.is_ignored_label(workflow) if can_look_up else Formula()
        self.problems: list[Problem] = []
        self._size = 0
        self.entries: dict[str, RenderedJob] = {}
        self._artifact_jobs: dict[str, RenderedJob] = {}  # by the id of their build
        for job in workflow.jobs:
            self.entries[job.id] = self._job_entry(job)

    def text(self) -> str:
        inspect = self._inspect_entry()
        jobs = [self.entries[job.id] for job in self._jobs]
        return self._templates.render(
            "workflow.yml.j2",
            plan=self._plan,
            workflow=self._workflow,
            entries=[
                *inspect,
                *jobs,
                *self._artifact_jobs.values(),
                self._gate_entry(inspect, jobs),
            ],
            **triggers.run_values(self._workflow, self._ignored_label),
        )

    def _job_entry(self, job: Job) -> RenderedJob:
        hashes = {f: f"${{{{ {self._outputs}.{name} }}}}" for name, f in self._trees.items()}
        values = job_values(job, self._plan, hashes, self._pinner)
        namers = {need: namer for need in job.needs if (namer := self._artifact_job(need, job))}
        values["artifact_of"] = {need: need for need in job.needs} | {
            need: Evaluated(f"${{{{ needs.{namer.key}.outputs.name }}}}")
            for need, namer in namers.items()
        }
        entry = self._entry(job.id, f"{job.runner.executor}.yml.j2", job.place, values)
        # A called workflow may be called for a pull request.
        sees_forks = bool({"pull_request", "workflow_call"} & set(job.events))
        guarded = bool(entry.access.withheld_from_forks) and sees_forks
        self.problems += limits.job_problems(job)
        self._size += 0 if job.disabled else len(entry.body)
        limits.check_size(self._workflow, self._size)  # early, rather than after thousands of jobs
        inspected = self._filters_runs or (job.container and job.container.hashed_folders)
        needed = [self.entries[need] for need in job.needs]
        return replace(
            entry,
            needs=[github_key(self._inspect)] * bool(inspected)
            + [each.key for each in (*needed, *namers.values())],
            condition=all_of(
                [
                    self._wanted(),
                    conditions.condition_expression(job.condition),
                    conditions.fork_guard(self._workflow) if guarded else "",
                    *(
                        f"needs.{need.key}.outputs.status == 'success'"
                        for need in needed
                        if text(need.node, "outputs", "status") and _hides_failure(need.node)
                    ),
                ]
            ),
            guarded=guarded,
        )

    def _artifact_job(self, build_id: str, consumer: Job) -> RenderedJob | None:
        """test-infra cannot replace an upload and has no outputs, so a job must name the upload.

        A re-run of the build re-runs this job too, and a re-run of the tests alone does not.
        """
        build = self._plan.jobs[build_id]
        upload = text(self.entries[build_id].node, "with", "upload-artifact")
        if consumer.disabled or not build.artifacts or "run_attempt" not in upload:
            return None
        if build_id not in self._artifact_jobs:
            values = {"plan": self._plan, "artifact_name": Evaluated(upload)}
            self._artifact_jobs[build_id] = replace(
                self._entry(f"artifact of {build_id}", "artifact.yml.j2", build.place, values),
                key=f"cclmatrix-artifact-{len(self._artifact_jobs) + 1}",
                needs=[github_key(build_id)],
            )
        return self._artifact_jobs[build_id]

    @property
    def _filters_runs(self) -> bool:
        return bool(self._workflow.triggers.paths or self._ignored_label)

    def _inspect_entry(self) -> list[RenderedJob]:
        if not self._filters_runs and not self._trees:
            return []
        workflow = self._workflow
        own_files = (workflow.source, *_project_file(self._plan), workflow.output, BOOTSTRAP)
        values = {
            "plan": self._plan,
            "filters": {
                event: conditions.filter_lines(patterns, always=own_files)
                for event, patterns in workflow.triggers.paths.items()
            },
            "trees": self._trees,
            "ignored_label": self._ignored_label,
            "ignored_label_title": triggers.IGNORED_LABEL_TITLE,
            "gate_name": self._gate,
        }
        entry = self._entry(self._inspect, "inspect.yml.j2", Place(workflow.source), values)
        access = entry.access
        if self._ignored_label:
            access = replace(
                access,
                permissions={"actions": "read", **access.permissions},
                reasons={"actions": "the verdict of the last run", **access.reasons},
            )
        return [replace(entry, access=access, condition=conditions.workflow_condition(workflow))]

    def _gate_entry(self, inspect: list[RenderedJob], jobs: list[RenderedJob]) -> RenderedJob:
        workflow = self._workflow
        rows = [*(f"{_row_start(each)} true -" for each in inspect), *map(self._row, workflow.jobs)]
        withheld = {what for e in jobs if e.guarded for what in e.access.withheld_from_forks}
        values = {
            "plan": self._plan,
            "workflow": workflow,
            "inspect_name": self._inspect,
            "wanted": self._wanted().evaluated,
            "repeats": self._ignored_label and Evaluated(f"${{{{ {self._outputs}.repeats }}}}"),
            "tokenless": conditions.untrusted_author(workflow) if withheld else "",
            "withheld": " or ".join(sorted(withheld)),
            "rows": {
                f"CCL_ROW_{number:0{len(str(len(rows)))}}": Evaluated(row)
                for number, row in enumerate(rows, 1)
            },
        }
        return replace(
            self._entry(self._gate, "gate.yml.j2", Place(workflow.source), values),
            name=conditions.gate_name(self._gate, workflow),
            needs=[entry.key for entry in (*inspect, *jobs)],
            condition=all_of(["always()"]),
        )

    def _row(self, job: Job) -> str:
        if job.disabled:
            return f"{job.id} disabled false - {as_text(job.disabled)}"
        due = conditions.is_due(job.condition)
        token = "token" if self._depends_on_guarded_job(job) else "-"
        excuse = as_text(job.allow_failure or "")
        return f"{_row_start(self.entries[job.id])} {due} {token} {excuse}".strip()

    def _depends_on_guarded_job(self, job: Job) -> bool:
        chain, seen = [job.id], set()
        while chain:
            seen.add(job_id := chain.pop())
            chain += (need for need in self._plan.jobs[job_id].needs if need not in seen)
        return any(self.entries[job_id].guarded for job_id in seen)

    def _wanted(self) -> Formula:
        # Not == 'true': if `inspect` fails and sets no output, the jobs must still count as due.
        changed = f"{self._outputs}.changed != 'false'" if self._workflow.triggers.paths else ""
        is_new = f"!{self._outputs}.repeats" if self._ignored_label else ""
        return all_of([conditions.workflow_condition(self._workflow), changed, is_new])

    def _entry(
        self, name: str, template: str, place: Place, values: dict[str, object]
    ) -> RenderedJob:
        """Permissions follow from the rendered steps, so an overridden template gets its own."""
        body = self._templates.render(template, **values).rstrip("\n")
        override = Place(f"{OVERRIDES}/{template}")
        try:
            node = parse_yaml(body, f"the job {name}")
        except BadFile as error:
            raise BadFile([Problem(override, f"this gives invalid YAML in {error}")]) from None
        if not isinstance(node, Mapping):
            raise BadFile([Problem(override, "this must give a job's keys, indented by 4 spaces.")])
        self.problems += limits.string_problems(name, node, place)
        access = self._deriver.access(node)
        return RenderedJob(
            name=name, key=github_key(name), body=Verbatim(body), access=access, node=node
        )


def _hides_failure(node: Node) -> bool:
    """With `continue-on-error`, GitHub gives a failed job the result 'success'."""
    return any(text(node, *at, "continue-on-error") not in ("", "false") for at in ((), ("with",)))


def _project_file(plan: Plan) -> list[str]:
    paths = (path for path in matrix_files(plan.root) if path.stem.lower() == PROJECT_STEM)
    return [f"{MATRIX_FOLDER}/{path.name}" for path in paths]


def _row_start(entry: RenderedJob) -> str:
    return f"{entry.name} ${{{{ {entry.result} }}}}"
