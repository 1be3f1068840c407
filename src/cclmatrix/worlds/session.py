"""One world run from the command line: alone, or as a task of torchrun or srun."""

from __future__ import annotations

import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from cclmatrix.backends import BACKENDS
from cclmatrix.errors import BadInput
from cclmatrix.payload import with_payload
from cclmatrix.ranks.job import blind_spot_failure, job_shares_gpus, ranks_of_job
from cclmatrix.ranks.launcher import Launcher
from cclmatrix.ranks.membership import Membership, establish
from cclmatrix.ranks.nodes import placement as placements
from cclmatrix.ranks.outcome import Outcome
from cclmatrix.ranks.spec import AUTO, Entry, Limits, Request, ScriptProgram, Setup
from cclmatrix.ranks.supervisor import OnEvent
from cclmatrix.report import console
from cclmatrix.worlds.options import WorldOptions
from cclmatrix.worlds.report import Report, print_diagnosis

_REPORT_SECONDS = 60  # for the leader to write its report


class WorldSession:
    def __init__(
        self, launcher: Launcher, membership: Membership, limits: Limits, options: WorldOptions
    ) -> None:
        self.setup = membership.setup
        self.leads = membership.leads
        self._launcher = launcher
        self._cluster = membership.cluster
        self._refusal = membership.refusal
        self._limits = limits
        self._options = options
        self._temporary_logs: Path | None = None
        self._signals: list[int] = []
        self._handlers: dict[int, Any] = {}

    def run(self, program: Entry | ScriptProgram, on_event: OnEvent | None = None) -> Outcome:
        logs = self._logs_folder()
        if self._refusal:
            return Outcome(
                setup=self.setup,
                nodes=self._cluster.nodes if self._cluster else (),
                diagnosis=self._refusal,
                seconds=time.monotonic() - self._limits.started,
                logs=logs,
                reports_here=self.leads,
                keeps_logs=False,
            )
        self._catch_signals()
        outcome = self._launcher.run(
            program,
            self.setup,
            self._limits,
            logs=logs,
            on_event=on_event,
            cluster=self._cluster,
            signals=self._signals,
        )
        if not outcome.diagnosis:
            outcome = replace(outcome, diagnosis=blind_spot_failure(outcome.blind_spots))
        if outcome.diagnosis:
            self._temporary_logs = None
        return replace(outcome, keeps_logs=self._temporary_logs is None)

    def finish(self, report: Report) -> int:
        """Print and write the report on one node, and return the same exit status on all."""
        outcome = report.outcome
        if outcome.reports_here:
            report.print()
            report.write(self._options)
            for warning in (*outcome.blind_spots, *outcome.warnings):
                console.warn(warning)
            if outcome.diagnosis:
                print_diagnosis(outcome.diagnosis)
            if outcome.diagnosis and outcome.keeps_logs:
                whose = " of this node" if len(outcome.nodes) > 1 else ""
                console.note(f"  logs and stacks{whose}: {outcome.logs}")
        status = 0 if report.passed else 1
        if self._cluster:
            status = self._cluster.share_status(status, _REPORT_SECONDS)
        return 128 + self._signals[0] if self._signals else status

    def close(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._cluster:
            self._cluster.close()
        if self._temporary_logs:
            shutil.rmtree(self._temporary_logs, ignore_errors=True)

    def _catch_signals(self) -> None:
        """From here on a signal ends the run with a diagnosis, and the report is still written."""
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        for number in (signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])):
            self._handlers[number] = signal.signal(number, lambda got, _: self._signals.append(got))

    def _logs_folder(self) -> Path:
        try:
            if folder := self._options.logs:
                folder.mkdir(parents=True, exist_ok=True)
                return folder
            uploaded = os.environ.get("CCL_OUTPUT")
            parent = uploaded if uploaded and Path(uploaded).is_dir() else None
            self._temporary_logs = Path(tempfile.mkdtemp(prefix="cclmatrix-logs-", dir=parent))
            self._temporary_logs.chmod(0o755 if parent else 0o700)
        except OSError as error:
            raise BadInput(f"cannot make {error.filename}: {error.strerror}") from None
        return self._temporary_logs


@contextmanager
def open_session(
    options: WorldOptions,
    preload: Iterable[str] = (),
    *,
    for_script: bool = False,
    may_share_gpus: bool = True,
) -> Iterator[WorldSession]:
    """Start the fork server, choose the backend, and join torchrun's or srun's world."""
    limits = Limits(timeout=options.timeout, deadline=options.deadline)
    placement = None if for_script else placements.detect(os.environ)
    request = Request(
        backend=options.backend.lower(),
        device=options.device,
        ranks=options.ranks or (None if placement else ranks_of_job()),
        imports=options.imports,
        is_binding=not for_script or options.backend != AUTO,
        share_gpus=options.share_gpus or (may_share_gpus and job_shares_gpus()),
        share_flag="--share-gpus" if may_share_gpus else None,
    )
    with ExitStack() as stack:
        env = {}
        if options.python:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="cclmatrix-"))
            env["PYTHONPATH"] = with_payload(os.environ, Path(folder, "path"))["PYTHONPATH"]
        launcher = Launcher(
            python=_python(options.python),
            env=env,
            preload=preload,
            shares_cores=request.ranks != 1,
        )
        stack.enter_context(launcher)
        membership = establish(launcher, request, placement, limits)
        session = WorldSession(launcher, membership, limits, options)
        stack.callback(session.close)
        if session.leads and not membership.refusal:
            # Stdout is left to a script's own output.
            (console.note if for_script else console.say)(_describe_choice(session.setup, request))
        yield session


def _describe_choice(setup: Setup, request: Request) -> str:
    environment = setup.environment
    title = BACKENDS[setup.backend].title if setup.backend in BACKENDS else setup.backend
    ranks = f"{setup.ranks} rank{'s' * (setup.ranks > 1)}"
    if setup.shared_gpus:
        ranks += f" sharing {setup.shared_gpus} GPU{'s' * (setup.shared_gpus > 1)}"
    if not request.is_binding:
        return f"{ranks}; this machine's backend is {title} ({setup.reason})"
    versions = filter(
        None, [f"torch {environment.torch}", environment.toolkit, environment.library]
    )
    return f"{title} on {setup.device}, {ranks} ({setup.reason}); {', '.join(versions)}"


def _python(given: str | None) -> str:
    found = shutil.which(given) if given else sys.executable
    if not found:
        raise BadInput(f"--python {given}: no such program")
    return found
