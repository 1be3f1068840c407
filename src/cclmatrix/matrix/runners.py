"""Turn a runner's keys into a `Runner`, and into the container that a target gets on it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping

from cclmatrix.backends import VENDORS, Vendor
from cclmatrix.errors import Place, did_you_mean
from cclmatrix.matrix import testinfra
from cclmatrix.matrix.plan import Aws, Container, Login, Runner, Slurm, Yaml
from cclmatrix.matrix.project_model import RunnerSpec
from cclmatrix.matrix.section import Faults, Section
from cclmatrix.matrix.targets import Target

_PLACEHOLDERS = (*(vendor.toolkit for vendor in VENDORS), "python", "torch", "variant")
# Neither ${name} nor ${{ name }} is ours.
_PLACEHOLDER = re.compile(r"(?<![${])\{(\w+)\}")
_ONLY_ON_PLAIN = {
    "aws": "runs no step of ours, so it cannot assume a role",
    "environment": "is a reusable workflow, whose caller cannot name an environment",
    "group": "takes a label, and cannot name a runner group",
    "launcher": "runs in a container that cannot reach Slurm",
    "container_options": "starts its container with flags of its own",
    "devices": "starts its container with flags of its own",
    "shm_size": "starts its container with flags of its own",
}


def read_runner(name: str, spec: RunnerSpec, faults: Faults) -> Runner:
    if not spec.labels and not spec.group:
        faults.missing(spec.place("labels"), "the key 'labels' is missing. Give it, or `group`.")
    if spec.executor != "plain":
        for key in _ONLY_ON_PLAIN.keys() & spec.model_fields_set:
            faults.refuse(spec.place(key), f"{spec.executor} {_ONLY_ON_PLAIN[key]}.")
        if len(spec.labels) > 1:
            faults.refuse(spec.place("labels"), f"{spec.executor} takes one label.")
    if spec.launcher and spec.container:
        faults.refuse(spec.place("container"), "a job in a container cannot submit to Slurm.")
    if not spec.launcher:
        for key in {"partition", "account", "launcher_flags"} & spec.model_fields_set:
            faults.missing(
                spec.place(key), "this is a setting of `launcher: slurm`, which is not set."
            )
    for flag in _words(spec, "container_options", faults):
        if flag.partition("=")[0] in ("--network", "--net", "--entrypoint"):
            faults.refuse(spec.place("container_options"), f"GitHub does not allow {flag} here.")
    flags = _words(spec, "launcher_flags", faults)
    slurm = Slurm(partition=spec.partition, account=spec.account, flags=flags)
    return Runner(
        name=name,
        labels=spec.labels,
        group=spec.group,
        executor=spec.executor,
        gpus=spec.gpus,
        aws=Aws(**spec.aws.model_dump()) if spec.aws else None,
        environment=spec.environment,
        slurm=slurm if spec.launcher else None,
    )


def container_on(
    spec: RunnerSpec,
    target: Target,
    vendor: Vendor | None,
    logins: Mapping[str, Login],
    faults: Faults,
) -> Container | None:
    owner = target.spec if target.spec.container else spec
    if owner.container:
        image = _image(owner.container, target, owner.place("container"), faults)
    elif spec.executor != "plain" and vendor and vendor.test_infra_image:
        image = vendor.test_infra_image
    elif spec.executor != "plain":
        image = testinfra.default_image(target.toolkit, image_version(target))
    else:
        return None
    devices = vendor.gpu_flags if vendor and spec.gpus and spec.devices else ()
    options = _words(spec, "container_options", faults)
    container = Container(
        image=image,
        flags=(*devices, f"--shm-size={spec.shm_size}", *options),
        login=logins.get(registry_of(image)) if spec.executor == "plain" else None,
    )
    hashes = dict.fromkeys(container.hashed_folders, "0")
    if not re.fullmatch(r"\w[\w./:@-]*", container.image_with(hashes), re.ASCII):
        faults.missing(owner.place("container"), f"'{image}' is not an image's name.")
    return container


def image_version(target: Target) -> str | None:
    return target.spec.image_version or (target.toolkit and target.toolkit.version) or None


def with_placeholders_filled(data: Yaml, target: Target) -> Yaml:
    """Fill in the names that the target has, and leave every other brace alone."""
    if isinstance(data, dict):
        return {key: with_placeholders_filled(item, target) for key, item in data.items()}
    if isinstance(data, list):
        return [with_placeholders_filled(item, target) for item in data]
    if isinstance(data, str):
        return _PLACEHOLDER.sub(lambda match: _value(match[1], target) or match[0], data)
    return data


def _image(template: str, target: Target, place: Place, faults: Faults) -> str:
    for name in _PLACEHOLDER.findall(template):
        if name not in _PLACEHOLDERS:
            faults.drop(
                place, f"unknown placeholder {{{name}}}.{did_you_mean(name, _PLACEHOLDERS)}"
            )
        elif not _value(name, target):
            faults.missing(
                target.spec.place(), f"the image '{template}' needs this target's `{name}`."
            )
            faults.incomplete = True
    return str(with_placeholders_filled(template, target))


def registry_of(image: str) -> str:
    """By Docker's rule: a first part that looks like no host is a name on Docker Hub."""
    first, slash, _ = image.partition("/")
    is_host = slash and re.fullmatch(r"localhost|[\w-]+([.:][\w-]+)+", first)
    return first.lower() if is_host else "docker.io"


def _value(name: str, target: Target) -> str | None:
    value = target.value(name) if name in _PLACEHOLDERS else None
    return image_version(target) if value and name in target.toolkits else value


def _words(spec: Section, key: str, faults: Faults) -> tuple[str, ...]:
    try:
        return tuple(word for flags in getattr(spec, key) for word in shlex.split(flags))
    except ValueError as error:
        faults.refuse(spec.place(key), f"these flags cannot be split into words: {error}.")
        return ()
