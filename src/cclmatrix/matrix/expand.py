"""Make a job of each stage on each target."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from cclmatrix.backends import BACKENDS
from cclmatrix.errors import Place
from cclmatrix.matrix import layers, testinfra
from cclmatrix.matrix.conditions import check_conditions, condition_of, events_of, read_triggers
from cclmatrix.matrix.plan import Job, Login, Runner, Torch, Workflow
from cclmatrix.matrix.project_model import RunnerSpec
from cclmatrix.matrix.runners import container_on, image_version
from cclmatrix.matrix.section import Faults
from cclmatrix.matrix.stages import ordered_stages, resources_of
from cclmatrix.matrix.targets import (
    DEFAULT_VARIANT,
    Target,
    check_runner,
    expand_targets,
    matched_by,
)
from cclmatrix.matrix.workflow_model import ConditionalSpec, StageSpec, WorkflowSpec
from cclmatrix.retry import RetryPolicy


@dataclass(frozen=True, kw_only=True)
class Project:
    runner_specs: Mapping[str, RunnerSpec]
    runners: Mapping[str, Runner]
    logins: Mapping[str, Login]  # by registry
    retry: RetryPolicy


def expand_workflow(
    name: str, source: str, spec: WorkflowSpec, project: Project, faults: Faults
) -> Workflow:
    expander = _Expander(name, spec, project, faults)
    jobs = expander.jobs()
    if not expander.triggers.events:
        faults.missing(spec.place("on"), "`on` needs at least one event.")
    if not jobs:
        faults.missing(
            spec.place("targets"), "no jobs at all: there is no target, or none is left."
        )
    return Workflow(
        name=name,
        title=spec.name or name,
        source=source,
        output=f".github/workflows/{spec.output or name + '.yml'}",
        backend=expander.backend,
        triggers=expander.triggers,
        jobs=jobs,
        forks=spec.forks,
        skip_drafts=spec.drafts == "skip",
        skip_fork_schedules=spec.fork_schedules == "skip",
        skip_dependabot=spec.dependabot == "skip",
    )


class _Expander:
    def __init__(self, name: str, spec: WorkflowSpec, project: Project, faults: Faults) -> None:
        self.name, self.spec, self.project, self.faults = name, spec, project, faults
        self.backend = BACKENDS[spec.backend]
        self.triggers = read_triggers(spec.on, faults)
        self.jobs_by_stage: dict[tuple[str, Target], Job] = {}

    def jobs(self) -> tuple[Job, ...]:
        spec, faults = self.spec, self.faults
        layers.check_layer(spec, faults)
        for layer in (*spec.targets, *spec.variants.values(), *spec.stages.values()):
            layers.check_layer(layer, faults)
            check_conditions(layer, self.triggers, faults)
        targets = expand_targets(spec, self.project.runners, faults)
        for name, stage in ordered_stages(spec, faults).items():
            jobs = {t: self._job(name, stage, t) for t in self._targets_of(stage, targets)}
            self.jobs_by_stage |= {(name, t): job for t, job in self._with_unique_ids(jobs).items()}
        return tuple({job.id: job for job in self.jobs_by_stage.values()}.values())

    def _targets_of(self, stage: StageSpec, targets: list[Target]) -> list[Target]:
        runners, faults = self.project.runners, self.faults
        if stage.runner and not check_runner(stage.runner, stage.place("runner"), runners, faults):
            return []
        only = matched_by(stage.only, targets, "only", faults) if stage.only else set(targets)
        kept = only - matched_by(stage.exclude, targets, "exclude", faults)
        if only and not kept:
            faults.missing(stage.place("exclude"), "this leaves the stage no target.")
        return [target for target in targets if target in kept]

    def _job(self, name: str, stage: StageSpec, target: Target) -> Job:
        faults, retry = self.faults, self.project.retry
        runner = self.project.runners[stage.runner or target.runner]
        runner_spec = self.project.runner_specs[runner.name]
        variant = self.spec.variants.get(target.variant)
        conditional = [target.spec, *([variant] if variant else []), stage]
        stack = [self.spec, *conditional]
        needed = self._needed(stage, target)
        condition = condition_of(conditional, (need.condition for need in needed))
        resources = resources_of(stage, target, self.backend, runner, faults)
        vendor = target.toolkit.vendor if target.toolkit else self.backend.vendor
        # A job inherits `disabled` and `allow-failure` from the jobs that it needs.
        reasons: list[ConditionalSpec | Job] = [*reversed(conditional), *needed]
        job = Job(
            id=f"{name}-{self.name}-{target.id_suffix}",
            workflow=self.name,
            stage=name,
            backend=self.backend,
            runner=runner,
            torch=Torch(
                request=target.torch,
                indexes=target.indexes,
                companions=tuple(dict.fromkeys(p for layer in stack for p in layer.packages)),
            ),
            place=target.spec.place(),
            python=target.python,
            toolkit=target.toolkit,
            image_version=image_version(target),
            variant=target.variant if target.variant != DEFAULT_VARIANT else None,
            container=container_on(runner_spec, target, vendor, self.project.logins, faults),
            env=layers.merged_env(stack),
            prepare=layers.merged_scripts(stack, "prepare", retry),
            setup=layers.merged_scripts(stack, "setup", retry),
            smoke=resources.smoke,
            run=layers.merged_scripts([stage], "run", retry),
            needs=tuple(need.id for need in needed),
            artifacts=stage.artifacts,
            extras=stage.extras,
            timeout=stage.timeout,
            ranks=resources.ranks,
            gpus=resources.gpus,
            nodes=stage.nodes,
            condition=condition,
            events=events_of(condition, self.triggers),
            allow_failure=next(filter(None, (r.allow_failure for r in reasons)), None),
            disabled=next(filter(None, (r.disabled for r in reasons)), None),
            checkout=layers.merged_checkout(stack),
            inputs=layers.merged_inputs([runner_spec, *conditional], runner.executor, faults),
            before=layers.merged_steps(stack, "before", target),
            after=layers.merged_steps(stack, "after", target),
        )
        self._check(job, stage, needed)
        return job

    def _needed(self, stage: StageSpec, target: Target) -> list[Job]:
        for position, need in enumerate(stage.needs):
            if (need, target) not in self.jobs_by_stage:
                self.faults.missing(
                    stage.place("needs", position),
                    f"'{need}' does not run on the target {target.id_suffix}. "
                    "Limit this stage to the same targets with `only`.",
                )
        keys = ((need, target) for need in dict.fromkeys(stage.needs))
        return [self.jobs_by_stage[key] for key in keys if key in self.jobs_by_stage]

    def _check(self, job: Job, stage: StageSpec, needed: list[Job]) -> None:
        faults = self.faults
        if not job.events and not faults.errors:
            cause = f"the stage '{job.stage}' can never run on this target: no event is left."
            faults.refuse(job.place, cause)
        if job.torch.companions and not job.torch.from_index:
            cause = (
                f"`packages` come from torch's index, and `torch: {job.torch.request}` has none."
            )
            faults.refuse(job.place, cause)
        if job.extras and not any(need.artifacts for need in needed):
            faults.missing(
                stage.place("extras"), "`extras` needs a stage in `needs` with `artifacts`."
            )
        if job.runner.executor != "plain":
            for cause in testinfra.what_callee_cannot_do(job, needed):
                faults.refuse(job.place, cause)

    def _with_unique_ids(self, jobs: dict[Target, Job]) -> dict[Target, Job]:
        """Jobs with one id become one job if they are equal, and else add the runner's name."""
        by_id: dict[str, list[Target]] = {}
        for target, job in jobs.items():
            by_id.setdefault(job.id, []).append(target)
        unique = dict(jobs)
        for job_id, targets in by_id.items():
            first = jobs[targets[0]]
            by_runner: dict[str, Target] = {}
            for target in targets:
                other = by_runner.setdefault(target.runner, target)
                if other is not target:
                    cause = same_id(job_id, other.spec.place())
                    complete = target.spec.is_complete and other.spec.is_complete
                    self.faults.missing(target.spec.place(), cause, certain=complete)
            shared = all(replace(jobs[t], place=first.place) == first for t in targets[1:])
            for t in targets:
                unique[t] = first if shared else replace(jobs[t], id=f"{job_id}-{t.runner}")
        return unique


def same_id(job_id: str, other: Place) -> str:
    return (
        f"two jobs have the id '{job_id}'; the other comes from {other}. "
        "Remove one, or tell them apart with `variant`."
    )
