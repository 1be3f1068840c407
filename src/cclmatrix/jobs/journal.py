"""Keep a job's lock up to date as it runs, so that even a killed run leaves one."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timezone

from pydantic import TypeAdapter

from cclmatrix import __version__
from cclmatrix.errors import CannotRunHere, CclmatrixError
from cclmatrix.jobs.install.interpreter import Package
from cclmatrix.jobs.process.shell import duration
from cclmatrix.jobs.process.supervisor import TimedOut
from cclmatrix.jobs.state.assignment import Assignment
from cclmatrix.jobs.state.lock import Hardware, Lock, Phase, Status
from cclmatrix.jobs.state.secrets import Secrets, without_logins
from cclmatrix.jobs.state.variables import library_settings
from cclmatrix.records import Name, Release, as_line, as_unicode

_PACKAGE: TypeAdapter[tuple[str, str]] = TypeAdapter(tuple[Name, Release])


class Journal:
    def __init__(self, assignment: Assignment, hardware: Hardware, secrets: Secrets) -> None:
        self._assignment = assignment
        self._secrets = secrets
        variables = assignment.variables
        self.lock = Lock(
            job=assignment.job.id,
            status="unfinished",
            cclmatrix=__version__,
            started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            source=assignment.source,
            image=assignment.image,
            env=self._masked(variables.public),
            secrets=tuple(variables.secret),
            hardware=hardware,
            ranks=assignment.job.ranks,
            seed=assignment.seed,
        )
        self.note_settings({**os.environ, **variables.public})

    def note(self, **facts: object) -> None:
        self.lock = self.lock.model_copy(update=facts)
        self._assignment.workspace.results.mkdir(parents=True, exist_ok=True)
        self.lock.write(self._assignment.workspace.lock)

    def begin(self, phase: Phase) -> None:
        self.note(phase=phase)

    def note_settings(self, env: Mapping[str, str]) -> None:
        secret = self._assignment.variables.secret
        settings = {k: v for k, v in library_settings(env).items() if k not in secret}
        self.note(settings=self._masked(settings))

    def note_packages(self, packages: Mapping[str, Package]) -> None:
        kept = {name: packages[name] for name in sorted(packages) if _fits(name, packages[name])}
        self.note(
            packages={name: package.version for name, package in kept.items()},
            unindexed=tuple(name for name, package in kept.items() if not package.from_index),
        )

    @contextmanager
    def verdict(self) -> Iterator[None]:
        """Record how the work inside ends. Only a cancellation, or a fault of ours, gets past."""
        try:
            yield
        except KeyboardInterrupt:
            self._fail("cancelled", "stopped by a signal")
            raise
        except TimedOut:
            self._fail("timed-out", f"its timeout is {duration(self._assignment.job.timeout)}")
        except CannotRunHere as error:
            self._fail("cannot-run", str(error))
        except (CclmatrixError, OSError) as error:
            self._fail("failed", str(error))

    def _fail(self, status: Status, cause: str) -> None:
        self.note(status=status, failure=as_line(self._secrets.mask(cause)))

    def _masked(self, env: Mapping[str, str]) -> dict[str, str]:
        return {
            as_line(name): as_unicode(without_logins(self._secrets.mask(value)))
            for name, value in env.items()
        }


def _fits(name: str, package: Package) -> bool:
    """A system's packages may have versions such as `0.23ubuntu1`, which no lock can hold."""
    try:
        _PACKAGE.validate_python((name, package.version))
    except ValueError:
        return False
    return True
