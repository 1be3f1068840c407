"""Rules about GPU containers: a job's own, and those of its `docker run` lines."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from cclmatrix.backends import MOST_SPECIFIC_FIRST, Vendor
from cclmatrix.errors import Place
from cclmatrix.expressions.evaluate import Context
from cclmatrix.gha.model import GitHubJob, child, entries, image_of, is_hosted
from cclmatrix.lint.rule import LintedWorkflow, LintFinding, LintRule, evaluated_text

_SETS_IT = re.compile(r"""--shm-size|--ipc[= ]+["']?host|/dev/shm""")
_IMAGES = {vendor: re.compile(vendor.image_pattern, re.I) for vendor in MOST_SPECIFIC_FIRST}
_DEVICES = {vendor: re.compile(vendor.device_flag_pattern) for vendor in MOST_SPECIFIC_FIRST}
_GPU_LABEL = re.compile(
    r"[gx]pu|cuda|rocm|nvidia|gfx\d|mi[1-4]\d\d|\b(?:[abhv][12]00|a10g?|l4|l40s?|t4)\b", re.I
)
_USES_A_GPU = re.compile(r"nvidia-smi|rocm-smi|amd-smi|rocminfo|torchrun|torch\.cuda|pytest")
_ONLY_COMPILES = re.compile(r"build|compil|wheel|lint|docs?\b", re.I)
_DOCKER_RUN = re.compile(r"\b(?:docker|podman) (?:run|create) .*")
_FLAGS_IN_A_VARIABLE = re.compile(r"""(?<!-[evw]) "?\$\{*[ \w.-]*(?:ARG|FLAG|OPT)""", re.I)


def _missing_gpu_devices(linted: LintedWorkflow) -> Iterator[LintFinding]:
    """A container sees no GPU unless it is given the devices."""
    for container in gpu_containers(linted):
        if not container.has_devices:
            yield MISSING_GPU_DEVICES.finding(
                container.place,
                f"the {container.vendor.toolkit_title} container of job '{container.job.name}' "
                "is not given its GPU devices. Unless the runner adds them, GPU tests will skip.",
                job=container.job.name,
                fix=container.with_flags(" ".join(container.vendor.container_flags)),
            )


MISSING_GPU_DEVICES = LintRule(
    id="missing-gpu-devices",
    severity="warning",
    summary="A GPU container is not given its devices",
    check=_missing_gpu_devices,
)


def _default_shared_memory(linted: LintedWorkflow) -> Iterator[LintFinding]:
    """NCCL, RCCL and DataLoader workers outgrow a container's default /dev/shm."""
    for container in gpu_containers(linted):
        if not _SETS_IT.search(container.flags):
            yield DEFAULT_SHARED_MEMORY.finding(
                container.place,
                f"the {container.vendor.toolkit_title} container of job '{container.job.name}' "
                "has the default 64 MB of shared memory, too little for collectives.",
                job=container.job.name,
                fix=container.with_flags("--shm-size=8g"),
            )


DEFAULT_SHARED_MEMORY = LintRule(
    id="default-shared-memory",
    severity="warning",
    summary="A GPU container keeps the default shared memory",
    check=_default_shared_memory,
)


@dataclass(frozen=True, kw_only=True)
class GpuContainer:
    place: Place
    job: GitHubJob
    vendor: Vendor
    flags: str
    is_script: bool  # a `docker run`, rather than the job's `container`

    @property
    def has_devices(self) -> bool:
        if "/dev/kfd" in self.flags and "--privileged" not in self.flags:
            return "/dev/dri" in self.flags
        return bool(_DEVICES[self.vendor].search(self.flags))

    def with_flags(self, flags: str) -> str:
        return flags if self.is_script else f"container:\n  options: {flags}"


@lru_cache(maxsize=1)  # several rules ask in turn
def gpu_containers(linted: LintedWorkflow) -> list[GpuContainer]:
    """Those whose flags are all known, and that are meant to use a GPU, not only to compile."""
    found: list[GpuContainer | None] = []
    for job, words in linted.words.items():
        if "container" in job.node.values:
            found += (_job_container(job, context, words) for context in linted.rows(job))
        if "/dev/kfd" in words or "--gpus" in words:
            found += _script_containers(job)
    return [container for container in dict.fromkeys(found) if container]


def _job_container(job: GitHubJob, context: Context, words: str) -> GpuContainer | None:
    node = job.node.values["container"]
    image = evaluated_text(image_of(node), context)
    flags = " ".join(evaluated_text(child(node, key), context) for key in ("options", "volumes"))
    if "${{" in flags or image in ("", "Object") or (image.startswith("${{") and not entries(node)):
        return None
    flags = " ".join([flags, *entries(node, "env")])
    labels = evaluated_text(child(job.node, "runs-on"), context)
    vendor = _vendor_by_flags(flags)
    if vendor or _is_on_a_gpu(job, labels, words):
        vendor = next((each for each, pattern in _IMAGES.items() if pattern.search(image)), vendor)
    if vendor is None:
        return None
    place = job.node.key_places["container"]
    return GpuContainer(place=place, job=job, vendor=vendor, flags=flags, is_script=False)


def _is_on_a_gpu(job: GitHubJob, labels: str, words: str) -> bool:
    if _GPU_LABEL.search(labels):
        return True
    if is_hosted(labels) or "cpu" in labels:
        return False
    runs_something = "self-hosted" in labels and not _ONLY_COMPILES.search(job.name)
    return runs_something or bool(_USES_A_GPU.search(words))


def _script_containers(job: GitHubJob) -> Iterator[GpuContainer]:
    for step in job.steps:
        for command in _DOCKER_RUN.findall(step.run.replace("\\\n", " ")):
            vendor = _vendor_by_flags(command)
            if vendor and not _FLAGS_IN_A_VARIABLE.search(command) and "-smi" not in command:
                yield GpuContainer(
                    place=step.place, job=job, vendor=vendor, flags=command, is_script=True
                )


def _vendor_by_flags(flags: str) -> Vendor | None:
    # Neither tells a vendor. /dev/dri is also passed for video and for Vulkan.
    flags = re.sub("--privileged|/dev/dri", "", flags)
    return next((vendor for vendor, pattern in _DEVICES.items() if pattern.search(flags)), None)
