"""Where a row runs: its runner, its container and its GPUs, as a runner's and a target's keys."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from cclmatrix.backends import AMD, BACKENDS, INTEL, NVIDIA, Vendor
from cclmatrix.gha.model import is_hosted
from cclmatrix.importer.model import is_linux
from cclmatrix.importer.rewrite import (
    Data,
    Keys,
    NotImportable,
    Replace,
    is_constant,
    listed,
    mapping,
    rewritten,
    strings,
    text_of,
)
from cclmatrix.matrix.testinfra import DEFAULT_IMAGE

# The runner that each callee takes when it is given none.
TEST_INFRA_RUNNERS = {"test-infra-v2": "linux.2xlarge", "test-infra-v3": "mt-l-x86iavx512-8-64"}

_TEST_INFRA = re.compile(r"pytorch/test-infra/\.github/workflows/linux_job_(v[23])\.yml@.+", re.I)
_AWS_TYPE = re.compile(r"(?<![a-z\d])(g4dn|g[56]e?|p[345][a-z]*)[.-](\d*)xl")
_AWS_GPUS = {"12": 4, "24": 4, "48": 8}
_VENDOR_IN_A_LABEL = {
    AMD: re.compile(r"rocm|gfx\d|(?<![a-z])(mi[1-4]\d\d|amd(?!64|.cpu)|instinct|radeon)"),
    INTEL: re.compile(r"xpu|(?<![a-z])(pvc|bmg|max1\d\d\d)"),
    NVIDIA: re.compile(
        r"nvidia|cuda|rtx|hopper|blackwell|dgx|tesla|"
        rf"(?<![a-z])(g?[abhv][1-9]00|a\d000|a10g?|a30|a40|h20|l4|l40s?|l20|t4|[345]090)(?!\d)|{_AWS_TYPE.pattern}"
    ),
}
_OTHER_ACCELERATOR = re.compile(r"gaudi|habana|(?<![a-z])([hnt]pu|ascend|mps|metal|mlu)(?![a-z])")
_VENDOR_IN_FLAGS = {
    AMD: re.compile(r"/dev/kfd|amd\.com/gpu"),
    NVIDIA: re.compile(r"--gpus|--runtime[= ]nvidia|nvidia\.com/gpu|NVIDIA_VISIBLE_DEVICES"),
}
_VENDOR_IN_SCRIPTS = {
    AMD: re.compile(r"rocm-smi|amd-smi|rocminfo|/dev/kfd"),
    INTEL: re.compile(r"xpu-smi"),
    NVIDIA: re.compile(r"nvidia-smi|--gpus[= ]|CUDA_VISIBLE_DEVICES"),
}
_GPU_COUNT = re.compile(
    r"(?<![a-z\d.])([1-8])[-_x]?gpus?\b|gpus?[-_.x]?([1-8])\b|(?:[-_]|\d\d\.|\dx)([1-8])(?:$|\.[a-z])|\b([1-8])x(?!l)[a-z]"
)
_VENDOR_IN_AN_IMAGE = {
    AMD: re.compile(r"rocm"),
    NVIDIA: re.compile(r"cuda|nvidia|nvcr\.io|cu1\d\d"),
}
_VERSION_IN_AN_IMAGE = {
    NVIDIA: re.compile(r"cuda[-_:]?(\d+\.\d+)"),
    AMD: re.compile(r"(?:rocm[-_]?|^rocm/dev-[^:]*:)(\d+\.\d+)"),
}
# Flags that give a container every GPU. The matrix derives them.
_ALL_DEVICES = {
    NVIDIA: (r"""--gpus[= ]+["']?all["']?""",),
    AMD: (r"--device[= ]+/dev/kfd(:/dev/kfd)?", r"--device[= ]+/dev/dri/?(:/dev/dri)?"),
    INTEL: (r"--device[= ]+/dev/dri/?(:/dev/dri)?",),
}
_SHM_SIZE = re.compile(r"""--shm-size[= ]+["']?([1-9]\d*[mg])b?["']?(?!\S)""", re.I)
USES_THE_TOKEN = re.compile(r"secrets\.GITHUB_TOKEN|github\.token", re.I)


@dataclass(kw_only=True)
class RowMachine:
    runner: Keys
    target: Keys = field(default_factory=dict)
    stage: Keys = field(default_factory=dict)
    github: Keys = field(default_factory=dict)  # job keys that only GitHub can work out
    env: Keys = field(default_factory=dict)  # the container's
    backend: str = "gloo"
    has_unknown_gpus: bool = False  # its labels say GPU, and nothing says whose


def executor_of(job: Keys) -> str | None:
    """None for a job that calls any other workflow."""
    if "uses" not in job:
        return "plain"
    match = _TEST_INFRA.fullmatch(text_of(job["uses"]).strip())
    return f"test-infra-{match[1].lower()}" if match else None


def uses_accelerator(job: Keys) -> bool:
    """Judged by the words in the job, so its rows need not be known."""
    inputs = mapping(job.get("with"))
    places = [
        job.get("runs-on"),
        job.get("container"),
        inputs.get("runner"),
        inputs.get("gpu-arch-type"),
    ]
    labels = list(strings([places[0], *places[2:]]))
    if not is_constant(places):
        labels += strings(job.get("strategy"))
    words = " ".join(labels).lower()
    if "uses" not in job and all(map(is_hosted, strings(places[0]))):
        return False
    return bool(
        re.search(r"(?<!non-)(?<!no-)gpu", words)
        or _OTHER_ACCELERATOR.search(words)
        or _vendor_in(_VENDOR_IN_A_LABEL, words)
        or _vendor_in(_VENDOR_IN_FLAGS, " ".join(strings(places[1])))
        or ("cpu" not in words and _vendor_in(_VENDOR_IN_SCRIPTS, _text(job)))
    )


def machine_of(job: Keys, usually: Replace) -> RowMachine:
    """`job` already has its row's values. `usually` gives inputs and variables their defaults."""
    executor = executor_of(job)
    if executor == "plain":
        return _plain_machine(job, usually)
    assert executor
    return _test_infra_machine(executor, mapping(job.get("with")), usually)


def _plain_machine(job: Keys, usually: Replace) -> RowMachine:
    machine = RowMachine(runner={})
    runs_on = job.get("runs-on")
    if not is_constant(runs_on):
        machine.github["runs-on"] = runs_on
    usual = rewritten(runs_on, usually)
    group = text_of(mapping(usual).get("group"))
    labels = [
        text_of(each) for each in listed(usual.get("labels") if isinstance(usual, dict) else usual)
    ]
    labels = [label for label in labels if label and is_constant(label)]
    if not is_linux(usual):
        raise NotImportable("it runs on macOS or Windows")
    if group and is_constant(group):
        machine.runner["group"] = group
    if labels or not machine.runner:
        machine.runner["labels"] = labels[0] if len(labels) == 1 else labels or "self-hosted"
    if isinstance(job.get("environment"), str) and is_constant(job["environment"]):
        machine.runner["environment"] = job["environment"]
    elif job.get("environment"):
        machine.github["environment"] = job["environment"]

    words = " ".join(strings(runs_on)).lower()
    container = job.get("container") or {}
    flags = " ".join(strings(container))
    vendor = None
    if uses_accelerator({key: value for key, value in job.items() if key != "strategy"}):
        vendor = _vendor_in(_VENDOR_IN_FLAGS, flags) or _vendor_in(_VENDOR_IN_A_LABEL, words)
        if not vendor and "gpu" in words and not _OTHER_ACCELERATOR.search(words):
            vendor = _vendor_in(_VENDOR_IN_SCRIPTS, _text(job)) or _vendor_in(
                _VENDOR_IN_AN_IMAGE, flags
            )
            machine.has_unknown_gpus = not vendor
    if vendor:
        _give_gpus(machine, vendor, labels or [group])
    if container:
        _read_container(
            machine,
            container if isinstance(container, dict) else {"image": container},
            vendor,
            usually,
        )
    version = vendor in _VERSION_IN_AN_IMAGE and _VERSION_IN_AN_IMAGE[vendor].search(
        machine.target.get("container", "")
    )
    if vendor and version:
        machine.target[vendor.toolkit] = version[1]
    return machine


def _read_container(
    machine: RowMachine, container: Keys, vendor: Vendor | None, usually: Replace
) -> None:
    machine.env = mapping(container.get("env"))
    password = text_of(mapping(container.get("credentials")).get("password"))
    by_own_token = USES_THE_TOKEN.search(password) and text_of(container.get("image")).startswith(
        "ghcr.io/"
    )
    settings = {key: container.get(key) for key in ("image", "options", "volumes", "ports")}
    if (
        not is_constant(settings)
        or (password and not by_own_token)
        or isinstance(container.get("env"), str)
    ):
        machine.github["container"] = container
    settings = {k: v for k, v in rewritten(settings, usually).items() if is_constant(v)}
    image = text_of(settings.get("image")).strip().removeprefix("docker://")
    if not re.fullmatch(r"\w[\w./:@{}-]*(?<![:/])", image):
        return
    machine.target["container"] = image
    options = " ".join(text_of(settings.get("options")).split())
    if vendor and all(re.search(rf"{flag}(?!\S)", options) for flag in _ALL_DEVICES[vendor]):
        options = re.sub(rf"({'|'.join(_ALL_DEVICES[vendor])})(?!\S)", "", options)
    elif vendor:
        machine.runner["devices"] = False
    if size := _SHM_SIZE.search(options):
        options = options.replace(size[0], "")
        if size[1].lower() != "8g":
            machine.runner["shm-size"] = size[1].lower()
    words = options.split()
    words += (f"-v {text_of(volume)}" for volume in listed(settings.get("volumes")))
    words += (f"-p {text_of(port)}" for port in listed(settings.get("ports")))
    if words:
        machine.runner["container-options"] = " ".join(words)


def _test_infra_machine(executor: str, inputs: Keys, usually: Replace) -> RowMachine:
    defaults = {"runner": TEST_INFRA_RUNNERS[executor], "docker-image": DEFAULT_IMAGE}
    defaults |= {"gpu-arch-type": "cpu", "gpu-arch-version": ""}
    given = {name: text_of(inputs.get(name, default)) for name, default in defaults.items()}
    usual = {name: text_of(rewritten(value, usually)) for name, value in given.items()}
    usual = {
        n: v if is_constant(v) and (v or n == "gpu-arch-version") else defaults[n]
        for n, v in usual.items()
    }
    label, image, arch, version = usual.values()
    machine = RowMachine(runner={"executor": executor, "labels": label})
    as_written = {name for name in given if not is_constant(given[name])}
    vendor = next((each for each in (NVIDIA, AMD, INTEL) if each.toolkit == arch), None)
    if vendor:
        _give_gpus(machine, vendor, [label])
        if re.match(r"linux\.(arm64\.|[cmr]\d\w*\.)?\d*x?large(\.memory|\.ephemeral)*$", label):
            machine.stage["gpus"] = 0  # the callee is told of a GPU that the runner does not have
        if vendor is not INTEL and re.fullmatch(r"\d+\.\d+(\.\d+)?", version):
            machine.target[vendor.toolkit] = version
        else:
            as_written |= {"gpu-arch-type", "gpu-arch-version", "docker-image"}
    elif arch != "cpu" or version:
        as_written |= {"gpu-arch-type", "gpu-arch-version", "docker-image"}
    if image != DEFAULT_IMAGE or "docker-image" in as_written:
        machine.target["container"] = (
            f"{image}:{arch}{version}" if image == DEFAULT_IMAGE else image
        )
    if as_written:
        if as_written != {"runner"}:  # the callee works out the image from all three
            as_written |= {"gpu-arch-type", "gpu-arch-version", "docker-image"}
        machine.github["with"] = {name: given[name] for name in given if name in as_written}
    return machine


def _give_gpus(machine: RowMachine, vendor: Vendor, labels: list[str]) -> None:
    machine.backend = next(b.name for b in BACKENDS.values() if b.vendor is vendor)
    machine.runner["gpus"] = next(filter(None, map(gpus_in, labels)), 1)


def gpus_in(label: str) -> int | None:
    """The number of GPUs that a runner's label states or implies."""
    if aws := _AWS_TYPE.search(label.lower()):
        return (
            8
            if aws[1].startswith(("p4", "p5")) and int(aws[2] or 1) >= 24
            else _AWS_GPUS.get(aws[2], 1)
        )
    count = _GPU_COUNT.search(label.lower())
    return int(next(filter(None, count.groups()))) if count else None


def _vendor_in(patterns: dict[Vendor, re.Pattern[str]], text: str) -> Vendor | None:
    """None if the text names several."""
    found = [vendor for vendor, pattern in patterns.items() if pattern.search(text)]
    return found[0] if len(found) == 1 or (found and patterns is _VENDOR_IN_A_LABEL) else None


def _text(job: Data) -> str:
    return "\n".join([*strings(job.get("steps")), *mapping(job.get("env"))])
