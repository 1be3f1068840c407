"""Say what a run would do, and touch nothing."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from cclmatrix.errors import CclmatrixError
from cclmatrix.jobs.container import container_flags, image_name
from cclmatrix.jobs.execution import smoke_flags
from cclmatrix.jobs.host.slurm import allocation_flags, goes_through_slurm
from cclmatrix.jobs.process.shell import duration
from cclmatrix.jobs.runner import JobRunner, why_left_out
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.secrets import without_logins
from cclmatrix.matrix.plan import DEFAULT_INDEX, GitHubValue, Job, Script, Torch
from cclmatrix.report import console


def show_dry_run(jobs: Sequence[Job], runner: JobRunner, *, as_group: bool) -> None:
    shown: set[str] = set()
    for job in jobs:
        schedule = runner.schedule(job.id)
        reason = why_left_out(job, runner) if as_group else runner.why_cannot_run(schedule)
        for context in (each for each in schedule if each.job.id not in shown):
            shown.add(context.job.id)
            secrets = context.variables.secrets(context.job)
            console.say(context.job.id)
            for key, text in _steps(context, schedule, runner):
                for line in without_logins(secrets.mask(text)).splitlines():
                    console.say(f"  {key:<10} {line}".rstrip())
                    key = ""
        if reason:
            console.say(f"  would not run here: {reason}")
        console.say()


def _steps(
    context: RunContext, schedule: Sequence[RunContext], runner: JobRunner
) -> Iterator[tuple[str, str]]:
    job, options = context.job, context.options
    due = {each.job.id for each in schedule}
    for need in (need.id for need in context.needs):
        state = f"runs first: {runner.why_due[need]}" if need in due else "up to date"
        if runner.plan.job(need).once:
            state = "runs only by its own id"
        yield "needs", f"{need} ({f'from {options.artifacts}' if options.artifacts else state})"
    if job.container and options.container:
        try:
            image = image_name(job.container, context.root)
        except CclmatrixError:
            image = job.container.image
        yield "container", shlex.join([image, *container_flags(job, runner.machine)])
    for key, value in job.env.items():
        if isinstance(value, GitHubValue):
            yield "env", f"{key} from {value.expression}"
        else:
            yield "env", f"{key}={shlex.quote(value)}"
    yield from _scripts("prepare", job.prepare)
    yield "python", job.python or "the one at hand"
    yield "torch", _torch(job.torch)
    for cache in filter(None, [job.compiler_cache, *(each.path for each in job.folder_caches)]):
        yield "cache", cache
    yield from _scripts("setup", job.setup)
    if not job.once and any(need.artifacts for need in context.needs):
        extras = f", with the extras {', '.join(job.extras)}" if job.extras else ""
        yield "wheels", f"any that its needs built{extras}"
    if goes_through_slurm(job, runner.machine):
        yield "slurm", shlex.join(["salloc", *allocation_flags(job)])
    for run in job.smoke:
        yield "smoke", shlex.join(["cclmatrix", "smoke", *smoke_flags(run)])
    yield from _scripts("run", job.run)
    yield from _scripts("always", job.always)
    for pattern in job.artifacts:
        yield "artifacts", pattern
    if job.raw_steps:
        yield "on GitHub", "also its raw steps"
    yield "timeout", duration(job.timeout)


def _scripts(key: str, scripts: Sequence[Script]) -> Iterator[tuple[str, str]]:
    for script in scripts:
        retried = f"\n# up to {script.retry.attempts} attempts" if script.retry else ""
        if script.retry_on:
            retried += f", after output that matches {' or '.join(script.retry_on)}"
        yield key, script.text.rstrip() + retried


def _torch(torch: Torch) -> str:
    if not torch.from_index:
        return torch.request
    indexes = ("pip's default index" if i == DEFAULT_INDEX else i for i in torch.indexes)
    return f"{', '.join([torch.request, *torch.companions])} from {', else '.join(indexes)}"
