"""Nox sessions for a project's matrix. A noxfile calls `register()`."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Sequence
from pathlib import Path

import click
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
    _add("generate", "Write the workflows from matrix/.", ["generate"], start)
    _add(
        "generate-check",
        "Fail with a diff if the workflows are stale.",
        ["generate", "--check"],
        start,
    )
    _add("repro", "Run a finished CI job again here: -- URL, or -- LOCK.", ["repro"], start)
    try:
        plan = load_plan(start)
    except CclmatrixError as error:
        # Raising would take the noxfile's own sessions down with ours.
        console.note(f"cclmatrix: no job sessions, because of the matrix:\n{error}")
        return
    for name, jobs in plan.groups.items():
        about = (
            f"The {jobs[0].stage} stage on each {jobs[0].backend.title} target that can run here."
        )
        _add(name, about, ["run", name], start)
    for job in plan.jobs.values():
        _add(job.id, _describe(job), ["run", job.id], start)


def _describe(job: Job) -> str:
    if job.disabled:
        return f"Disabled in CI: {job.disabled}"
    return f"On {job.runner.name} in CI, for {', '.join(job.events)}."


def _add(name: str, description: str, command: Sequence[str], folder: Path) -> None:
    if name in nox.registry.get():
        name = f"cclmatrix-{name}"
    folder = folder.resolve()

    def session(session: nox.Session) -> None:
        if command[0] == "generate":  # in `-s generate test-gloo -- ARGS`, ARGS are the job's
            _invoke(session, [*command, *{"--online"} & set(session.posargs)], folder)
        elif command[0] == "repro":  # its paths start where the user started nox
            _invoke(session, [*command, *session.posargs], Path(session.invoked_from))
        else:
            _invoke(session, [*command, *session.posargs], folder)

    session.__doc__ = description
    nox.session(name=name, venv_backend="none", default=False)(session)


def _invoke(session: nox.Session, arguments: list[str], folder: Path) -> None:
    """Run a command in this process: SIGTERM to nox would leave a child running."""
    name, *rest = arguments
    # Nox shows every library's debug lines, and urllib3's hold signed URLs.
    logging.disable(logging.INFO)
    try:
        with session.chdir(folder):
            outcome = cli.command_named(name).main(rest, f"cclmatrix {name}", standalone_mode=False)
    except CclmatrixError as error:
        console.error(str(error))
        outcome = error.exit_status
    except click.ClickException as error:
        error.show()
        outcome = error.exit_code
    except click.Abort:
        raise KeyboardInterrupt from None
    finally:
        logging.disable(logging.NOTSET)
    if isinstance(outcome, str):  # `run --allow-skip` returns its reason
        session.skip(outcome)
    if outcome:
        session.error(f"exit status {outcome}")
