"""Nox sessions for a project's matrix. A noxfile calls `register()`."""

from __future__ import annotations

import argparse
import inspect
import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nox

from cclmatrix import cli
from cclmatrix.errors import CclmatrixError
from cclmatrix.matrix.load import load_plan
from cclmatrix.matrix.plan import Job
from cclmatrix.report import console


def register(root: Path | str | None = None) -> None:
    """Add `generate`, `generate-check`, `repro`, and a session for each stage and each job.

    None runs by default, and a name that the noxfile already uses gets `cclmatrix-` in front.
    `root` holds matrix/; by default it is found from the noxfile's folder.
    """
    start = Path(root) if root else Path(inspect.stack(context=0)[1].filename).parent
    folder = start.resolve()
    _add("generate", "Write the workflows from matrix/.", partial(_generate, folder, False))
    _add(
        "generate-check",
        "Fail with a diff if the workflows are stale.",
        partial(_generate, folder, True),
    )
    _add("repro", "Run a finished CI job again here: -- URL, or -- LOCK.", _repro)
    try:
        plan = load_plan(start)
    except CclmatrixError as error:
        # Raising would also break the noxfile's own sessions.
        console.note(f"cclmatrix: no job sessions, because of the matrix:\n{error}")
        return
    for name, jobs in plan.groups.items():
        _add(name, _describe_group(name, jobs), partial(_run, folder, name))
    for job in plan.jobs.values():
        _add(job.id, _describe(job), partial(_run_if_named if job.once else _run, folder, job.id))


def _describe_group(name: str, jobs: list[Job]) -> str:
    if name == jobs[0].unsharded_id:
        return f"All {len(jobs)} shards."
    backends = " or ".join(dict.fromkeys(job.backend.title for job in jobs))
    return f"The {jobs[0].stage} stage on each {backends} target that can run here."


def _describe(job: Job) -> str:
    if job.disabled:
        return f"Disabled in CI: {job.disabled}"
    return f"On {job.runner.name} in CI, for {', '.join(job.events)}."


def _generate(folder: Path, check: bool, session: nox.Session) -> None:
    from cclmatrix.workflows.generate import generate

    # In `-s generate test-gloo -- ARGS`, the other arguments are the job's.
    generate(load_plan(folder), check=check, online="--online" in session.posargs)


def _repro(session: nox.Session) -> None:
    with session.chdir(session.invoked_from):  # its paths start where the user started nox
        cli.call("repro", session.posargs)


def _run(folder: Path, name: str, session: nox.Session) -> None:
    """The job runs in this process, because SIGTERM to nox would leave a child running."""
    with session.chdir(folder):
        if reason := cli.call("run", [name, *session.posargs]):
            session.skip(reason)


def _run_if_named(folder: Path, job_id: str, session: nox.Session) -> None:
    """A `once` stage may publish, and `nox -k` would select it by any part of its name."""
    parser = argparse.ArgumentParser(add_help=False)
    from_environment = os.environ.get("NOXSESSION", "").split(",")
    parser.add_argument("-s", "-e", "--sessions", "--session", nargs="*", default=from_environment)
    if session.name not in parser.parse_known_args()[0].sessions:
        session.skip(f"a `once` stage runs only by its own id: nox -s {job_id}")
    _run(folder, job_id, session)


def _add(name: str, description: str, action: Callable[[nox.Session], None]) -> None:
    def session(session: nox.Session) -> None:
        # Nox shows every library's debug lines, and urllib3's hold signed URLs.
        logging.disable(logging.INFO)
        try:
            action(session)
        except CclmatrixError as error:
            console.error(str(error))
            session.error(f"exit status {error.exit_status}")
        finally:
            logging.disable(logging.NOTSET)

    session.__doc__ = description
    name = f"cclmatrix-{name}" if name in nox.registry.get() else name
    nox.session(name=name, venv_backend="none", default=False)(session)
