"""Compose one workflow: the job that inspects the checkout, the matrix's jobs, and the gate."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from cclmatrix.errors import BadFile, Place, Problem
from cclmatrix.generated import IGNORED_LABEL_TITLE
from cclmatrix.gha.model import scalars, text
from cclmatrix.gha.scopes import WHOLE_FORMS
from cclmatrix.matrix.plan import GitHubValue, Job, Plan, RawJob, Workflow, github_key
from cclmatrix.matrix.raw import needs_read_by
from cclmatrix.matrix.root import MATRIX_FOLDER, PROJECT_STEM, matrix_files
from cclmatrix.permissions.access import Deriver
from cclmatrix.workflows import conditions, grants, limits, raw_jobs, shard_checks, triggers
from cclmatrix.workflows.conditions import Formula, all_of, any_of
from cclmatrix.workflows.gate import gate_values
from cclmatrix.workflows.jobview import BOOTSTRAP, caches_of, job_values
from cclmatrix.workflows.overrides import with_github_keys
from cclmatrix.workflows.pins import Pinner
from cclmatrix.workflows.rendered_job import RenderedJob
from cclmatrix.workflows.results import NOT_CANCELLED, AnyJob, Results, key_of
from cclmatrix.workflows.templates import OVERRIDES, Templates
from cclmatrix.workflows.yamltext import Evaluated, Verbatim
from cclmatrix.yamlfile import Mapping, parse_yaml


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
        # An override from an older release does not look up the last run.
        can_look_up = not (plan.root / OVERRIDES / "inspect.yml.j2").exists()
        self._ignored_label = triggers.is_ignored_label(workflow) if can_look_up else Formula()
        self.problems: list[Problem] = []
        self.warnings: list[Problem] = []
        self._results = Results(workflow, lambda job_id: self.entries[job_id].result)
        every_job: list[AnyJob] = [*workflow.jobs, *workflow.raw_jobs]
        self._keys = {key_of(job).lower(): key_of(job) for job in every_job if not job.disabled}
        checks = self._results.shard_checks
        self._keys |= {check.id: check.id for check in checks.values()}
        self._size = 0
        self.entries: dict[str, RenderedJob] = {}
        self._artifact_jobs: dict[str, RenderedJob] = {}  # by the id of their build
        for job in workflow.jobs:
            self.entries[job.id] = self._job_entry(job)
            if (check := checks.get(job.unsharded_id)) and job.id == check.needs[-1]:
                self.entries[check.id] = self._shard_check_entry(job.unsharded_id, check)
        self._raw_entries = {
            job.key: self._raw_entry(job) for job in workflow.raw_jobs if not job.disabled
        }

    def text(self) -> str:
        inspect = self._inspect_entry()
        jobs = [self.entries[job.id] for job in self._jobs]
        jobs += (self.entries[check.id] for check in self._results.shard_checks.values())
        jobs += self._raw_entries.values()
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
        values |= self._downloads(job, namers)
        template = f"{job.runner.executor}.yml.j2"
        entry = self._entry(job.id, template, job.place, values)
        entry = replace(entry, access=grants.with_declared(entry.access, job.permissions))
        guarded = _is_guarded(entry, job.events)
        self.problems += limits.job_problems(job)
        self.problems += _what_override_leaves_out(job, entry, template)
        self._size += 0 if job.disabled else len(entry.body)
        limits.check_size(self._workflow, self._size)  # early, rather than after thousands of jobs
        if not job.disabled:
            self.warnings += grants.unknown_needs(job, entry.access, self._deriver)
        condition = all_of(
            [
                self._wanted(),
                conditions.condition_expression(job.condition),
                conditions.fork_guard(self._workflow) if guarded else "",
                self._needs_allow_start(job, namers),
            ]
        )
        inspected = self._filters_runs or (job.container and job.container.hashed_folders)
        env = (value.expression for value in job.env.values() if isinstance(value, GitHubValue))
        needs = [github_key(self._inspect)] * bool(inspected) + self._needs(
            job, str(condition), *env
        )
        needs += (namer.key for namer in namers.values())
        entry = replace(entry, needs=needs, condition=condition, guarded=guarded)
        self.problems += limits.condition_problems(entry.name, str(condition), job.place)
        return entry

    def _needs(self, job: AnyJob, *expressions: str) -> list[str]:
        """GitHub shows a job only its own needs, so all that its expressions read are added."""
        read = (name for each in expressions for name in needs_read_by(each))
        keys = [*map(key_of, self._results.needs_of(job)), *filter(None, map(self._keys.get, read))]
        return list(dict.fromkeys(keys))

    def _needs_allow_start(self, job: Job, namers: dict[str, RenderedJob]) -> Formula:
        if not self._results.plain_needs_suffice(job):
            named = (
                any_of([f"needs.{github_key(build)}.result != 'success'", _succeeded(namer)])
                for build, namer in namers.items()
            )
            return all_of([self._results.allow_start(job), *named])
        checks = self._results.checks_of(map(self._plan.job, job.needs))
        needed = (self.entries[need] for need in (*job.needs, *(check.id for check in checks)))
        return all_of(
            f"needs.{need.key}.outputs.status == 'success'"
            for need in needed
            if text(need.node, "outputs", "status") and need.hides_failure
        )

    def _downloads(self, job: Job, namers: dict[str, RenderedJob]) -> dict[str, object]:
        """Each need's artifact, and when to fetch it if the need may not have passed."""
        names: dict[str, str] = {}
        only_if: dict[str, str] = {}
        for need in job.needs:
            name = f"needs.{namers[need].key}.outputs.name" if need in namers else ""
            names[need] = Evaluated(f"${{{{ {name} }}}}") if name else need
            if not job.needs_all:
                passed = self._results.passed(self._plan.jobs[need])
                only_if[need] = Evaluated(f"${{{{ {passed} }}}}")
                if job.runner.executor != "plain":  # a callee downloads nothing for an empty name
                    name = name or conditions.string_literal(need)
                    names[need] = Evaluated(f"${{{{ {passed} && {name} || '' }}}}")
        return {"artifact_of": names, "download_if": only_if}

    def _raw_entry(self, job: RawJob) -> RenderedJob:
        body = raw_jobs.raw_job_body(job, self._results, self._pinner)
        node = parse_yaml(body, f"the job {job.key}")
        assert isinstance(node, Mapping)
        self.problems += raw_jobs.raw_job_problems(job, self._plan)
        self.problems += limits.string_problems(job.key, node, job.place)
        self.warnings += grants.unknown_needs_of_raw_job(job, self._deriver)
        declared = job.keys.get("permissions")
        access = grants.with_declared(self._deriver.access(node), declared)
        is_whole = isinstance(declared, str) and access.permissions == WHOLE_FORMS[declared]
        name = Evaluated(job.keys.get("name") or job.key)
        entry = RenderedJob(name=name, key=job.key, body=Verbatim(body), access=access, node=node)
        guarded = _is_guarded(entry, self._workflow.triggers.events)
        condition = all_of(
            [
                self._wanted(),
                raw_jobs.raw_job_condition(job, self._results),
                conditions.fork_guard(self._workflow) if guarded else "",
            ]
        )
        self.problems += limits.condition_problems(job.key, str(condition), job.place)
        return replace(
            entry,
            needs=[github_key(self._inspect)] * self._filters_runs
            + self._needs(job, str(condition)),
            condition=condition,
            guarded=guarded,
            all_scopes=str(declared) if is_whole else "",
        )

    def _shard_check_entry(self, target: str, check: Job) -> RenderedJob:
        values = {"plan": self._plan, **shard_checks.check_values(target, check)}
        entry = self._entry(f"shards of {target}", "shards.yml.j2", check.place, values)
        condition = Formula()
        if check.allow_failure or not self._results.plain_needs_suffice(check):
            condition = all_of([NOT_CANCELLED, self._results.shards_passed(check)])
        self.problems += limits.condition_problems(entry.name, str(condition), check.place)
        needs = list(map(github_key, check.needs))
        return replace(entry, key=check.id, needs=needs, condition=condition)

    def _artifact_job(self, build_id: str, consumer: Job) -> RenderedJob | None:
        """test-infra cannot replace an upload and has no outputs, so a job must name the upload.

        A re-run of the build re-runs this job too, and a re-run of the tests alone does not.
        """
        build = self._plan.jobs[build_id]
        upload = text(self.entries[build_id].node, "with", "upload-artifact")
        if (
            consumer.disabled
            or build.disabled
            or not build.artifacts
            or "run_attempt" not in upload
        ):
            return None
        if build_id not in self._artifact_jobs:
            values = {"plan": self._plan, "artifact_name": Evaluated(upload)}
            self._artifact_jobs[build_id] = replace(
                self._entry(f"artifact of {build_id}", "artifact.yml.j2", build.place, values),
                key=f"cclmatrix-artifact-{len(self._artifact_jobs) + 1}",
                needs=[github_key(build_id)],
                condition=Formula()
                if self._results.plain_needs_suffice(build)
                else all_of([NOT_CANCELLED, self._results.passed(build)]),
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
            "is_called": triggers.is_called(workflow),
            "ignored_label": self._ignored_label,
            "ignored_label_title": IGNORED_LABEL_TITLE,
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
        values = gate_values(workflow, self._results, inspect, jobs) | {
            "plan": self._plan,
            "inspect_name": self._inspect,
            "wanted": self._wanted().evaluated,
            "repeats": self._ignored_label and Evaluated(f"${{{{ {self._outputs}.repeats }}}}"),
        }
        return replace(
            self._entry(self._gate, "gate.yml.j2", Place(workflow.source), values),
            name=conditions.gate_name(self._gate, workflow),
            needs=[entry.key for entry in (*inspect, *jobs)],
            condition=all_of(["always()"]),
        )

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
        if isinstance(job := values.get("job"), Job):
            body = with_github_keys(body, job)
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


def _is_guarded(entry: RenderedJob, events: Iterable[str]) -> bool:
    # A called workflow may be called for a pull request.
    sees_forks = bool({"pull_request", "workflow_call"} & set(events))
    return bool(entry.access.withheld_from_forks) and sees_forks


def _succeeded(entry: RenderedJob) -> str:
    return f"needs.{entry.key}.result == 'success'"


def _what_override_leaves_out(job: Job, entry: RenderedJob, template: str) -> Iterator[Problem]:
    """A copy of an older template knows nothing of these keys."""
    first_steps = (str(step.get("uses") or step["run"]).strip() for step in job.first)
    wanted = {
        "group": [job.runner.group or ""] * ("runs-on" not in job.github),
        "cache": ["actions/cache" for _ in caches_of(job)],
        "first": [text.partition("\n")[0].partition("@")[0] for text in first_steps],
    }
    written = "\n".join(scalar.text for scalar in scalars(entry.node))
    for key in (key for key, texts in wanted.items() if not all(t in written for t in texts)):
        cause = (
            f"this template leaves out `{key}`. Extend builtin/{template} instead of copying it."
        )
        yield Problem(Place(f"{OVERRIDES}/{template}"), cause)


def _project_file(plan: Plan) -> list[str]:
    paths = (path for path in matrix_files(plan.root) if path.stem.lower() == PROJECT_STEM)
    return [f"{MATRIX_FOLDER}/{path.name}" for path in paths]
