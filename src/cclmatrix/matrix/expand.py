"""Make a job of each stage on each target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from cclmatrix.backends import BACKENDS, GLOO, Backend
from cclmatrix.errors import did_you_mean
from cclmatrix.matrix import ids, layers, raw, testinfra
from cclmatrix.matrix.caches import compiler_cache, folder_caches
from cclmatrix.matrix.conditions import check_conditions, condition_of, events_of, read_triggers
from cclmatrix.matrix.due import can_be_due
from cclmatrix.matrix.needs import StageNeed, in_order_of_need, inherit, raw_job_needs, why_disabled
from cclmatrix.matrix.plan import (
    TEST_INFRA_ARTIFACTS,
    Condition,
    GitHubValue,
    Job,
    Login,
    NightlyAge,
    RawJob,
    Runner,
    Torch,
    Workflow,
)
from cclmatrix.matrix.project_model import ProjectSpec
from cclmatrix.matrix.runners import container_on, image_version
from cclmatrix.matrix.scripts import ScriptMerger
from cclmatrix.matrix.section import Faults
from cclmatrix.matrix.stages import resources_of, stages_of
from cclmatrix.matrix.targets import (
    ALL_TARGETS,
    DEFAULT_VARIANT,
    Target,
    check_runner,
    expand_targets,
    matched_by,
    own_target,
)
from cclmatrix.matrix.workflow_model import (
    ConditionalSpec,
    LayerSpec,
    SelectorSpec,
    StageSpec,
    WorkflowSpec,
)
from cclmatrix.retry import RetryPolicy


@dataclass(frozen=True, kw_only=True)
class Project:
    root: Path
    spec: ProjectSpec
    runners: Mapping[str, Runner]
    logins: Mapping[str, Login]  # by registry
    retry: RetryPolicy


def expand_workflow(
    name: str, source: str, spec: WorkflowSpec, project: Project, faults: Faults
) -> Workflow:
    def setting(key: str) -> Any:
        return getattr(spec if key in spec.model_fields_set else project.spec.defaults, key)

    backend = spec.backend or project.spec.defaults.backend
    if spec.targets and not backend:
        faults.drop(spec.place("backend"), "the key 'backend' is missing.")
    expander = _Expander(name, spec, project, faults)
    jobs = expander.expand()
    if not expander.triggers.events:
        faults.missing(spec.place("on"), "`on` needs at least one event.")
    unplaced = any(not stage.once for stage in spec.stages.values()) or spec.targets
    if not expander.targets and (unplaced or not (jobs or spec.jobs)):
        cause = "no jobs at all: there is no target, or none is left."
        faults.missing(spec.place("targets"), cause)
    return Workflow(
        name=name,
        title=spec.name or name,
        source=source,
        output=f".github/workflows/{spec.output or name + '.yml'}",
        backend=BACKENDS.get(backend or "auto") or _auto_backend(jobs),
        triggers=expander.triggers,
        jobs=jobs,
        raw_jobs=tuple(expander.raw_jobs.values()),
        cancel=setting("cancel"),
        forks=setting("forks"),
        skip_drafts=setting("drafts") == "skip",
        skip_fork_schedules=setting("fork_schedules") == "skip",
        skip_dependabot=setting("dependabot") == "skip",
    )


def _auto_backend(jobs: Sequence[Job]) -> Backend:
    titles = dict.fromkeys(job.backend.title for job in jobs if not job.once)
    return replace(GLOO, name="auto", title=" and ".join(titles) or "The workflow")


class _Expander:
    def __init__(self, name: str, spec: WorkflowSpec, project: Project, faults: Faults) -> None:
        self.name, self.spec, self.project, self.faults = name, spec, project, faults
        self.triggers = read_triggers(spec.on, faults)
        self.targets = expand_targets(spec, project.spec, faults)
        self.raw_jobs: dict[str, RawJob] = {}
        self._stages = stages_of(spec, faults)
        self._jobs: dict[str, dict[Target, list[Job]]] = {}  # by stage; a list holds the shards
        self._upstream: dict[str, set[str]] = {}  # all that a stage or a raw job waits for
        self._can_be_due = cache(
            lambda condition, events: can_be_due(condition, events, self.triggers)
        )

    def expand(self) -> tuple[Job, ...]:
        self._check_layers()
        for name in in_order_of_need(self._stages, self.spec, self.faults):
            stage = self._stages.get(name)
            needs = stage.needs if stage else raw_job_needs(self.spec.jobs[name])
            self._upstream[name] = set(needs).union(*(self._upstream.get(n, ()) for n in needs))
            if stage:
                self._jobs[name] = self._stage_jobs(name, stage)
            else:
                self.raw_jobs[name] = self._raw_job(name)
        return tuple(job for stage in self._jobs for job in self._jobs_of(stage))

    def _check_layers(self) -> None:
        spec, named = self.spec, self.project.spec.targets
        rows = [*spec.targets, *(stage.once for stage in spec.stages.values() if stage.once)]
        rows += [named[name] for row in rows for name in row.use if name in named]
        for layer in (*rows, *spec.variants.values(), *spec.stages.values()):
            layers.check_layer(layer, self.faults)
            check_conditions(layer, self.triggers, self.faults)
            self._check_inputs(layer)
            self._check_needs_on(layer)
        layers.check_layer(spec, self.faults)
        self._check_inputs(spec)

    def _check_needs_on(self, layer: ConditionalSpec) -> None:
        stages = [layer] if isinstance(layer, StageSpec) else self._stages.values()
        needed = {name for stage in stages for name in stage.needs if name in self._stages}
        for name, selectors in layer.needs_on.items():
            place = layer.place("needs-on", name, "[key]")
            if name not in needed:
                self.faults.missing(
                    place, f"'{name}' is no stage in `needs`.{did_you_mean(name, needed)}"
                )
            elif not selectors:
                self.faults.refuse(place, "give `all`, or the targets on which it is needed.")

    def _check_inputs(self, layer: LayerSpec) -> None:
        for name, entry in layer.env.items():
            if entry.input and entry.input.lower() not in self._input_defaults():
                hint = did_you_mean(entry.input, self._input_defaults())
                cause = (
                    f"no workflow_dispatch or workflow_call in `on` has the input '{entry.input}'."
                )
                # A layer in project.yaml serves workflows that have no such input too.
                if layer.place().path == self.spec.place().path:
                    # `${{ inputs.NAME }}` is GitHub's own spelling, where this is no error.
                    report = self.faults.warn if entry.is_shorthand else self.faults.missing
                    report(layer.place("env", name, "input"), cause + hint)

    def _input_defaults(self) -> dict[str, object]:
        events = (self.spec.on.workflow_call, self.spec.on.workflow_dispatch)
        return {
            name.lower(): declared.get("default") if isinstance(declared, dict) else None
            for event in events
            if event
            for name, declared in event.inputs.items()
        }

    def _stage_jobs(self, name: str, stage: StageSpec) -> dict[Target, list[Job]]:
        runners, faults = self.project.runners, self.faults
        if stage.runner and not check_runner(stage.runner, stage.place("runner"), runners, faults):
            return {}
        selected = self._selected_targets(stage)
        if stage.once:
            target = own_target(stage, self.spec, self.project.spec, faults)
            needs = self._needs(stage, selected, target)
            return {target: [self._job(name, stage, target, needs)]} if target else {}
        jobs = {t: self._job(name, stage, t, self._needs(stage, [t], t)) for t in selected}
        jobs = ids.with_unique_ids(jobs, stage, faults)
        ids.warn_of_repeated_builds(list(jobs.values()), self.spec.place("stages", name), faults)
        return {target: ids.shards_of(job, stage.shards) for target, job in jobs.items()}

    def _selected_targets(self, stage: StageSpec) -> list[Target]:
        targets, faults = self.targets, self.faults
        only = matched_by(stage.only, targets, "only", faults) if stage.only else set(targets)
        kept = only - matched_by(stage.exclude, targets, "exclude", faults)
        if only and not kept:
            faults.missing(stage.place("exclude"), "this leaves the stage no target.")
        return [target for target in targets if target in kept]

    def _jobs_of(self, stage: str, targets: Sequence[Target] | None = None) -> list[Job]:
        by_target = self._jobs.get(stage, {})
        if targets is None or self._stages[stage].once:
            targets = list(by_target)
        return list({job.id: job for t in targets for job in by_target.get(t, ())}.values())

    def _needs(
        self, stage: StageSpec, targets: Sequence[Target], own: Target | None
    ) -> list[StageNeed]:
        """`targets` are those on which the stage needs others, unless `needs-on` says otherwise."""
        stack = self._layers(stage, own) if own else []
        needs_on = {name: picks for layer in stack for name, picks in layer.needs_on.items()}
        needs: dict[str, StageNeed] = {}
        for position, name in enumerate(stage.needs):
            if name in self.raw_jobs:
                needs[name] = StageNeed([self.raw_jobs[name]])
            elif name in self._jobs and name in needs_on:
                needs[name] = self._need_on(name, needs_on[name], stage)
            elif name in self._jobs:
                needs[name] = StageNeed(self._jobs_of(name, targets))
                if targets and not needs[name].jobs:
                    self.faults.missing(
                        stage.place("needs", position),
                        f"'{name}' does not run on the target {targets[0].id_suffix}. Limit this "
                        "stage to the same targets with `only`, or pick others with `needs-on`.",
                    )
        return list(needs.values())

    def _need_on(self, name: str, selectors: Sequence[SelectorSpec], stage: StageSpec) -> StageNeed:
        if any(selector.use == (ALL_TARGETS,) for selector in selectors):
            return StageNeed(self._jobs_of(name), only_waits=not stage.once)
        runs_on = list(self._jobs[name])
        picked = matched_by(selectors, runs_on, "needs-on", self.faults)
        jobs = self._jobs_of(name, [target for target in runs_on if target in picked])
        several = len({job.unsharded_id for job in jobs}) > 1
        return StageNeed(jobs, only_waits=several and not stage.once)

    def _raw_job(self, key: str) -> RawJob:
        written = self.spec.jobs[key]
        raw.check_raw_job(written, self.spec, ("jobs", key), self.faults)
        names = raw_job_needs(written)
        stages = {name: self._jobs_of(name) for name in names if name in self._jobs}
        others = [self.raw_jobs[name] for name in dict.fromkeys(names) if name in self.raw_jobs]
        return RawJob(
            key=key,
            place=self.spec.place("jobs", key, "[key]"),
            keys={name: value for name, value in written.items() if name != "needs"},
            stages={name: tuple(job.id for job in jobs) for name, jobs in stages.items()},
            raw_needs=tuple(other.key for other in others),
            disabled=why_disabled([*stages.values(), *([other] for other in others)]),
        )

    def _job(self, name: str, stage: StageSpec, target: Target, needs: Sequence[StageNeed]) -> Job:
        faults, project = self.faults, self.project
        # When it runs follows from the target's own variant, even if the stage replaces that.
        deciding = self._layers(stage, target)
        target = replace(target, variant=stage.variant or target.variant)
        conditional = self._layers(stage, target)
        stack = [project.spec.defaults, self.spec, *conditional]
        runner = project.runners[stage.runner or target.runner]
        runner_spec = project.spec.runners[runner.name]
        resources = resources_of(stage, target, target.backend, runner, faults)
        vendor = target.toolkit.vendor if target.toolkit else target.backend.vendor
        needed = [j for n in needs if not n.only_waits for j in n.jobs if isinstance(j, Job)]
        awaited = [j for n in needs if n.only_waits for j in n.jobs if isinstance(j, Job)]
        inherited = inherit(needs, stage)
        condition = condition_of(deciding, [inherited.condition])
        events = events_of(condition, self.triggers)
        # The outer layers' packages are for the targets, and a `once` stage may have no torch.
        with_packages = conditional if stage.once and not target.indexes else stack
        caches = [cache for layer in stack for cache in layer.cache]
        scripts = ScriptMerger(root=project.root, retry=project.retry, layers=stack, faults=faults)
        job = Job(
            id=f"{name}-{self.name}" + ("" if stage.once else f"-{target.id_suffix}"),
            workflow=self.name,
            stage=name,
            backend=target.backend,
            runner=runner,
            torch=Torch(
                request=target.torch,
                nightly_age=NightlyAge(**self.project.spec.nightly_age.model_dump()),
                indexes=target.indexes,
                companions=tuple(dict.fromkeys(p for each in with_packages for p in each.packages)),
            ),
            place=target.spec.place(),
            stage_place=self.spec.place("stages", name, "[key]"),
            python=target.python,
            toolkit=target.toolkit,
            image_version=image_version(target),
            variant=target.variant if target.variant != DEFAULT_VARIANT else None,
            container=container_on(runner_spec, target, vendor, project.logins, faults),
            env=layers.merged_env(stack, self._input_defaults()),
            prepare=scripts.merged(stack, "prepare"),
            setup=scripts.merged(stack, "setup"),
            smoke=resources.smoke,
            run=scripts.merged([stage], "run"),
            always=scripts.merged(stack[::-1], "always"),
            watch=bool(stage.watch),
            watch_timeout=stage.watch.timeout if stage.watch else None,
            needs=tuple(need.id for need in needed),
            waits_for=tuple(need.id for need in awaited),
            raw_needs=tuple(j.key for n in needs for j in n.jobs if isinstance(j, RawJob)),
            if_needs=stage.if_needs,
            once=bool(stage.once),
            artifacts=stage.artifacts,
            extras=stage.extras,
            compiler_cache=compiler_cache(caches),
            folder_caches=folder_caches(caches),
            timeout=stage.timeout,
            ranks=resources.ranks,
            gpus=resources.gpus,
            nodes=stage.nodes,
            condition=condition,
            events=events,
            never_due=not self._can_be_due(condition, events),
            allow_failure=_last([inherited.allow_failure, *(d.allow_failure for d in deciding)]),
            disabled=_last([inherited.disabled, *(each.disabled for each in deciding)]),
            allow_blind=_last([each.allow_blind for each in conditional]),
            checkout=layers.merged_checkout(stack),
            inputs=layers.merged_inputs([runner_spec, *conditional], runner.executor, faults),
            permissions=layers.merged_permissions(stack),
            first=layers.merged_steps(stack, "first", target),
            before=layers.merged_steps(stack, "before", target),
            after=layers.merged_steps(stack, "after", target),
            github=layers.merged_github_keys(stack),
        )
        self._check(job, stage, needed)
        self._check_what_it_reads(job, condition_of(deciding, ()))
        return job

    def _layers(self, stage: StageSpec, target: Target) -> list[ConditionalSpec]:
        variant = self.spec.variants.get(target.variant)
        return [*target.layers, *([variant] if variant else []), stage]

    def _check(self, job: Job, stage: StageSpec, needed: list[Job]) -> None:
        faults = self.faults
        if not job.events and not faults.errors:
            cause = f"the stage '{job.stage}' can never run on this target: no event is left."
            faults.refuse(job.place, cause)
        elif job.never_due and not job.disabled and not any(need.never_due for need in needed):
            faults.warn(
                stage.place() if stage.when or stage.unless else job.place,
                f"{job.id} can never run, and the gate will pass without it: no run that `on` "
                "starts meets all of its `when` and `unless`. If that is meant, use `disabled`.",
            )
        if job.torch.companions and not job.torch.from_index:
            cause = (
                f"`packages` come from torch's index, and `torch: {job.torch.request}` has none."
            )
            faults.refuse(job.place, cause)
        on_test_infra = job.runner.executor != "plain"
        for key in job.github:
            if key not in ("concurrency", "strategy") and (key == "with") != on_test_infra:
                cause = f"`github` cannot set `{key}` on the executor {job.runner.executor}."
                faults.refuse(stage.place("github"), cause)
        if "strategy" in job.github and job.artifacts:
            cause = "the rows of a `strategy` are one job here, so they cannot have `artifacts`."
            faults.refuse(stage.place("artifacts"), cause)
        if TEST_INFRA_ARTIFACTS in job.artifacts and not on_test_infra:
            cause = f"only a test-infra executor has {TEST_INFRA_ARTIFACTS}."
            faults.refuse(stage.place("artifacts"), cause)
        if job.extras and not job.once and not any(need.artifacts for need in needed):
            faults.missing(
                stage.place("extras"), "`extras` needs a stage in `needs` with `artifacts`."
            )
        if job.runner.executor != "plain":
            for cause in testinfra.what_callee_cannot_do(job, needed):
                faults.refuse(job.place, cause)

    def _check_what_it_reads(self, job: Job, own: Condition) -> None:
        """GitHub gives an empty value for a job that is not in `needs`, and no error."""
        values = (value for value in job.env.values() if isinstance(value, GitHubValue))
        expressions = [*(v.expression for v in values), *(r.expression or "" for r in own.rules)]
        known = {key.lower() for key in self._upstream[job.stage] & self.raw_jobs.keys()}
        for expression in filter(None, expressions):
            for name in set(raw.needs_read_by(expression)) - known:
                self.faults.missing(
                    self.spec.place("stages", job.stage),
                    f"'{expression}' reads needs.{name}, but '{name}' is not a raw job that the "
                    f"stage '{job.stage}' needs. For a stage's result, use `if-needs`.",
                )


def _last(reasons: Sequence[str | None]) -> str | None:
    return next(filter(None, reversed(reasons)), None)
