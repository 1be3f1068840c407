"""Keep a job's lock up to date as it runs, so that even a killed run leaves one."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path

from pydantic import TypeAdapter

from cclmatrix import __version__
from cclmatrix.errors import CannotRunHere, CclmatrixError
from cclmatrix.jobs.install.interpreter import Package
from cclmatrix.jobs.process.shell import duration
from cclmatrix.jobs.process.supervisor import TimedOut
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.lock import FlakyScript, Hardware, Lock, Phase, PytestRun, Status
from cclmatrix.jobs.state.secrets import Secrets, without_logins
from cclmatrix.jobs.state.variables import library_settings
from cclmatrix.records import Name, Record, Release, as_line, as_unicode

_FULL_BYTES = 1024 * 1024
_PACKAGE: TypeAdapter[tuple[str, str]] = TypeAdapter(tuple[Name, Release])


class LockWriter:
    def __init__(self, context: RunContext, hardware: Hardware, secrets: Secrets) -> None:
        self._context = context
        self._secrets = secrets
        self._disk_was_full: Path | None = None
        variables = context.variables
        self.lock = Lock(
            job=context.job.id,
            status="unfinished",
            cclmatrix=__version__,
            started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            source=context.source,
            image=context.image,
            env=self._masked(variables.public),
            secrets=tuple(variables.secret),
            hardware=hardware,
            ranks=context.job.ranks,
            seed=context.seed,
            shaken=context.options.shake,
        )
        self.record_settings({**os.environ, **variables.public})

    def update(self, **facts: object) -> None:
        self.lock = self.lock.model_copy(update=facts)
        try:
            self.save()
        except OSError:
            self._disk_was_full = self._disk_was_full or self._full_disk()
            with suppress(OSError):  # the run goes on; the runner saves once more at its end
                self._context.paths.reserve.unlink()
                self.save()

    def save(self) -> None:
        self._context.paths.results.mkdir(parents=True, exist_ok=True)
        self.lock.write(self._context.paths.lock)

    def begin(self, phase: Phase) -> None:
        self.update(phase=phase)

    def record_settings(self, env: Mapping[str, str]) -> None:
        secret = self._context.variables.secret
        settings = {k: v for k, v in library_settings(env).items() if k not in secret}
        self.update(settings=self._masked(settings))

    def record_flaky(self, failures: Mapping[str, Sequence[str]]) -> None:
        flaky = (
            FlakyScript(title=as_line(title), failures=tuple(map(self._line, causes)))
            for title, causes in failures.items()
        )
        self.update(flaky=tuple(flaky))

    def record_tests(self, runs: Sequence[PytestRun]) -> None:
        self.update(
            tests=tuple(map(self._masked_record, runs)),
            repeats=tuple(map(self._masked_record, self.lock.repeats)),
        )

    def record_packages(self, packages: Mapping[str, Package]) -> None:
        kept = {
            name: packages[name] for name in sorted(packages) if _is_valid(name, packages[name])
        }
        self.update(
            packages={name: package.version for name, package in kept.items()},
            unindexed=tuple(name for name, package in kept.items() if not package.from_index),
        )

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        """Record how the work inside ends. Only a cancellation or our own bug is raised."""
        try:
            yield
        except KeyboardInterrupt:
            self.fail("cancelled", "stopped by a signal")
            raise
        except TimedOut:
            self.fail("timed-out", f"its timeout is {duration(self._context.job.timeout)}")
        except CannotRunHere as error:
            self.fail("cannot-run", str(error))
        except (CclmatrixError, OSError) as error:
            self.fail("failed", str(error))

    def fail(self, status: Status, cause: str) -> None:
        if full := self._disk_was_full or self._full_disk():
            cause += f" (No space left on the disk that holds {full})"
        self.update(status=status, failure=self._line(cause))

    def mask_again(self) -> None:
        """For the secrets that were found after a field was written."""
        failure = self.lock.failure and self._line(self.lock.failure)
        env, settings = self._masked(self.lock.env), self._masked(self.lock.settings)
        self.update(failure=failure, env=env, settings=settings)
        self.record_tests(self.lock.tests)
        self.record_flaky({script.title: script.failures for script in self.lock.flaky})

    def _line(self, text: str) -> str:
        return as_line(self._secrets.mask(text))

    def _masked_record(self, record: Record) -> Record:
        def masked(value: object) -> object:
            if isinstance(value, tuple):
                return tuple(map(masked, value))
            if isinstance(value, Record):
                return self._masked_record(value)
            return self._line(value) if isinstance(value, str) else value

        return record.model_copy(update={name: masked(value) for name, value in record})

    def _full_disk(self) -> Path | None:
        temporary = Path(os.environ.get("TMPDIR") or "/tmp")
        for folder in (self._context.paths.state, self._context.root, temporary):
            with suppress(OSError):
                facts = os.statvfs(folder)
                is_out_of_blocks = facts.f_blocks and facts.f_bavail * facts.f_frsize < _FULL_BYTES
                if is_out_of_blocks or (facts.f_files and not facts.f_favail):
                    return folder
        return None

    def _masked(self, env: Mapping[str, str]) -> dict[str, str]:
        return {
            as_line(name): as_unicode(without_logins(self._secrets.mask(value)))
            for name, value in env.items()
        }


def _is_valid(name: str, package: Package) -> bool:
    """A system's packages may have versions such as `0.23ubuntu1`, which no lock can hold."""
    try:
        _PACKAGE.validate_python((name, package.version))
    except ValueError:
        return False
    return True
