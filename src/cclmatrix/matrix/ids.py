"""Make the jobs of one stage distinct: join equal ones, and add the runner or the shard to ids."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace

from cclmatrix.errors import Place
from cclmatrix.matrix.conditions import any_condition
from cclmatrix.matrix.plan import Condition, Job, Shard
from cclmatrix.matrix.section import Faults
from cclmatrix.matrix.targets import Target
from cclmatrix.matrix.workflow_model import StageSpec


def with_unique_ids(
    jobs: Mapping[Target, Job], stage: StageSpec, faults: Faults
) -> dict[Target, Job]:
    """Jobs with one id become one job if they are equal, and else add the runner's name."""
    by_id: dict[str, dict[str, list[Target]]] = {}
    for target, job in jobs.items():
        by_id.setdefault(job.id, {}).setdefault(target.runner, []).append(target)
    unique = dict(jobs)
    for job_id, by_runner in by_id.items():
        joined = {
            runner: _join_variants({t: jobs[t] for t in targets}, stage, faults)
            for runner, targets in by_runner.items()
        }
        first = next(iter(joined.values()))
        shared = all(replace(job, place=first.place) == first for job in joined.values())
        for runner, targets in by_runner.items():
            job = first if shared else replace(joined[runner], id=f"{job_id}-{runner}")
            unique |= dict.fromkeys(targets, job)
    return unique


def shards_of(job: Job, count: int) -> list[Job]:
    """Only the first shard runs the smoke suite, which would be the same on each."""
    if count == 1:
        return [job]
    shards = (Shard(number=number, count=count) for number in range(1, count + 1))
    return [
        replace(job, id=job.id + s.id_suffix, shard=s, smoke=job.smoke if s.number == 1 else ())
        for s in shards
    ]


def warn_of_repeated_builds(jobs: Sequence[Job], place: Place, faults: Faults) -> None:
    """They are not joined unasked, since a script that the stage calls may read CCL_VARIANT."""
    by_target: dict[object, list[Job]] = {}
    for job in {job.id: job for job in jobs if job.artifacts and not job.smoke}.values():
        by_target.setdefault((job.runner, job.toolkit, job.python, job.torch), []).append(job)
    for builds in by_target.values():
        work = [replace(_work_of(job), id="", variant=None) for job in builds]
        differ_by_variant = len({job.variant for job in builds}) == len(builds) > 1
        if differ_by_variant and work[1:] == work[:-1] and "CCL_VARIANT" not in repr(work[0]):
            faults.warn(
                place,
                f"{len(builds)} variants make the same build, unless its scripts read "
                "$CCL_VARIANT. To build once for all, give this stage `variant: default`.",
            )


def same_id(job_id: str, other: Place) -> str:
    return (
        f"two jobs have the id '{job_id}'; the other comes from {other}. "
        "Remove one, or tell them apart with `variant`."
    )


def _join_variants(jobs: Mapping[Target, Job], stage: StageSpec, faults: Faults) -> Job:
    """The one job for targets whose variant the stage replaces. It runs when any of them does."""
    first = next(iter(jobs.values()))
    by_variant: dict[str, Target] = {}
    for target, job in jobs.items():
        other = by_variant.setdefault(target.variant if stage.variant else "", target)
        if other is not target:
            complete = target.spec.is_complete and other.spec.is_complete
            faults.missing(job.place, same_id(job.id, other.spec.place()), certain=complete)
        elif job is not first and (key := _first_difference(_work_of(job), _work_of(first))):
            faults.missing(
                job.place,
                f"this target cannot share {job.id} with the one at {first.place}: they differ "
                f"in `{key}`. Move what only later stages use into a variant.",
            )
    if len(jobs) == 1:
        return first
    enabled = [job for job in jobs.values() if not job.disabled] or [first]
    return replace(
        enabled[0],
        condition=any_condition(job.condition for job in enabled),
        events=tuple(dict.fromkeys(event for job in enabled for event in job.events)),
        never_due=all(job.never_due for job in enabled),
        allow_failure=enabled[0].allow_failure if all(j.allow_failure for j in enabled) else None,
    )


def _work_of(job: Job) -> Job:
    """`job` without what only says where it was written and when it runs."""
    return replace(
        job,
        place=Place(""),
        condition=Condition(),
        events=(),
        never_due=False,
        allow_failure=None,
        disabled=None,
    )


def _first_difference(one: Job, other: Job) -> str | None:
    names = (field.name for field in fields(Job))
    return next((name for name in names if getattr(one, name) != getattr(other, name)), None)
