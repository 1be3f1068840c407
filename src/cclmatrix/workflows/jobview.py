"""The variables that a job's template sees. Users' overrides rely on their names."""

from __future__ import annotations

import hashlib
import math
import shlex
from collections.abc import Iterator, Mapping

from cclmatrix.gha.model import is_hosted
from cclmatrix.matrix import testinfra
from cclmatrix.matrix.caches import COMPILER_CACHE_FOLDER, has_own_storage
from cclmatrix.matrix.plan import SCRIPTS_STEP, Checkout, GitHubValue, Job, Plan, Yaml
from cclmatrix.workflows.pins import Pinner
from cclmatrix.workflows.yamltext import Evaluated

BOOTSTRAP = ".github/cclmatrix/bootstrap.sh"
# Between a stage's timeout and GitHub's: time to check out, install, diagnose and upload.
GRACE_MINUTES = 10
_ATTEMPT_SUFFIX = (
    "${{ github.run_attempt != 1 && format('-attempt{0}', github.run_attempt) || '' }}"
)


def job_values(
    job: Job, plan: Plan, tree_hashes: Mapping[str, str], pinner: Pinner
) -> dict[str, object]:
    """`tree_hashes` holds, for each folder in an image's tag, the expression that gives it."""
    image = Evaluated(job.container.image_with(tree_hashes)) if job.container else None
    login = job.container and job.container.login
    # On a CPU runner, the callee must not set up a GPU, whatever is being compiled.
    toolkit, vendor = (job.toolkit, job.vendor) if job.runner.gpus else (None, None)
    values = {name: value for name, value in job.env.items() if isinstance(value, GitHubValue)}
    carried = dict(sorted({value.carrier(name): value for name, value in values.items()}.items()))
    secrets = sorted({value.name for value in values.values() if value.context == "secrets"})
    variables = ", ".join(
        f'"{key}": ${{{{ toJSON({_as_text(value)}) }}}}'
        for key, value in carried.items()
        if not value.is_secret
    )
    variables = variables and Evaluated(f"{{{variables}}}")
    step_env = {
        "CCL_IMAGE": image,
        "CCL_VARS": variables,
        **{k: Evaluated(v.in_braces) for k, v in carried.items() if v.is_secret},
    }
    builds = (plan.jobs[need] for need in job.needs)
    return {
        "job": job,
        "plan": plan,
        "bootstrap": BOOTSTRAP,
        "timeout_minutes": timeout_minutes(job),
        "on_hosted_runner": on_hosted_runner(job),
        "builds": [b for b in builds if b.artifacts and (job.disabled or not b.disabled)],
        "artifact_name": _artifact_name(job),
        "needs_git": job.container and _needs_git(job.checkout),
        "caches": list(caches_of(job)),
        "image": image,
        "image_may_move": image and _is_mutable_tag(image),
        "image_is_implied": image == testinfra.default_image(toolkit, job.image_version),
        "registry_password": login and _secret(login.secret),
        "container_options": job.container and _options(job.container.flags),
        "gpu_arch": vendor and vendor.toolkit,
        "inputs": for_github({**_default_inputs(job), **job.inputs}),
        "variables": variables,
        # GitHub lists its own token in lower case, and every other secret in upper.
        "secrets": [n.lower() if n.upper() == "GITHUB_TOKEN" else n.upper() for n in secrets],
        "step_env": {name: value for name, value in step_env.items() if value},
        "scripts_step": SCRIPTS_STEP * any(script.id for script in job.scripts),
        "first": [raw_step(step, pinner) for step in job.first],
        "before": [raw_step(step, pinner) for step in job.before],
        "after": [raw_step(step, pinner) for step in job.after],
    }


def timeout_minutes(job: Job) -> int:
    return math.ceil(job.timeout / 60) + GRACE_MINUTES


def on_hosted_runner(job: Job) -> bool:
    is_known = not job.runner.group and "runs-on" not in job.github
    return is_known and all(map(is_hosted, job.runner.labels))


def may_be_built_by_test_infra(image: str) -> bool:
    """Whether `image` can name one that the repository's .ci/docker/build.sh pushes to ECR."""
    return "/" not in image or ".dkr.ecr." in image


def _default_inputs(job: Job) -> dict[str, Yaml]:
    """Once a repository has a build.sh, v2 looks in ECR for any image, and waits two hours."""
    if job.runner.executor != "test-infra-v2" or "docker-build-dir" in job.inputs:
        return {}
    assert job.container
    is_built = may_be_built_by_test_infra(job.container.image)
    return {} if is_built else {"use-custom-docker-registry": False}


def _artifact_name(job: Job) -> str:
    """Each attempt keeps its own results. Only a plain build replaces them, for its consumers."""
    replaces = job.artifacts and job.runner.executor == "plain"
    row = "-row${{ strategy.job-index }}" * ("strategy" in job.github)
    return job.id if replaces else Evaluated(job.id + row + _ATTEMPT_SUFFIX)


def caches_of(job: Job) -> Iterator[dict[str, object]]:
    """GitHub never replaces an entry. So one that changes gets a key for each run, and the next
    run restores the newest key that begins with `prefix`.
    """
    run = "${{ github.run_id }}-${{ github.run_attempt }}"
    if job.compiler_cache and not has_own_storage(job):
        prefix = f"{job.compiler_cache}:{job.id}:"
        path = COMPILER_CACHE_FOLDER
        yield {"path": path, "key": Evaluated(prefix + run), "prefix": prefix, "keeps_failed": True}
    for cache in job.folder_caches:
        prefix = f"{hashlib.sha256(cache.path.encode()).hexdigest()[:8]}:{job.id}:"
        # hashFiles takes a pattern that starts with ! or # for an exclusion or a comment.
        quoted = ", ".join("'./" + name.replace("'", "''") + "'" for name in cache.key_files)
        yield {
            "path": cache.path,
            "key": Evaluated(prefix + (f"${{{{ hashFiles({quoted}) }}}}" if quoted else run)),
            "prefix": None if quoted else prefix,
            "keeps_failed": False,
        }


def _needs_git(checkout: Checkout) -> bool:
    """Without git, actions/checkout downloads an archive, and can do none of these."""
    has_submodules = checkout.submodules in ("true", "recursive")
    return has_submodules or checkout.lfs or checkout.fetch_depth is not None


def _as_text(value: GitHubValue) -> str:
    """An input may be a boolean or a number, and an expression anything."""
    return value.expression if value.context == "vars" else f"format('{{0}}', {value.expression})"


def _secret(name: str) -> Evaluated:
    return Evaluated(f"${{{{ secrets.{name} }}}}")


def _is_mutable_tag(image: str) -> bool:
    name = image.rpartition("/")[2]
    return ":" not in name or name.endswith(":latest") or "${{" in image


def _options(flags: tuple[str, ...]) -> str:
    # GitHub's runner splits these itself, and knows only double quotes.
    return " ".join(
        flag if shlex.quote(flag) == flag else '"' + flag.replace('"', '\\"') + '"'
        for flag in flags
    )


def raw_step(step: Mapping[str, Yaml], pinner: Pinner) -> dict[str, object]:
    return {
        key: pinner.uses(str(value)) if key == "uses" else for_github(value)
        for key, value in step.items()
    }


def for_github(data: Yaml) -> object:
    """Raw steps and inputs are in GitHub's own syntax, expressions included."""
    if isinstance(data, dict):
        return {key: for_github(value) for key, value in data.items()}
    if isinstance(data, list):
        return [for_github(item) for item in data]
    return Evaluated(data) if isinstance(data, str) else data
