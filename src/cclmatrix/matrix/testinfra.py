"""What pytorch/test-infra's reusable workflows take, and what they cannot do."""

from __future__ import annotations

from collections.abc import Iterator

from cclmatrix.backends import toolkit_keys
from cclmatrix.errors import did_you_mean
from cclmatrix.expressions.syntax import parse_expression
from cclmatrix.matrix.caches import why_test_infra_cannot_cache
from cclmatrix.matrix.plan import Executor, GitHubValue, Job, Toolkit, Yaml
from cclmatrix.matrix.raw import JOB_CONTEXTS, why_github_refuses

DEFAULT_IMAGE = "pytorch/almalinux-builder"

# Inputs that follow from the matrix, and the key that sets each.
_DERIVED_INPUTS = {
    "continue-on-error": "allow-failure",
    "docker-image": "container",
    "download-artifact": "needs",
    "fetch-depth": "checkout",
    "gpu-arch-type": toolkit_keys().replace("`", ""),
    "gpu-arch-version": "image-version",
    "job-name": "the job's id",
    "runner": "labels",
    "script": "run",
    "secrets-env": "env",
    "submodules": "checkout",
    "timeout": "the stage's timeout",
    "upload-artifact": "artifacts",
}
_V3_PERMISSIONS = (("contents", "read"), ("id-token", "write"))
_V3_INPUTS: dict[str, type] = {
    "additional-fetch-refs": str,
    "binary-matrix": str,
    "checkout-mode": str,
    "ref": str,
    "repository": str,
    "single-branch": bool,
    "test-infra-ref": str,
    "test-infra-repository": str,
    "upload-artifact-to-s3": bool,
    "use-custom-docker-registry": bool,
}
_USER_INPUTS = {
    "test-infra-v2": {
        **_V3_INPUTS,
        "docker-build-dir": str,
        "no-sudo": bool,
        "run-with-docker": bool,
    },
    "test-infra-v3": _V3_INPUTS,
}


def default_image(toolkit: Toolkit | None, version: str | None) -> str:
    return f"{DEFAULT_IMAGE}:{toolkit.vendor.toolkit + (version or '') if toolkit else 'cpu'}"


def why_input_is_wrong(executor: Executor, name: str, value: Yaml) -> str | None:
    if executor == "plain":
        return "`with` holds inputs for a test-infra executor, and this runner's is plain."
    known = _USER_INPUTS[executor]
    if name in _DERIVED_INPUTS:
        return f"the input '{name}' follows from {_DERIVED_INPUTS[name]}. Set that instead."
    if name not in known:
        return f"{executor} has no input '{name}'.{did_you_mean(name, known)}"
    is_expression = isinstance(value, str) and value.startswith("${{")
    if known[name] is bool and not isinstance(value, bool) and not is_expression:
        return f"the input '{name}' is true or false."
    if isinstance(value, list | dict | None):
        return f"the input '{name}' is text."
    return None


def typed_input(executor: Executor, name: str, value: Yaml) -> Yaml:
    """GitHub refuses a number where a callee declares a string."""
    if _USER_INPUTS.get(executor, {}).get(name) is str and not isinstance(value, str):
        return str(value).lower()
    return value


def what_callee_cannot_do(job: Job, needed: list[Job]) -> Iterator[str]:
    executor = f"the runner '{job.runner.name}' uses {job.runner.executor}, which"
    vendor = job.vendor if job.runner.gpus or job.gpus else None
    if job.runner.executor == "test-infra-v3" and vendor and not vendor.on_test_infra_v3:
        yield (
            f"{executor} cannot run {vendor.toolkit_title}: linux_job_v3 passes no {vendor.name} "
            "device to its container. "
            "Use test-infra-v2."
        )
    if job.raw_steps:
        yield f"{executor} runs no steps but its own. Move raw steps into scripts."
    extra = [scope for scope in job.permissions.items() if scope not in _V3_PERMISSIONS]
    if job.runner.executor == "test-infra-v3" and extra:
        yield f"{executor} sets its own `permissions`, so the job would not get `{extra[0][0]}`."
    for name, value in job.env.items():
        if isinstance(value, GitHubValue) and value.context == "expression":
            contexts = (*JOB_CONTEXTS, *("matrix", "strategy") * ("strategy" in job.github))
            cause = why_github_refuses(parse_expression(value.name), contexts, in_an_if=False)
            if cause or value.is_secret:
                why = cause or "Use `secret`."
                yield f"{executor} cannot be given the `expression` of {name}. {why}"
    yield from (f"{executor} {cause}" for cause in why_test_infra_cannot_cache(job))
    if job.checkout.lfs:
        yield f"{executor} cannot check out LFS files. Run `git lfs pull` in `prepare`."
    builds = [need for need in needed if need.artifacts]
    if len(builds) > 1:
        yield f"{executor} downloads one artifact, but {builds[0].id} and {builds[1].id} have one."
    has_own_image = job.container and job.container.image != default_image(None, None)
    if job.gpus and not job.toolkit and not (job.vendor and has_own_image):
        yield f"{executor} needs the target's {toolkit_keys()} to choose an image with GPUs."
