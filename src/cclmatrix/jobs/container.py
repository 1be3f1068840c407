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
from cclmatrix.jobs.host.machine import Machine
from cclmatrix.jobs.inside import Order
from cclmatrix.jobs.install.downloads import download
from cclmatrix.jobs.journal import Journal
from cclmatrix.jobs.own_wheel import write_own_wheel
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.jobs.process.supervisor import Supervisor, uninterrupted
from cclmatrix.jobs.state.assignment import Assignment
from cclmatrix.jobs.state.lock import Image, read_lock
from cclmatrix.jobs.state.secrets import Secrets
from cclmatrix.jobs.state.variables import library_settings
from cclmatrix.matrix.plan import Container, GitHubValue, Job
from cclmatrix.process import capture
from cclmatrix.report import console
from cclmatrix.workflows.templates import BUILTIN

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
    assignment: Assignment, journal: Journal, machine: Machine, secrets: Secrets
) -> None:
    engine = machine.engine.program
    assert engine
    journal.begin("container")
    supervisor = Supervisor(secrets, assignment.job.timeout)
    try:
        shell = Shell(
            supervisor, root=assignment.root, env=os.environ, scratch=assignment.workspace.scratch
        )
        with shell.step("image"):
            image = _provide_image(assignment, engine, shell)
        journal.note(image=image)
        flags = container_flags(assignment.job, machine)
        _run(replace(assignment, image=image), engine, flags, shell)
    finally:
        with uninterrupted():
            supervisor.close()
            journal.lock = read_lock(assignment.workspace.lock)
    if journal.lock.status == "unfinished":
        raise CheckFailed("the container ended before the job did")


def _provide_image(assignment: Assignment, engine: str, shell: Shell) -> Image:
    assert assignment.job.container
    pins = assignment.options.pins
    name = (pins and pins.image) or image_name(assignment.job.container, assignment.root)
    inspect = [engine, "image", "inspect", "--format", "{{json .RepoDigests}}", name]
    if assignment.options.refresh or capture(inspect).returncode:
        try:
            download(f"pulling {name}", [engine, "pull", name], shell, assignment.retry)
        except CheckFailed as error:
            if capture(inspect).returncode:
                raise
            console.warn(f"{error}; keeping the image that is here")
    known = json.loads(capture(inspect).stdout or "null") or []
    digest = name.partition("@")[2] or (known[0].partition("@")[2] if known else None)
    console.say(f"{name} ({digest or 'built here, with no digest'})")
    return Image(name=name, digest=digest)


def _run(assignment: Assignment, engine: str, flags: list[str], shell: Shell) -> None:
    job, workspace, supervisor = assignment.job, assignment.workspace, shell.supervisor
    assert assignment.image
    order = workspace.scratch / "order.json"
    Order(
        root=assignment.root,
        job=job.id,
        options=replace(assignment.options, seed=assignment.seed, state=workspace.state),
        source=assignment.source,
        image=assignment.image,
        deadline=time.time() + supervisor.seconds_left,
    ).write(order)
    bootstrap = workspace.scratch / "bootstrap.sh"
    bootstrap.write_bytes((BUILTIN / bootstrap.name).read_bytes())

    name = f"cclmatrix-{uuid.uuid4().hex[:12]}"
    written = _outermost([git.top_folder(assignment.root) or assignment.root, workspace.state])
    start = [engine, "run", "--rm", "--user=0:0", *map(_mount, written)]
    start.append("--security-opt=label=disable")  # or SELinux hides the mounts
    supervisor.at_end([engine, "rm", "--force", name])
    supervisor.at_end(
        [*start, "--entrypoint=sh", assignment.image.name, "-c", _GIVE_BACK, "sh", order, *written]
    )

    env = _env_inside(assignment)
    read = (path for path in _read_paths(assignment) if not any(map(path.is_relative_to, written)))
    command: list[str | Path] = [*start, f"--name={name}", f"--workdir={assignment.root}"]
    command += [_mount(path, readonly=True) for path in _outermost(list(read))] + flags
    command += [f"--env={key}" for key in env]  # the values stay off the command line
    if assignment.options.shell:
        command += ["--interactive", *(["--tty"] if sys.stdin.isatty() else [])]
    command += ["--entrypoint=bash", assignment.image.name, bootstrap]
    command += ["python", "-I", "-m", "cclmatrix.jobs.inside", order]
    supervisor.extend(_WIND_UP_SECONDS)
    if assignment.options.shell:
        supervisor.interact(command, cwd=assignment.root, env=shell.env | env)
    elif (finished := shell.run(command, env)).status:
        raise CheckFailed(f"the container ended with {finished}: {finished.last_line}")


def _env_inside(assignment: Assignment) -> dict[str, str]:
    """The way to the network and the libraries' settings, but nothing else of the user's."""
    workspace, retry, variables = assignment.workspace, assignment.retry, assignment.variables
    env = library_settings(os.environ)
    env |= {
        name: value
        for name, value in os.environ.items()
        if name.lower().endswith("_proxy") or (name.startswith("PIP_") and "/" not in value[:1])
    }
    env |= {name: os.environ[name] for name in ("PIP_FIND_LINKS", "TERM") if name in os.environ}
    for name in _CA_VARIABLES:
        if os.access(os.environ.get(name, ""), os.R_OK):
            copy = workspace.scratch / f"{name}.pem"
            copy.write_bytes(Path(os.environ[name]).read_bytes())
            env[name] = str(copy)
    values = {**variables.public, **variables.secret}
    env |= {k: values[k] for k, v in assignment.job.env.items() if isinstance(v, GitHubValue)}
    assert assignment.image
    identity = f"{assignment.image.exact_name} {workspace.private}"
    toolkit = workspace.private / "toolkit"
    return env | {
        "CCLMATRIX_STATE": str(toolkit),
        "CCLMATRIX_TOOL": str(write_own_wheel(toolkit / "wheels", identity)),
        **{f"CCLMATRIX_{key.upper()}": str(value) for key, value in vars(retry).items()},
    }


def _read_paths(assignment: Assignment) -> Iterator[Path]:
    if assignment.options.artifacts:
        yield assignment.options.artifacts
    # A linked worktree keeps its history elsewhere.
    if history := git.ask(assignment.root, "rev-parse", "--git-common-dir"):
        yield (assignment.root / history).resolve()
    for place in os.environ.get("PIP_FIND_LINKS", "").split():
        if place.startswith("/") and Path(place).exists():
            yield Path(place)


def _outermost(paths: list[Path]) -> list[Path]:
    return [path for path in dict.fromkeys(paths) if not set(path.parents) & set(paths)]


def _mount(path: Path, *, readonly: bool = False) -> str:
    if "," in str(path):  # --mount splits at commas, and --volume at colons
        return f"--volume={path}:{path}{':ro' * readonly}"
    return f"--mount=type=bind,source={path},target={path}{',readonly' * readonly}"
