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
from typing import TYPE_CHECKING

import click

from cclmatrix.backends import BACKENDS
from cclmatrix.errors import BadInput, CclmatrixError
from cclmatrix.payload import with_payload
from cclmatrix.ranks import placement as placements
from cclmatrix.ranks import rendezvous
from cclmatrix.ranks.cluster import Cluster
from cclmatrix.ranks.diagnosis.disagreement import blame_versions, versions_of
from cclmatrix.ranks.diagnosis.explain import assemble
from cclmatrix.ranks.diagnosis.finding import Finding
from cclmatrix.ranks.diagnosis.wording import Names
from cclmatrix.ranks.launcher import Launcher
from cclmatrix.ranks.outcome import Diagnosis, Outcome
from cclmatrix.ranks.placement import Placement
from cclmatrix.ranks.spec import AUTO, Entry, Limits, Request, Script, Setup
from cclmatrix.ranks.supervisor import OnEvent
from cclmatrix.report import console
from cclmatrix.report.escape import workflow_command

if TYPE_CHECKING:
    from cclmatrix.cli.world_options import WorldOptions

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_REPORT_SECONDS = 60  # for the leader to write its report


class Session:
    setup: Setup  # of the whole world

    def __init__(self, options: WorldOptions, launcher: Launcher, started: float) -> None:
        self._options = options
        self._launcher = launcher
        self._started = started
        self._cluster: Cluster | None = None
        self._first_local_rank = 0
        self._refusal: Diagnosis | None = None  # why the world cannot start
        self._signals: list[int] = []
        self._temporary_logs: Path | None = None
        self.leads = True

    def stand_alone(self, request: Request, *, for_script: bool) -> None:
        if for_script and request.backend == AUTO:  # the script chooses, and may not need GPUs
            setup = self._launcher.probe(replace(request, ranks=request.ranks and 1))
            self.setup = replace(setup, ranks=request.ranks or setup.ranks)
        else:
            self.setup = self._launcher.probe(request)

    def join(self, request: Request, placement: Placement) -> None:
        ready: Setup | CclmatrixError
        try:
            ready = self._probe_share(request, placement)
        except CclmatrixError as error:
            ready = error
        timeout = min(self._options.timeout, self._options.deadline or self._options.timeout)
        try:
            self._cluster = cluster = rendezvous.join(
                placement,
                ready,
                timeout,
                lambda own_port: self._launcher.share_port(placement, own_port, timeout),
            )
        except rendezvous.Incomplete as incomplete:
            assert isinstance(ready, Setup)
            self.setup = replace(ready, ranks=ready.ranks * placement.tasks)
            self.leads = incomplete.reports_here
            self._refusal = _never_joined(incomplete.absent, ready.ranks, placement, timeout)
            return
        assert isinstance(ready, Setup)
        self.setup, self.leads = replace(ready, ranks=cluster.size), cluster.leads
        self._first_local_rank = placement.local_task * ready.ranks
        if finding := blame_versions(cluster.nodes):
            rows = {rank: versions_of(node) for node in cluster.nodes for rank in node.ranks}
            self._refusal = assemble(finding, cluster.nodes, rows)

    def _probe_share(self, request: Request, placement: Placement) -> Setup:
        """The setup of this task's own ranks, on a machine that has room for its neighbours'."""
        share = placement.ranks_for_each_task(request.ranks)
        neighbours = 1 if placement.owns_its_devices else placement.local_tasks
        setup = self._launcher.probe(replace(request, ranks=share and share * neighbours))
        return replace(setup, ranks=share or (1 if setup.device == "cpu" else setup.ranks))

    def run(self, program: Entry | Script, on_event: OnEvent | None = None) -> Outcome:
        logs = self._logs_folder()
        if self._refusal:
            return Outcome(
                setup=self.setup,
                nodes=self._cluster.nodes if self._cluster else (),
                diagnosis=self._refusal,
                seconds=time.monotonic() - self._started,
                logs=logs,
                reports_here=self.leads,
            )
        # From here on a signal ends the run with a diagnosis, and the report is still written.
        for number in _ENDING_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:
                signal.signal(number, lambda received, _: self._signals.append(received))
        outcome = self._launcher.run(
            program,
            self.setup,
            Limits(timeout=self._options.timeout, deadline=self._options.deadline),
            logs=logs,
            on_event=on_event,
            cluster=self._cluster,
            first_local_rank=self._first_local_rank,
            started=self._started,
            signals=self._signals,
        )
        if self._temporary_logs and outcome.diagnosis is None:
            return replace(outcome, keeps_logs=False)
        return outcome

    def conclude(self, outcome: Outcome, *, passed: bool = True) -> None:
        """Print the diagnosis, and exit with the same status on every node."""
        if outcome.diagnosis:
            if outcome.reports_here:
                _print_diagnosis(outcome.diagnosis)
            if any(outcome.logs.iterdir()):
                self._temporary_logs = None
                if outcome.reports_here:
                    others = " on each node" if len(outcome.nodes) > 1 else ""
                    click.echo(f"  logs and stacks{others}: {outcome.logs}", err=True)
        status = 0 if passed and not outcome.diagnosis else 1
        if self._cluster:
            status = self._cluster.share_status(status, _REPORT_SECONDS)
        if self._signals:
            status = 128 + self._signals[0]
        if status:
            raise click.exceptions.Exit(status)

    def close(self) -> None:
        if self._cluster:
            self._cluster.close()
        if self._temporary_logs:
            shutil.rmtree(self._temporary_logs, ignore_errors=True)

    def _logs_folder(self) -> Path:
        try:
            if self._options.logs:
                self._options.logs.mkdir(parents=True, exist_ok=True)
                return self._options.logs
            uploaded = os.environ.get("CCL_OUTPUT")
            parent = uploaded if uploaded and Path(uploaded).is_dir() else None
            self._temporary_logs = Path(tempfile.mkdtemp(prefix="cclmatrix-logs-", dir=parent))
            self._temporary_logs.chmod(0o755 if parent else 0o700)
        except OSError as error:
            raise BadInput(f"cannot make {error.filename}: {error.strerror}") from None
        return self._temporary_logs


@contextmanager
def open_session(
    options: WorldOptions, preload: Iterable[str], *, for_script: bool
) -> Iterator[Session]:
    started = time.monotonic()
    placement = None if for_script else placements.detect(os.environ)
    request = Request(
        backend=options.backend.lower(),
        device=options.device,
        ranks=options.ranks or (None if placement else _ranks_of_job()),
        imports=options.imports,
    )
    with ExitStack() as stack:
        for number in _ENDING_SIGNALS:
            if handler := signal.getsignal(number):
                stack.callback(signal.signal, number, handler)
            else:
                stack.callback(signal.signal, number, signal.SIG_DFL)
        env = {}
        if for_script and request.ranks == 1:  # torchrun leaves a lone rank all the cores
            env["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS", str(os.cpu_count()))
        if options.python:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="cclmatrix-"))
            env["PYTHONPATH"] = with_payload(os.environ, Path(folder, "path"))["PYTHONPATH"]
        launcher = Launcher(python=_python(options.python), env=env, preload=preload)
        stack.enter_context(launcher)
        session = Session(options, launcher, started)
        stack.callback(session.close)
        if placement:
            session.join(request, placement)
        else:
            session.stand_alone(request, for_script=for_script)
        if session.leads and not for_script:
            console.say(describe(session.setup))
        yield session


def describe(setup: Setup) -> str:
    """What was chosen, and why."""
    environment = setup.environment
    title = BACKENDS[setup.backend].title if setup.backend in BACKENDS else setup.backend
    versions = [f"torch {environment.torch}", environment.toolkit, environment.library]
    return (
        f"{title} on {setup.device}, {setup.ranks} rank{'s' * (setup.ranks > 1)} ({setup.reason}); "
        + ", ".join(filter(None, versions))
    )


def _python(given: str | None) -> str:
    found = shutil.which(given) if given else sys.executable
    if not found:
        raise BadInput(f"--python {given}: no such program")
    return found


def _ranks_of_job() -> int | None:
    text = os.environ.get("CCL_RANKS")
    if text and not (text.isdecimal() and int(text) > 0):
        raise BadInput(f"CCL_RANKS is {text!r} in the environment, not a number of ranks")
    return int(text) if text else None


def _never_joined(absent: list[int], share: int, placement: Placement, timeout: float) -> Diagnosis:
    ranks = [task * share + offset for task in absent for offset in range(share)]
    summary = (
        f"hang after {timeout:g} s: {Names(())(ranks)} did not join the world that "
        f"{placement.engine} started, which meets at {placement.address}"
    )
    return assemble(Finding(kind="never-joined", culprits=ranks, summary=summary), (), {})


def _print_diagnosis(diagnosis: Diagnosis) -> None:
    if diagnosis.traceback:
        click.echo(f"rank {diagnosis.culprits[0]}: {diagnosis.traceback}", err=True)
    if console.on_github():
        place = {"file": diagnosis.file, "line": diagnosis.line}
        click.echo(workflow_command("error", diagnosis.summary, **place), err=True)
    click.echo(diagnosis.text, err=True)
