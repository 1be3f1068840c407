"""One world run from the command line: alone, or as a task of torchrun or srun."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from cclmatrix.backends import BACKENDS
from cclmatrix.errors import BadInput
from cclmatrix.payload import with_payload
from cclmatrix.ranks.job import blind_spot_failure, forbid_retry, job_shares_gpus, ranks_of_job
from cclmatrix.ranks.launcher import Launcher
from cclmatrix.ranks.membership import Membership, establish
from cclmatrix.ranks.nodes import placement as placements
from cclmatrix.ranks.outcome import Outcome
from cclmatrix.ranks.spec import AUTO, Entry, Request, ScriptProgram, Setup
from cclmatrix.ranks.supervisor import OnEvent
from cclmatrix.report import console
from cclmatrix.worlds.options import WorldOptions
from cclmatrix.worlds.report import Report, make_logs_folder, print_diagnosis
from cclmatrix.worlds.signals import CaughtSignals

_REPORT_SECONDS = 60  # for the leader to write its report


class WorldSession:
    def __init__(
        self,
        launcher: Launcher,
        membership: Membership,
        options: WorldOptions,
        signals: CaughtSignals,
    ) -> None:
        self.setup = membership.setup
        self.leads = membership.leads
        self._launcher = launcher
        self._cluster = membership.cluster
        self._refusal = membership.refusal
        self._limits = options.limits
        self._options = options
        self._temporary_logs: Path | None = None
        self._signals = signals
        self._handlers = ExitStack()

    def run(self, program: Entry | ScriptProgram, on_event: OnEvent | None = None) -> Outcome:
        logs = make_logs_folder(self._options.logs)
        self._temporary_logs = None if self._options.logs else logs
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
        # From here on a signal ends the run with a diagnosis, and the report is still written.
        self._handlers.enter_context(self._signals.catching())
        outcome = self._launcher.run(
            program,
            self.setup,
            self._limits,
            logs=logs,
            on_event=on_event,
            cluster=self._cluster,
            signals=self._signals.ending,
            to_pass_on=self._signals.notifying if isinstance(program, ScriptProgram) else None,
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
        if outcome.reports_here and status:
            forbid_retry(report.summary)
        if self._cluster:
            status = self._cluster.share_status(status, _REPORT_SECONDS)
        return 128 + self._signals.ending[0] if self._signals.ending else status

    def close(self) -> None:
        self._handlers.close()
        if self._cluster:
            self._cluster.close()
        if self._temporary_logs:
            shutil.rmtree(self._temporary_logs, ignore_errors=True)


@contextmanager
def open_session(
    options: WorldOptions,
    preload: Iterable[str] = (),
    *,
    script: ScriptProgram | None = None,
    env: Mapping[str, str] | None = None,
    signals: CaughtSignals | None = None,
    may_share_gpus: bool = True,
) -> Iterator[WorldSession]:
    """Start the fork server, choose the backend, and join torchrun's or srun's world."""
    for_script = script is not None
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
        env = dict(env or {})
        if options.python:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="cclmatrix-"))
            env["PYTHONPATH"] = with_payload({**os.environ, **env}, Path(folder, "path"))[
                "PYTHONPATH"
            ]
        launcher = Launcher(
            python=_python(options.python),
            env=env,
            preload=preload,
            shares_cores=request.ranks != 1,
            two_hash_seeds=script is not None and not script.spawn and request.ranks != 1,
        )
        stack.enter_context(launcher)
        membership = establish(launcher, request, placement, options.limits)
        session = WorldSession(launcher, membership, options, signals or CaughtSignals())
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
