"""A job's phases, in order, on the machine or in the container that we are in."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cclmatrix import git
from cclmatrix.errors import CannotRunHere, CclmatrixError, CheckFailed
from cclmatrix.jobs.host import slurm
from cclmatrix.jobs.host.machine import Machine
from cclmatrix.jobs.install.environment import toolkit_command
from cclmatrix.jobs.install.installation import Installation
from cclmatrix.jobs.journal import Journal
from cclmatrix.jobs.process.shell import Shell, numbered
from cclmatrix.jobs.process.supervisor import Supervisor, TimedOut, uninterrupted
from cclmatrix.jobs.state import artifacts
from cclmatrix.jobs.state.assignment import Assignment
from cclmatrix.jobs.state.lock import InstalledTorch, Phase
from cclmatrix.jobs.state.results import mask_reports
from cclmatrix.jobs.state.secrets import Secrets
from cclmatrix.jobs.state.variables import inherited_environment
from cclmatrix.matrix.plan import SmokeRun
from cclmatrix.report import console

_SUMMARY_VARIABLE = "GITHUB_STEP_SUMMARY"
_DIAGNOSIS_SECONDS = 15  # past its own deadline, for the suite to say which rank is late


def execute(
    assignment: Assignment, journal: Journal, machine: Machine, secrets: Secrets, seconds: float
) -> None:
    workspace = assignment.workspace
    supervisor = Supervisor(secrets, seconds)
    shell = Shell(
        supervisor, root=assignment.root, env=_first_env(assignment), scratch=workspace.scratch
    )
    execution = _Execution(
        assignment, journal, shell, slurm.goes_through_slurm(assignment.job, machine)
    )
    try:
        execution.run()
    finally:
        with uninterrupted():
            supervisor.close()
            execution.note_last_state()
            mask_reports(workspace, secrets)
            summary = workspace.scratch / "summary.md"
            if summary.exists():
                console.add_to_summary(secrets.mask(summary.read_text("utf-8", "replace")))
    journal.note(status="prepared" if assignment.options.shell else "passed", phase=None)


class _Execution:
    def __init__(
        self, assignment: Assignment, journal: Journal, shell: Shell, through_slurm: bool
    ) -> None:
        self._assignment = assignment
        self._job = assignment.job
        self._journal = journal
        self._shell = shell
        self._through_slurm = through_slurm
        self._installation: Installation | None = None

    def run(self) -> None:
        job, journal, shell = self._job, self._journal, self._shell
        leftovers = artifacts.wheels_before(self._assignment)
        installation = self._install()
        assert installation.python

        allocation = slurm.Allocation()
        if self._through_slurm:
            with self._step("allocation"):
                allocation = slurm.allocate(job, shell)
        if self._assignment.options.shell:
            console.say("The job is prepared. Leave this shell to end it.")
            shell.open_for_user(f"({job.id}) \\W \\$ ")
            return
        journal.begin("smoke")
        for title, run in zip(numbered("smoke", len(job.smoke)), job.smoke, strict=True):
            with shell.step(title):
                self._smoke(title, run, installation.python.executable, allocation)
        journal.begin("run")
        shell.run_scripts("run", job.run, via=allocation.on_first_node)
        if job.artifacts:
            with self._step("artifacts"):
                version = installation.python.version
                artifacts.collect(self._assignment, leftovers, version, installation.torch)

    def note_last_state(self) -> None:
        """Whatever the outcome. `run` may have installed packages too."""
        journal, installation = self._journal, self._installation
        journal.note(steps=tuple(self._shell.times))
        journal.note_settings(self._shell.env)
        if installation is None or installation.python is None:
            return
        journal.note(python=installation.python.version, torch=installation.torch)
        with suppress(CclmatrixError):
            journal.note_packages(installation.python.packages(self._shell.env))
        if installation.torch is None and (version := journal.lock.packages.get("torch")):
            journal.note(torch=InstalledTorch(version=version))

    def _install(self) -> Installation:
        job, journal, shell = self._job, self._journal, self._shell
        handover = artifacts.Handover()
        if any(need.artifacts for need in self._assignment.needs):
            with self._step("needs"):
                handover = artifacts.receive(self._assignment)
            journal.note(wheels={path.name: sha256 for path, sha256 in handover.wheels.items()})
        self._installation = installation = Installation(self._assignment, shell, handover)
        has_torch = job.torch.request != "none"

        journal.begin("prepare")
        shell.run_scripts("prepare", job.prepare)
        with self._step("python"):
            installation.provide_python()
            if not has_torch:
                installation.constrain()
        if has_torch:
            with self._step("torch"):
                installation.provide_torch()
        journal.begin("setup")
        shell.run_scripts("setup", job.setup)
        if job.setup:
            installation.follow_activation()
        if handover.wheels:
            with self._step("wheels"):
                installation.install_wheels()
        if has_torch:
            with self._step("check"):
                installation.check_torch(0 if self._through_slurm else job.gpus)
        installation.seal()
        self.note_last_state()
        return installation

    def _smoke(self, title: str, run: SmokeRun, python: str, allocation: slurm.Allocation) -> None:
        supervisor = self._shell.supervisor
        report = self._assignment.workspace.reports / title.replace(" ", "-")
        report.parent.mkdir(exist_ok=True)
        deadline = max(supervisor.seconds_left, 1)
        command = [*allocation.on_every_node, *toolkit_command("cclmatrix"), "smoke"]
        command += [*smoke_flags(run), f"--seed={self._assignment.seed}", f"--python={python}"]
        command += [f"--deadline={deadline:.1f}", f"--logs={report}-logs"]
        command += [f"--json={report}.json", f"--junit={report}.xml"]
        supervisor.extend(_DIAGNOSIS_SECONDS)
        finished = self._shell.run(command)
        supervisor.extend(-_DIAGNOSIS_SECONDS)
        if finished.status and supervisor.seconds_left <= 0:
            raise TimedOut
        if finished.status == CannotRunHere.exit_status:
            raise CannotRunHere(finished.last_line.removeprefix("::error::"))
        if finished.status:
            raise CheckFailed(_summary_of(Path(f"{report}.json")) or str(finished))

    @contextmanager
    def _step(self, phase: Phase) -> Iterator[None]:
        self._journal.begin(phase)
        with self._shell.step(phase):
            yield


def smoke_flags(run: SmokeRun) -> list[str]:
    return [
        *(f"--backend={run.backend}", f"--device={run.device}"),
        *(f"--ranks={run.ranks}", f"--level={run.level}"),
        *([f"--timeout={run.timeout:g}"] if run.timeout else []),
        *(f"--import={module}" for module in run.imports),
        *(f"--case={pattern}" for pattern in run.cases),
    ]


def _summary_of(report: Path) -> str | None:
    try:
        return str(json.loads(report.read_bytes())["summary"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _first_env(assignment: Assignment) -> dict[str, str]:
    job, workspace, variables = assignment.job, assignment.workspace, assignment.variables
    env = git.trusting(assignment.root, inherited_environment(job))
    if _SUMMARY_VARIABLE in os.environ:
        env[_SUMMARY_VARIABLE] = str(workspace.scratch / "summary.md")  # to be masked
    return {
        **env,
        "PYTHONUNBUFFERED": "1",
        "CCL_JOB": job.id,
        "CCL_BACKEND": job.backend.name,
        "CCL_RANKS": str(job.ranks),
        "CCL_NODES": str(job.nodes),
        "CCL_SEED": str(assignment.seed),
        "CCL_VARIANT": job.variant or "",
        "CCL_PYTHON_VERSION": job.python or "",
        "CCL_TOOLKIT_VERSION": job.toolkit.version if job.toolkit else "",
        "CCL_ARTIFACTS": str(workspace.received),
        "CCL_OUTPUT": str(workspace.output),
        **variables.public,
        **variables.secret,
    }
