"""Run a job in its image on this machine, through docker or podman."""

from __future__ import annotations

import json
import os
import sys
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cclmatrix import git
from cclmatrix.errors import CheckFailed
from cclmatrix.generated import BUILTIN_TEMPLATES
from cclmatrix.jobs.host.machine import Machine
from cclmatrix.jobs.inside import Order
from cclmatrix.jobs.install.downloads import download
from cclmatrix.jobs.lock_writer import LockWriter
from cclmatrix.jobs.own_wheel import write_own_wheel
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.jobs.process.supervisor import JobSupervisor, uninterrupted
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.lock import Image, read_lock
from cclmatrix.jobs.state.secrets import Secrets
from cclmatrix.jobs.state.variables import library_settings
from cclmatrix.matrix.plan import Container, GitHubValue, Job
from cclmatrix.process import capture
from cclmatrix.report import console

_WIND_UP_SECONDS = 30  # the job inside keeps its own deadline, and then writes its lock
_CA_VARIABLES = ("PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "CURL_CA_BUNDLE")
# The stamp is the user's, so its owner as seen from inside is right with any mapping of ids.
_GIVE_BACK = """
stamp=$1; shift; owner=$(stat -c %u:%g "$stamp")
command -v find || exec chown -hR --from=0 "$owner" "$@"
find "$@" -xdev ! -user "${owner%:*}" -cnewer "$stamp" -exec chown -h "$owner" {} +
"""


def image_name(container: Container, root: Path) -> str:
    hashes = {folder: git.tree_hash(root, folder) for folder in container.hashed_folders}
    return container.image_with(hashes)


def container_flags(job: Job, machine: Machine) -> list[str]:
    """CI's, less the GPUs that its runner has, the job can do without, and this machine lacks."""
    assert job.container
    if job.gpus or job.vendor is None or machine.gpus[job.vendor].usable:
        return list(job.container.flags)
    return [flag for flag in job.container.flags if flag not in job.vendor.container_flags]


def execute_in_container(
    context: RunContext, lock_writer: LockWriter, machine: Machine, secrets: Secrets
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
            download(f"pulling {name}", [engine, "pull", name], shell, context.retry)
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
    order = paths.scratch / "order.json"
    Order(
        root=context.root,
        job=job.id,
        options=replace(context.options, seed=context.seed, state=paths.state),
        source=context.source,
        image=context.image,
        deadline=time.time() + supervisor.seconds_left,
    ).write(order)
    bootstrap = paths.scratch / "bootstrap.sh"
    bootstrap.write_bytes((BUILTIN_TEMPLATES / bootstrap.name).read_bytes())

    name = f"cclmatrix-{uuid.uuid4().hex[:12]}"
    written = _outermost([git.top_folder(context.root) or context.root, paths.state])
    start = [engine, "run", "--rm", "--user=0:0", *map(_mount, written)]
    start.append("--security-opt=label=disable")  # or SELinux hides the mounts
    supervisor.at_end([engine, "rm", "--force", name])
    supervisor.at_end(
        [*start, "--entrypoint=sh", context.image.name, "-c", _GIVE_BACK, "sh", order, *written]
    )

    env = _env_inside(context)
    read = (path for path in _read_paths(context) if not any(map(path.is_relative_to, written)))
    command: list[str | Path] = [*start, f"--name={name}", f"--workdir={context.root}"]
    command += [_mount(path, readonly=True) for path in _outermost(list(read))] + flags
    command += [f"--env={key}" for key in env]  # the values stay off the command line
    if context.options.shell:
        command += ["--interactive", *(["--tty"] if sys.stdin.isatty() else [])]
    command += ["--entrypoint=bash", context.image.name, bootstrap]
    command += ["python", "-I", "-m", "cclmatrix.jobs.inside", order]
    supervisor.extend(_WIND_UP_SECONDS)
    if context.options.shell:
        supervisor.interact(command, cwd=context.root, env=shell.env | env)
    elif (finished := shell.run(command, env)).status:
        raise CheckFailed(f"the container ended with {finished}: {finished.last_line}")


def _env_inside(context: RunContext) -> dict[str, str]:
    """The way to the network and the libraries' settings, but nothing else of the user's."""
    paths, retry, variables = context.paths, context.retry, context.variables
    env = library_settings(os.environ)
    env |= {
        name: value
        for name, value in os.environ.items()
        if name.lower().endswith("_proxy") or (name.startswith("PIP_") and "/" not in value[:1])
    }
    env |= {name: os.environ[name] for name in ("PIP_FIND_LINKS", "TERM") if name in os.environ}
    for name in _CA_VARIABLES:
        if os.access(os.environ.get(name, ""), os.R_OK):
            copy = paths.scratch / f"{name}.pem"
            copy.write_bytes(Path(os.environ[name]).read_bytes())
            env[name] = str(copy)
    values = {**variables.public, **variables.secret}
    env |= {k: values[k] for k, v in context.job.env.items() if isinstance(v, GitHubValue)}
    assert context.image
    identity = f"{context.image.exact_name} {paths.private}"
    toolkit = paths.private / "toolkit"
    return env | {
        "CCLMATRIX_STATE": str(toolkit),
        "CCLMATRIX_TOOL": str(write_own_wheel(toolkit / "wheels", identity)),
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
