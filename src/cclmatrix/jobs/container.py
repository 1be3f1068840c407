"""Run a job in its image on this machine, through docker or podman."""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
import os
import re
import sys
import time
import uuid
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cclmatrix
from cclmatrix import git
from cclmatrix.errors import CheckFailed
from cclmatrix.generated import BUILTIN_TEMPLATES
from cclmatrix.jobs import always
from cclmatrix.jobs.host.machine import LocalMachine
from cclmatrix.jobs.inside import JOB_SETTINGS, ContainerRequest
from cclmatrix.jobs.install.downloads import download
from cclmatrix.jobs.lock_writer import LockWriter
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.jobs.process.supervisor import JobSupervisor, uninterrupted
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.lock import Image, read_lock
from cclmatrix.jobs.state.paths import remove_folder
from cclmatrix.jobs.state.secrets import Secrets
from cclmatrix.jobs.state.variables import library_settings
from cclmatrix.matrix.plan import Container, GitHubValue, Job
from cclmatrix.matrix.runners import registry_of
from cclmatrix.process import capture
from cclmatrix.remote.settings import CA_VARIABLES, proxy_variables
from cclmatrix.report import console

_GRACE_SECONDS = 30  # the job inside keeps its own deadline, and then writes its lock
# Gives the user the files that are newer than a file of theirs. That file's owner, as the
# container sees it, is the right one under any mapping of user ids.
_RESTORE_OWNER = """
reference=$1; shift; owner=$(stat -c %u:%g "$reference")
command -v find || exec chown -hR --from=0 "$owner" "$@"
find "$@" -xdev ! -user "${owner%:*}" -cnewer "$reference" -exec chown -h "$owner" {} +
"""


def image_name(container: Container, root: Path) -> str:
    hashes = {folder: git.tree_hash(root, folder) for folder in container.hashed_folders}
    return container.image_with(hashes)


def container_flags(job: Job, machine: LocalMachine) -> list[str]:
    """The flags that CI uses, without the GPU flags if the job needs no GPU and there is none."""
    assert job.container
    flags = list(job.container.flags)
    if job.vendor and not job.gpus and not machine.gpus[job.vendor].usable:
        flags = [flag for flag in flags if flag not in job.vendor.gpu_flags]
    flags += (f"--env={name}={value}" for name, value in machine.pod_variables.items())
    return list(_for_podman(flags)) if machine.engine.is_podman else flags


def _for_podman(flags: list[str]) -> Iterator[str]:
    rootless, kept_groups = os.geteuid() != 0, False
    words = iter(flags)
    for word in words:
        flag, _, value = word.partition("=")
        if flag == "--gpus":
            # Before 5.0, podman accepts this flag and ignores it. It knows devices by CDI names.
            wanted = (value or next(words, "all")).strip('"')
            chosen = re.search(r"device=([\w,-]+?)(?:,\w+=|$)", wanted)
            counted = map(str, range(int(wanted))) if wanted.isdecimal() else ["all"]
            names = chosen[1].split(",") if chosen else counted
            yield from (f"--device=nvidia.com/gpu={name}" for name in names)
        elif flag == "--group-add" and rootless:
            # Only the user's own groups can open the devices, and podman allows no group beside.
            if not value:
                next(words, None)
            if not kept_groups:
                yield "--group-add=keep-groups"
            kept_groups = True
        else:
            yield word


def _with_registry(image: str) -> str:
    """Docker looks for a short name on Docker Hub. podman needs to be told."""
    if image.lower().startswith(f"{registry_of(image)}/"):
        return image
    return f"docker.io/{'' if '/' in image else 'library/'}{image}"


def execute_in_container(
    context: RunContext, lock_writer: LockWriter, machine: LocalMachine, secrets: Secrets
) -> None:
    engine = machine.engine.program
    assert engine
    lock_writer.begin("container")
    supervisor = JobSupervisor(secrets, context.job.timeout)
    try:
        shell = Shell(supervisor, root=context.root, env=os.environ, scratch=context.paths.scratch)
        with shell.step("image"):
            image = _provide_image(context, engine, shell)
        lock_writer.update(image=image)
        flags = container_flags(context.job, machine)
        _run(replace(context, image=image), engine, flags, shell)
    finally:
        with uninterrupted():
            supervisor.close()
            lock_writer.lock = read_lock(context.paths.lock)
    if lock_writer.lock.status == "unfinished":
        raise CheckFailed("the container ended before the job did")


def _provide_image(context: RunContext, engine: str, shell: Shell) -> Image:
    assert context.job.container
    pins = context.options.pins
    name = (pins and pins.image) or image_name(context.job.container, context.root)
    inspect = [engine, "image", "inspect", "--format", "{{json .RepoDigests}}", name]
    if context.options.refresh or capture(inspect).returncode:
        try:
            download(
                f"pulling {name}", [engine, "pull", _with_registry(name)], shell, context.retry
            )
        except CheckFailed as error:
            if capture(inspect).returncode:
                raise
            console.warn(f"{error}; keeping the image that is here")
    known = json.loads(capture(inspect).stdout or "null") or []
    digest = name.partition("@")[2] or (known[0].partition("@")[2] if known else None)
    console.say(f"{name} ({digest or 'built here, with no digest'})")
    return Image(name=name, digest=digest)


def _run(context: RunContext, engine: str, flags: list[str], shell: Shell) -> None:
    job, paths, supervisor = context.job, context.paths, shell.supervisor
    assert context.image
    request = paths.scratch / "request.json"
    ContainerRequest(
        root=context.root,
        job=job.id,
        options=replace(context.options, seed=context.seed, state=paths.state),
        source=context.source,
        image=context.image,
        deadline=time.time() + supervisor.seconds_left,
    ).write(request)
    bootstrap = paths.scratch / "bootstrap.sh"
    bootstrap.write_bytes((BUILTIN_TEMPLATES / bootstrap.name).read_bytes())

    name = f"cclmatrix-{uuid.uuid4().hex[:12]}"
    written = _outermost([git.top_folder(context.root) or context.root, paths.state])
    start = [engine, "run", "--rm", "--user=0:0", *map(_mount, written)]
    start.append("--security-opt=label=disable")  # or SELinux hides the mounts
    supervisor.at_end([engine, "rm", "--force", name])
    supervisor.at_end(
        [
            *start,
            "--entrypoint=sh",
            context.image.name,
            "-c",
            _RESTORE_OWNER,
            "sh",
            request,
            *written,
        ]
    )

    env = _env_inside(context)
    read = (path for path in _read_paths(context) if not any(map(path.is_relative_to, written)))
    command: list[str | Path] = [*start, f"--name={name}", f"--workdir={context.root}"]
    command += [_mount(path, readonly=True) for path in _outermost(list(read))] + flags
    command += [f"--env={key}" for key in env]  # the values stay off the command line
    if context.options.shell:
        command += ["--interactive", *(["--tty"] if sys.stdin.isatty() else [])]
    command += ["--entrypoint=bash", context.image.name, bootstrap]
    command += ["python", "-I", "-m", "cclmatrix.jobs.inside", request]
    supervisor.extend(_GRACE_SECONDS + always.EXTRA_SECONDS * bool(context.job.always))
    if context.options.shell:
        supervisor.interact(command, cwd=context.root, env=shell.env | env)
    elif (finished := shell.run(command, env)).status:
        raise CheckFailed(f"the container ended with {finished}: {finished.last_line}")


def _env_inside(context: RunContext) -> dict[str, str]:
    """The user's network and collective-library settings, and none of their other variables."""
    paths, retry, variables = context.paths, context.retry, context.variables
    env = library_settings(os.environ) | proxy_variables(os.environ)
    env |= {
        name: value
        for name, value in os.environ.items()
        if name.startswith("PIP_") and not value.startswith("/")
    }
    passed_on = ("PIP_FIND_LINKS", "TERM", *JOB_SETTINGS)
    env |= {name: os.environ[name] for name in passed_on if name in os.environ}
    for name in CA_VARIABLES:
        if os.access(os.environ.get(name, ""), os.R_OK):
            copy = paths.scratch / f"{name}.pem"
            copy.write_bytes(Path(os.environ[name]).read_bytes())
            env[name] = str(copy)
    values = {**variables.public, **variables.secret}
    env |= {k: values[k] for k, v in context.job.env.items() if isinstance(v, GitHubValue)}
    assert context.image
    identity = f"{context.image.exact_name} {paths.private}"
    tool_folder = paths.private / "toolkit"
    return env | {
        "CCLMATRIX_STATE": str(tool_folder),
        "CCLMATRIX_TOOL": str(_write_own_wheel(tool_folder / "wheels", identity)),
        **{f"CCLMATRIX_{key.upper()}": str(value) for key, value in vars(retry).items()},
    }


def _read_paths(context: RunContext) -> Iterator[Path]:
    if context.options.artifacts:
        yield context.options.artifacts
    # A linked worktree keeps its history elsewhere.
    if history := git.ask(context.root, "rev-parse", "--git-common-dir"):
        yield (context.root / history).resolve()
    for place in os.environ.get("PIP_FIND_LINKS", "").split():
        if place.startswith("/") and Path(place).exists():
            yield Path(place)


def _outermost(paths: list[Path]) -> list[Path]:
    return [path for path in dict.fromkeys(paths) if not set(path.parents) & set(paths)]


def _mount(path: Path, *, readonly: bool = False) -> str:
    if "," in str(path):  # --mount splits at commas, and --volume at colons
        return f"--volume={path}:{path}{':ro' * readonly}"
    return f"--mount=type=bind,source={path},target={path}{',readonly' * readonly}"


def _write_own_wheel(folder: Path, salt: str) -> Path:
    """Pack the running cclmatrix, so that the container runs the same code.

    The path changes with the content and with `salt`, which tells the bootstrap to reinstall.
    """
    package = Path(cclmatrix.__file__).parent
    stem = f"cclmatrix-{cclmatrix.__version__}"
    files = {
        f"cclmatrix/{path.relative_to(package).as_posix()}": path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    requirements = importlib.metadata.requires("cclmatrix") or []
    metadata = ["Metadata-Version: 2.1", "Name: cclmatrix", f"Version: {cclmatrix.__version__}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requirements]
    files[f"{stem}.dist-info/METADATA"] = "\n".join([*metadata, ""]).encode()
    files[f"{stem}.dist-info/WHEEL"] = (
        b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{name},,\n" for name in [*files, record]).encode()

    digest = hashlib.sha256(b"".join([ascii(salt).encode(), *files.values()])).hexdigest()
    path = folder / digest[:16] / f"{stem}-py3-none-any.whl"
    remove_folder(folder)
    path.parent.mkdir(parents=True)
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in files.items():
            wheel.writestr(zipfile.ZipInfo(name), content)  # with no time, so the same each run
    return path
