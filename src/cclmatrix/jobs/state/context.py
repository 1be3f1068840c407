"""The context of one run of one job: its options, variables, folders and seed."""

from __future__ import annotations

import os
import random
import re
from dataclasses import dataclass, replace
from pathlib import Path

from cclmatrix.errors import BadInput
from cclmatrix.jobs.state.lock import Image, Source
from cclmatrix.jobs.state.options import MAX_SEED, RunOptions
from cclmatrix.jobs.state.paths import JobPaths, state_folder
from cclmatrix.jobs.state.variables import Variables, resolve_variables
from cclmatrix.matrix.plan import Job, Plan
from cclmatrix.report import console
from cclmatrix.retry import RetryPolicy

EVERYDAY_EVENTS = {"pull_request", "push"}


@dataclass(frozen=True, kw_only=True)
class RunContext:
    job: Job
    needs: tuple[Job, ...]
    root: Path
    retry: RetryPolicy
    options: RunOptions
    variables: Variables
    paths: JobPaths
    source: Source
    seed: int
    unshared_gpus: int = 0  # what the job needs without --share-gpus, which makes `job.gpus` one
    image: Image | None = None

    @property
    def wants_container(self) -> bool:
        return self.options.container and self.job.container is not None


def make_context(plan: Plan, job_id: str, options: RunOptions, source: Source) -> RunContext:
    job = plan.job(job_id)
    if options.ranks is not None:
        job = _with_ranks(job, options.ranks)
    if options.share_gpus and job.gpus and job.nodes > 1:
        raise BadInput(f"--share-gpus is for jobs on one machine, and {job.id} has {job.nodes}.")
    variables = resolve_variables(job, options)
    seed = _seed(options.seed, variables.public.get("CCL_SEED", ""))
    if "CCL_SEED" in variables.public:  # scripts, the suite and the lock all get the same one
        variables = replace(variables, public={**variables.public, "CCL_SEED": str(seed)})
    return RunContext(
        job=replace(job, gpus=min(job.gpus, 1)) if options.share_gpus else job,
        unshared_gpus=job.gpus,
        needs=tuple(map(plan.job, job.needs)) if options.artifacts else local_needs(plan, job),
        root=plan.root,
        retry=plan.retry,
        options=options,
        variables=variables,
        paths=JobPaths(state=state_folder(plan.root, options.state), job_id=job.id),
        source=source,
        seed=seed,
        image=_image_from_ci(),
    )


def _seed(from_flag: int | None, from_env: str) -> int:
    if from_flag is not None:
        return from_flag
    if re.fullmatch(r"[0-9]{1,10}", from_env) and int(from_env) <= MAX_SEED:
        return int(from_env)
    if from_env:
        console.warn(
            f"`env` sets CCL_SEED to {from_env!r}, not a number up to {MAX_SEED}; drawing one"
        )
    return random.SystemRandom().randint(0, MAX_SEED)


def local_needs(plan: Plan, job: Job) -> tuple[Job, ...]:
    """The needs to run here. A `once` job prefers those that run on pull requests and pushes."""
    needs = tuple(map(plan.job, job.needs))
    if not job.once:
        return needs
    events = EVERYDAY_EVENTS.intersection(job.events) or set(job.events)
    enabled = tuple(need for need in needs if not need.disabled) or needs
    return tuple(need for need in enabled if events.intersection(need.events)) or enabled


def _with_ranks(job: Job, ranks: int) -> Job:
    if ranks % job.nodes:
        raise BadInput(f"--ranks {ranks} does not divide among the {job.nodes} nodes of {job.id}.")
    on_each_node = ranks // job.nodes
    ranks_take_gpus = any(run.device != "cpu" for run in job.smoke)
    return replace(
        job,
        ranks=ranks,
        gpus=on_each_node if ranks_take_gpus else min(job.gpus, on_each_node),
        smoke=tuple(replace(run, ranks=ranks) for run in job.smoke),
    )


def _image_from_ci() -> Image | None:
    """In CI a job starts inside its container, and is only told the name."""
    name = os.environ.get("CCL_IMAGE")
    try:
        return Image(name=name, digest=name.partition("@")[2] or None) if name else None
    except ValueError:
        raise BadInput(f"CCL_IMAGE holds '{name}', which is not an image's name.") from None
