"""Rules about which CUDA or ROCm a job really gets."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from cclmatrix.backends import MOST_SPECIFIC_FIRST, WHEEL_TAG, Vendor
from cclmatrix.errors import Place
from cclmatrix.expressions.evaluate import Context, holds
from cclmatrix.expressions.values import as_text
from cclmatrix.gha.model import GitHubJob, child, entries, image_of, is_hosted, scalars, text
from cclmatrix.lint.rule import LintedWorkflow, LintFinding, LintRule, evaluated_text
from cclmatrix.permissions.scripts import without_comments
from cclmatrix.yamlfile import Node, Scalar

_HOST = "download.pytorch.org"
_INDEX = re.compile(r"#.*|download\.pytorch\.org/whl/(?:(?:nightly|test)/)?([\w.${]+)")
_INSTALLS_TORCH = re.compile(
    r"(?P<install>\b(?:uv )?pip3? install)(?: +[^\s;&|]+){0,50}? +"
    r"""(?P<torch>["']?torch(?:[<>=~!][^\s;&|]*|["'])?)(?![^\s;&|])"""
)
# Another source of torch, or a sign that the job wants the CUDA build.
_CHOOSES_A_BUILD = re.compile(
    r"download\.pytorch\.org|index.url|find.links|torch.backend|UV_\w*INDEX|\+cpu|--no-deps"
    r"|install.* -[if] |cuda|nvcc",
    re.IGNORECASE,
)
_VERSION = re.compile(r"\d+(\.\d+)*")
_IMAGE_VERSIONS = {
    vendor: re.compile(vendor.image_version_pattern)
    for vendor in MOST_SPECIFIC_FIRST
    if vendor.image_version_pattern
}


@dataclass(frozen=True)
class _Toolkit:
    vendor: Vendor
    version: str

    def has_tag(self, tag: str) -> bool:
        wanted = self.vendor.wheel_tag(self.version)
        return tag == wanted or tag.startswith(f"{wanted}.")


def _torch_index_mismatch(linted: LintedWorkflow) -> Iterator[LintFinding]:
    """A job for one CUDA or ROCm version installs the torch of another."""
    shared = "\n".join(scalar.text for scalar in scalars(child(linted.workflow.node, "env")))
    for job, words in linted.words.items():
        for context in linted.rows(job) if _HOST in words or _HOST in shared else ():
            toolkit = _toolkit(job, context)
            tags = dict(_index_tags(job, context)) if toolkit else {}
            # A script may choose among several indexes, or compute one.
            if not toolkit or not all(map(WHEEL_TAG.fullmatch, tags)):
                continue
            if tags and not any(map(toolkit.has_tag, tags)):
                tag = min(tags, key=lambda tag: not tag.startswith(toolkit.vendor.wheel_prefix))
                yield TORCH_INDEX_MISMATCH.finding(
                    tags[tag],
                    f"job '{job.name}' is for {toolkit.vendor.toolkit_title} {toolkit.version}, "
                    f"but takes torch from the index '{tag}', "
                    f"not '{toolkit.vendor.wheel_tag(toolkit.version)}'.",
                    job=job.name,
                )


def _index_tags(job: GitHubJob, context: Context) -> Iterator[tuple[str, Place]]:
    parts: list[Node | None] = [child(job.node, "with"), child(job.node, "env")]
    parts += (s.node for s in job.steps if holds(text(s.node, "if"), context) is not False)
    for scalar in (scalar for part in parts for scalar in scalars(part)):
        if _HOST in scalar.text or "${{" in scalar.text:
            script = evaluated_text(scalar, context)
            for tag in filter(None, _INDEX.findall(script)):  # a comment gives an empty one
                yield tag, _line_of(f"/{tag}", scalar)


def _line_of(word: str, scalar: Scalar) -> Place:
    if scalar.style != "|" or word not in scalar.text:
        return scalar.place
    below = scalar.text.partition(word)[0].count("\n") + 1
    return Place(scalar.place.path, scalar.place.line + below)


def _toolkit(job: GitHubJob, context: Context) -> _Toolkit | None:
    """From the callee's inputs, the matrix, a toolkit action or the image, in that order."""
    given = {
        name: evaluated_text(node, context) for name, node in entries(job.node, "with").items()
    }
    row = context["matrix"] if isinstance(context["matrix"], dict) else {}
    values = {re.sub(r"[-_]", "", name): as_text(value) for name, value in row.items()}
    container = child(job.node, "container")
    image = given.get("docker-image") or evaluated_text(image_of(container), context)
    for step in job.steps:
        if "cuda-toolkit" in step.uses.lower():
            values.setdefault("cuda", evaluated_text(child(step.node, "with", "cuda"), context))
    arch = given.get("gpu-arch-type") or values.get("gpuarchtype")
    stated = [(v, given.get("gpu-arch-version")) for v in _IMAGE_VERSIONS if arch == v.toolkit]
    candidates = [
        *stated,
        *((v, values.get("gpuarchversion")) for v, _ in stated),
        *((v, values.get(v.toolkit + end)) for v in _IMAGE_VERSIONS for end in ("", "version")),
        *((v, m[m.lastindex or 0]) for v, p in _IMAGE_VERSIONS.items() if (m := p.search(image))),
    ]
    for vendor, version in candidates:
        if isinstance(version, str) and _VERSION.fullmatch(version):
            major, minor, *_ = [*version.split("."), "0"]
            return _Toolkit(vendor, f"{major}.{minor}") if len(major) < 3 else None
    return None


TORCH_INDEX_MISMATCH = LintRule(
    id="torch-index-mismatch",
    severity="warning",
    summary="A torch index disagrees with the job's CUDA or ROCm version",
    check=_torch_index_mismatch,
)


def _cuda_torch_on_cpu(linted: LintedWorkflow) -> Iterator[LintFinding]:
    """On Linux, PyPI's torch is the CUDA build, and brings gigabytes of NVIDIA's libraries."""
    shared = "\n".join(scalar.text for scalar in scalars(child(linted.workflow.node, "env")))
    for job, words in linted.words.items():
        variables = [
            name for node in (linted.workflow.node, job.node) for name in entries(node, "env")
        ]
        variables += (name for step in job.steps for name in entries(step.node, "env"))
        if "torch" not in words or _CHOOSES_A_BUILD.search(" ".join([words, shared, *variables])):
            continue
        for context in linted.rows(job) if not child(job.node, "container") else ():
            label = evaluated_text(child(job.node, "runs-on"), context)
            if not (is_hosted(label) and label.startswith("ubuntu")):
                continue
            for step in job.steps:
                match = _INSTALLS_TORCH.search(without_comments(step.run))
                if match and holds(text(step.node, "if"), context) is not False:
                    yield CUDA_TORCH_ON_CPU.finding(
                        step.place,
                        f"job '{job.name}' installs PyPI's torch, a CUDA build of several "
                        "gigabytes, on a hosted runner that has no GPU.",
                        job=job.name,
                        fix=f"{match['install']} {match['torch']} "
                        f"--index-url https://{_HOST}/whl/cpu",
                    )
                    break


CUDA_TORCH_ON_CPU = LintRule(
    id="cuda-torch-on-cpu",
    severity="warning",
    summary="A hosted runner with no GPU installs PyPI's CUDA build of torch",
    check=_cuda_torch_on_cpu,
)


def _rocm_on_v3(linted: LintedWorkflow) -> Iterator[LintFinding]:
    """test-infra's linux_job_v3 hands its container NVIDIA GPUs only."""
    for job in linted.workflow.jobs.values():
        arch = child(job.node, "with", "gpu-arch-type")
        if not arch or "/linux_job_v3.yml" not in job.uses:
            continue
        if any(evaluated_text(arch, context).lower() == "rocm" for context in linted.rows(job)):
            yield ROCM_ON_V3.finding(
                arch.place,
                f"job '{job.name}' asks linux_job_v3 for ROCm, but that passes no AMD device to "
                "its container. Call linux_job_v2 for ROCm.",
                job=job.name,
                fix=f"uses: {job.uses.replace('linux_job_v3', 'linux_job_v2')}",
            )


ROCM_ON_V3 = LintRule(
    id="rocm-on-v3",
    severity="warning",
    summary="A ROCm job calls linux_job_v3",
    check=_rocm_on_v3,
)
