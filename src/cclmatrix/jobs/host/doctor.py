"""What this machine has, and which of a plan's jobs it can run."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from cclmatrix.errors import BadInput
from cclmatrix.jobs.host.machine import LocalMachine, free_disk
from cclmatrix.jobs.host.preflight import describe_holders, why_disk_is_short
from cclmatrix.jobs.host.requirements import what_is_lacking
from cclmatrix.jobs.install.interpreter import Interpreter
from cclmatrix.jobs.install.pythons import all_pythons
from cclmatrix.jobs.state.paths import state_folder
from cclmatrix.matrix.load import load_plan
from cclmatrix.matrix.plan import Job, Plan
from cclmatrix.matrix.root import find_root
from cclmatrix.report import console


@dataclass(frozen=True, kw_only=True)
class JobStatus:
    id: str
    lacks: list[str]
    notes: list[str]


class DoctorReport:
    def __init__(self, plan: Plan | None) -> None:
        self._machine = LocalMachine()
        state = state_folder(plan.root if plan else Path.cwd(), None)
        self._pythons = all_pythons(os.environ, state)
        self._state = state
        self._free_disk = free_disk(state)
        self._holders = {v: self._machine.gpu_processes(v, os.environ) for v in self._machine.gpus}
        self._jobs: dict[str, JobStatus] = {}
        for job in plan.jobs.values() if plan else ():
            self._jobs[job.id] = self._status(job)

    def show(self) -> None:
        console.table(("This machine", ""), self._machine_rows())
        if self._jobs:
            console.say()
            console.table(
                ("Job", "Runs here", ""),
                (
                    (job.id, "no" if job.lacks else "yes", "; ".join(job.lacks or job.notes))
                    for job in self._jobs.values()
                ),
            )

    def as_json(self) -> dict[str, object]:
        holders = [each for found in self._holders.values() for each in found or ()]
        is_known = all(found is not None for found in self._holders.values())
        usage = {
            "free_disk": self._free_disk,
            "gpu_processes": tuple(holders) if holders or is_known else None,
        }
        return {
            "hardware": self._machine.hardware.model_copy(update=usage).model_dump(),
            "pythons": [
                {"version": python.version, "path": python.executable, "torch": python.has_torch}
                for python in self._pythons
            ],
            "engine": self._machine.engine.program,
            "slurm": self._machine.has_slurm,
            "jobs": [{**asdict(job), "runs": not job.lacks} for job in self._jobs.values()],
        }

    def _machine_rows(self) -> Iterator[Sequence[str]]:
        machine, hardware = self._machine, self._machine.hardware
        yield "System", f"{hardware.system}, {hardware.architecture}, {hardware.cpus} CPUs"
        for vendor, inventory in machine.gpus.items():
            driver = inventory.usable[0].driver if inventory.usable else None
            yield (
                f"{vendor.name} GPUs",
                f"{inventory}, driver {driver}" if driver else str(inventory),
            )
            if (holders := self._holders[vendor]) is None:
                yield "", "the driver does not say whether they are in use"
            yield from (("", describe_holders([holder])) for holder in holders or ())
        yield "Disk", f"{self._free_disk / 1e9:.1f} GB free for {self._state}"
        free = machine.shared_memory
        yield "Shared memory", "no /dev/shm" if free is None else f"{free >> 20} MiB free"
        engine = machine.engine
        yield "Containers", engine.detail if engine.program else f"no engine: {engine.detail}"
        yield "Slurm", "on PATH" if machine.has_slurm else "not on PATH"
        for position, python in enumerate(self._pythons):
            yield "" if position else "Pythons", _python_row(python)

    def _status(self, job: Job) -> JobStatus:
        lacks = what_is_lacking(job, self._machine)
        if not lacks:
            lacks = [f"its need {need} cannot" for need in job.needs if self._jobs[need].lacks]
        notes = [f"disabled in CI: {job.disabled}"] if job.disabled else []
        if not job.container and not any(python.satisfies(job.python) for python in self._pythons):
            notes.append(f"Python {job.python} is not here: conda or uv will fetch it")
        if shortage := why_disk_is_short(job, self._free_disk):
            notes.append(shortage)
        if job.gpus and job.vendor and self._holders[job.vendor]:
            notes.append("other processes hold GPU memory")
        return JobStatus(id=job.id, lacks=lacks, notes=notes)


def _python_row(python: Interpreter) -> str:
    return f"{python.version:<8} {python.executable}{' (has torch)' if python.has_torch else ''}"


def run_doctor(*, as_json: bool) -> None:
    plan, broken_matrix = None, None
    try:
        plan = load_plan() if find_root() else None
    except BadInput as error:
        broken_matrix = error  # the machine is still shown
    report = DoctorReport(plan)
    if as_json:
        console.say(console.json_text(report.as_json()))
    else:
        report.show()
    if broken_matrix:
        raise broken_matrix
    if plan is None and not as_json:
        console.say("\nThere is no matrix here, and so no jobs. `cclmatrix init` writes one.")
