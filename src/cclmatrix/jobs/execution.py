"""A job's phases, in order, on the machine or in the container that we are in."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from cclmatrix import git
from cclmatrix.backends import BACKEND_VARIABLES
from cclmatrix.errors import CannotRunHere, CclmatrixError, CheckFailed
from cclmatrix.jobs import pytest_results
from cclmatrix.jobs.always import then_always
from cclmatrix.jobs.compiler_cache import CompilerCache
from cclmatrix.jobs.github_variables import github_variables
from cclmatrix.jobs.host import preflight, slurm
from cclmatrix.jobs.host.machine import LocalMachine
from cclmatrix.jobs.install.environment import module_command
from cclmatrix.jobs.install.installation import Installation
from cclmatrix.jobs.install.interpreter import describe
from cclmatrix.jobs.lock_writer import LockWriter
from cclmatrix.jobs.outcome import commands_to_reproduce
from cclmatrix.jobs.process.shell import Shell, numbered
from cclmatrix.jobs.process.supervisor import JobSupervisor, TimedOut, uninterrupted
from cclmatrix.jobs.repeat import repeat
from cclmatrix.jobs.state import artifacts
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.lock import InstalledTorch, Phase
from cclmatrix.jobs.state.secrets import Secrets
from cclmatrix.jobs.watched_scripts import read_report, run_watched
from cclmatrix.matrix.plan import SmokeRun
from cclmatrix.ranks.job import ALLOW_BLIND_VARIABLE, REPRODUCE_VARIABLE
from cclmatrix.ranks.sharing import check_can_share, with_shared_gpus
from cclmatrix.report import console
from cclmatrix.startup import SHAKE_VARIABLE, search_path_with_hook

_SUMMARY_VARIABLE = "GITHUB_STEP_SUMMARY"
_DIAGNOSIS_SECONDS = 15  # past its own deadline, for the suite to say which rank is late


def execute(
    context: RunContext,
    lock_writer: LockWriter,
    machine: LocalMachine,
    secrets: Secrets,
    seconds: float,
) -> None:
    paths = context.paths
    supervisor = JobSupervisor(secrets, seconds)
    shell = Shell(supervisor, root=context.root, env=_initial_env(context), scratch=paths.scratch)
    shell.env |= machine.pod_variables
    execution = _Execution(context, lock_writer, shell, machine)
    try:
        execution.run()
    finally:
        with uninterrupted():
            execution.record_cache()
            supervisor.close()
            execution.record_environment()
            execution.release_cache()
            summary = paths.scratch / "summary.md"
            if summary.exists():
                console.add_to_summary(secrets.mask(summary.read_text("utf-8", "replace")))
    lock_writer.update(status="prepared" if context.options.shell else "passed", phase=None)


class _Execution:
    def __init__(
        self, context: RunContext, lock_writer: LockWriter, shell: Shell, machine: LocalMachine
    ) -> None:
        self._context = context
        self._job = context.job
        self._lock_writer = lock_writer
        self._shell = shell
        self._machine = machine
        self._through_slurm = slurm.goes_through_slurm(context.job, machine)
        self._installation: Installation | None = None
        self._cache = CompilerCache(context, shell) if context.job.compiler_cache else None

    def run(self) -> None:
        job, lock_writer, shell = self._job, self._lock_writer, self._shell
        leftovers = artifacts.wheels_before(self._context)
        allocation = slurm.Allocation()
        always = () if self._context.options.shell else job.always
        with then_always(always, shell, lock_writer, lambda: allocation.on_first_node):
            installation = self._install()
            # An unmanaged job may have no Python.
            python = installation.python or describe(sys.executable, os.environ)
            self._share_gpus_if_needed(installation.torch)

            if self._through_slurm:
                with self._step("allocation"):
                    allocation = slurm.allocate(job, shell)
            if self._context.options.shell:
                console.say("The job is prepared. Leave this shell to end it.")
                shell.open_for_user(f"({job.id}) \\W \\$ ")
                return
            run_tests = partial(self._run_tests, python.executable, allocation)
            if self._context.options.repeat > 1:
                repeat(run_tests, self._context, shell, lock_writer)
            else:
                run_tests(self._context.seed)
        pytest_results.save_collected(self._context)
        pytest_results.report_empty_runs(self._context)
        if job.artifacts:
            with self._step("artifacts"):
                version = python.version
                artifacts.collect(self._context, leftovers, version, installation.torch)

    def record_cache(self) -> None:
        if self._cache:
            with suppress(BrokenPipeError):  # it prints, and must not keep the job from ending
                self._lock_writer.update(cache=self._cache.finish())

    def record_environment(self) -> None:
        """Whatever the outcome. `run` may have installed packages too."""
        lock_writer, installation = self._lock_writer, self._installation
        lock_writer.update(steps=tuple(self._shell.times))
        lock_writer.record_tests(pytest_results.collect_runs(self._context))
        lock_writer.record_flaky(self._shell.flaky)
        lock_writer.record_settings(self._shell.env)
        if installation is None or installation.python is None:
            return
        lock_writer.update(python=installation.python.version, torch=installation.torch)
        with suppress(CclmatrixError):
            lock_writer.record_packages(installation.packages())
        if installation.torch is None and (version := lock_writer.lock.packages.get("torch")):
            lock_writer.update(torch=InstalledTorch(version=version))

    def release_cache(self) -> None:
        if self._installation:
            self._installation.close()

    def _run_tests(self, python: str, allocation: slurm.Allocation, seed: int) -> None:
        job, shell, options = self._job, self._shell, self._context.options
        shell.env[REPRODUCE_VARIABLE] = commands_to_reproduce(self._context, seed)[0]
        if options.repeat > 1:
            shell.env["CCL_SEED"] = str(seed)
            job = replace(job, run=tuple(replace(script, retry=None) for script in job.run))
        if options.shake:
            shell.env[SHAKE_VARIABLE] = str(seed)
            shell.env["PYTHONPATH"] = search_path_with_hook(shell.env)
        self._lock_writer.begin("smoke")
        for title, run in zip(numbered("smoke", len(job.smoke)), job.smoke, strict=True):
            with shell.step(title):
                name = f"{title} seed {seed}" if options.repeat > 1 else title
                self._smoke(name, run, python, allocation, seed)
        self._lock_writer.begin("run")
        if job.watch:
            run_watched(job, shell, self._context.paths.reports, allocation.on_first_node)
        else:
            shell.run_scripts("run", job.run, via=allocation.on_first_node)

    def _install(self) -> Installation:
        job, lock_writer, shell = self._job, self._lock_writer, self._shell
        received = artifacts.ReceivedArtifacts()
        if any(need.artifacts for need in self._context.needs):
            with self._step("needs"):
                received = artifacts.receive(self._context)
            lock_writer.update(
                wheels={path.name: sha256 for path, sha256 in received.wheels.items()},
                artifacts=received.hashes,
            )
        self._installation = installation = Installation(self._context, shell, received)
        has_torch = job.torch.request not in ("none", "unmanaged")

        lock_writer.begin("prepare")
        shell.run_scripts("prepare", job.prepare)
        lock_writer.begin("machine")
        lock_writer.update(hardware=preflight.look_at_machine(self._context, self._machine, shell))
        with self._step("python"):
            installation.provide_python()
            if not has_torch:
                installation.constrain()
        if has_torch:
            with self._step("torch"):
                installation.provide_torch(
                    () if self._through_slurm else self._machine.hardware.gpus
                )
        lock_writer.begin("setup")
        self._enable_cache(after_setup=False)
        shell.run_scripts("setup", job.setup)
        if job.setup:
            installation.follow_activation()
        self._enable_cache(after_setup=True)
        if received.wheels and job.torch.request != "unmanaged":
            with self._step("wheels"):
                installation.install_wheels()
        if has_torch:
            with self._step("check"):
                gpus = 0 if self._through_slurm else job.gpus
                options = self._context.options
                # Sharing GPUs depends on NCCL's version, so that must be known before the suite.
                suite_follows = bool(job.smoke and gpus) and not (
                    options.shell or options.share_gpus
                )
                installation.check_torch(gpus, suite_follows=suite_follows)
        installation.mark_complete()
        installation.discard_downloads()
        self.record_environment()
        return installation

    def _enable_cache(self, *, after_setup: bool) -> None:
        if self._cache and self._cache.waits_for_setup == after_setup:
            with self._shell.step("cache"):
                self._cache.enable()

    def _share_gpus_if_needed(self, torch: InstalledTorch | None) -> None:
        job, shell = self._job, self._shell
        if not (self._context.options.share_gpus and job.gpus and job.vendor):
            return
        gpus = len(self._machine.gpus[job.vendor].usable)
        if 0 < gpus < self._context.unshared_gpus:
            if torch:
                check_can_share(job.backend, torch.library)
            shell.env = with_shared_gpus(shell.env, gpus)
            shell.env["PYTHONPATH"] = search_path_with_hook(shell.env)  # for torchrun's ranks
            self._lock_writer.update(shared_gpus=gpus)
            console.say(f"{job.ranks} ranks share {gpus} GPU{'s' * (gpus > 1)}")

    def _smoke(
        self, title: str, run: SmokeRun, python: str, allocation: slurm.Allocation, seed: int
    ) -> None:
        supervisor = self._shell.supervisor
        report = self._context.paths.reports / title.replace(" ", "-")
        report.parent.mkdir(exist_ok=True)
        deadline = max(supervisor.seconds_left, 1)
        command = [*allocation.on_every_node, *module_command("cclmatrix"), "smoke"]
        command += [*smoke_flags(run), f"--seed={seed}", f"--python={python}"]
        command += [f"--deadline={deadline:.1f}", f"--logs={report}-logs"]
        command += [f"--json={report}.json", f"--junit={report}.xml"]
        supervisor.extend(_DIAGNOSIS_SECONDS)
        finished = self._shell.run(command)
        supervisor.extend(-_DIAGNOSIS_SECONDS)
        if finished.status and supervisor.seconds_left <= 0:
            raise TimedOut
        fields = read_report(Path(f"{report}.json"))
        if self._installation and self._installation.check_is_open:
            self._lock_writer.begin("check")
            self._installation.finish_check(self._job.gpus, fields)
            self._lock_writer.update(phase="smoke", torch=self._installation.torch)
        if finished.status:
            kind = CannotRunHere if finished.status == CannotRunHere.exit_status else CheckFailed
            raise kind(fields.get("summary") or str(finished))

    @contextmanager
    def _step(self, phase: Phase) -> Iterator[None]:
        self._lock_writer.begin(phase)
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


def _initial_env(context: RunContext) -> dict[str, str]:
    job, paths, variables = context.job, context.paths, context.variables
    env = git.trusting(context.root, variables.inherited)
    if _SUMMARY_VARIABLE in os.environ:
        env[_SUMMARY_VARIABLE] = str(paths.scratch / "summary.md")  # to be masked
    reserved = job.vendor.reserved_variables if job.vendor else ()
    return {
        # A build that is killed leaves a lock there, for which torch then waits for ever.
        "TORCH_EXTENSIONS_DIR": str(paths.scratch / "torch_extensions"),
        **env,
        "PYTHONUNBUFFERED": "1",
        "CCL_JOB": job.id,
        **{name: job.backend.name for name in BACKEND_VARIABLES if name not in reserved},
        "CCL_RANKS": str(job.ranks),
        "CCL_NODES": str(job.nodes),
        "CCL_SEED": str(context.seed),
        "CCL_SHARD": str(job.shard.number if job.shard else 1),
        "CCL_SHARDS": str(job.shard.count if job.shard else 1),
        **pytest_results.plugin_variables(context),
        ALLOW_BLIND_VARIABLE: job.allow_blind or "",
        "CCL_VARIANT": job.variant or "",
        "CCL_PYTHON_VERSION": job.python or "",
        "CCL_TOOLKIT_VERSION": job.toolkit.version if job.toolkit else "",
        "CCL_ARTIFACTS": str(paths.received),
        "CCL_OUTPUT": str(paths.output),
        **github_variables(context),
        **variables.public,
        **variables.secret,
    }
