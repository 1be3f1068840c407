"""Run a job's `always` scripts after its other work, however that ended."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from cclmatrix.errors import CclmatrixError
from cclmatrix.jobs.lock_writer import LockWriter
from cclmatrix.jobs.process.shell import Shell, numbered
from cclmatrix.jobs.process.supervisor import TimedOut
from cclmatrix.matrix.plan import Script
from cclmatrix.report import console

# Given once, when the job's time is up, since that is when its logs are wanted most.
EXTRA_SECONDS = 120


@contextmanager
def then_always(
    scripts: Sequence[Script],
    shell: Shell,
    lock_writer: LockWriter,
    via: Callable[[], Sequence[str]],
) -> Iterator[None]:
    """The first failure is the job's. A cancelled job runs nothing more: it is about to be killed.

    `via` gives the command, such as srun, that runs a script where the job's own ones ran.
    """
    failure: CclmatrixError | None = None
    try:
        yield
    except CclmatrixError as error:
        failure = error
        shell.github_steps.has_failed = True
    extra_seconds = EXTRA_SECONDS
    if scripts and not failure:
        lock_writer.begin("always")
    for title, script in zip(numbered("always", len(scripts)), scripts, strict=True):
        if extra_seconds and (seconds_left := shell.supervisor.seconds_left) <= 0:
            shell.supervisor.extend(extra_seconds - seconds_left)
            extra_seconds, failure = 0, failure or TimedOut()
        try:
            shell.run_scripts(title, [script], via=via())
        except CclmatrixError as error:
            if failure:
                console.warn(f"{title} failed too: {str(error) or 'its time is up'}")
            failure = failure or error
    if failure:
        raise failure
