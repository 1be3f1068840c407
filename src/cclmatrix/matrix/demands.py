"""How many ranks and GPUs a stage asks of its runner, and the smoke runs that use them."""

from __future__ import annotations

from dataclasses import dataclass

from cclmatrix.backends import BACKENDS, Backend
from cclmatrix.errors import Place, did_you_mean
from cclmatrix.matrix.faults import Faults
from cclmatrix.matrix.plan import Runner, SmokeRun
from cclmatrix.matrix.targets import Target
from cclmatrix.matrix.workflow_model import SmokeSpec, StageSpec

_CPU_RANKS = 4


@dataclass(frozen=True, kw_only=True)
class Demands:
    smoke: tuple[SmokeRun, ...]
    ranks: int
    gpus: int


def demands_of(
    stage: StageSpec, target: Target, backend: Backend, runner: Runner, faults: Faults
) -> Demands:
    if stage.nodes > 1 and not runner.slurm:
        cause = f"several nodes need `launcher: slurm`, which the runner '{runner.name}' lacks."
        faults.refuse(stage.place("nodes"), cause)
    if stage.smoke and target.torch == "none":
        cause = "the smoke suite needs torch. Give this target a stage with `run` and no `smoke`."
        faults.miss(target.spec.place("torch"), cause)

    on_gpus = bool(runner.gpus and (backend.vendor or target.toolkit))
    # A build compiles for GPUs without touching one.
    wanted = [(1 if on_gpus and not stage.artifacts and not stage.smoke else 0, stage.place())]
    if stage.gpus is not None:
        wanted = [(stage.gpus, stage.place("gpus"))]
    elif stage.ranks and backend.vendor and on_gpus:
        wanted = [(stage.ranks // stage.nodes, stage.place("ranks"))]

    runs = []
    for spec in stage.smoke:
        run = _smoke_run(spec, stage, target, backend, runner, faults)
        place = spec.place("ranks") if spec.ranks else _nearest_place(stage, target)
        if run.ranks % stage.nodes:
            faults.refuse(place, f"{run.ranks} ranks do not divide among {stage.nodes} nodes.")
        if run.device != "cpu":
            wanted.append((run.ranks // stage.nodes, place))
        runs.append(run)

    for gpus, place in wanted:
        if gpus > runner.gpus:
            faults.miss(
                place,
                f"this needs {gpus} GPU{'s' * (gpus > 1)}, one for each rank, but the runner "
                f"'{runner.name}' has {runner.gpus}. Its `gpus` is in matrix/project.yaml.",
                certain=runner.gpus > 0,
            )
    default_ranks = runner.gpus * stage.nodes if on_gpus else _cpu_ranks(stage)
    return Demands(
        smoke=tuple(runs),
        ranks=stage.ranks or (runs[0].ranks if runs else default_ranks),
        gpus=max(gpus for gpus, _ in wanted),
    )


def _smoke_run(
    spec: SmokeSpec,
    stage: StageSpec,
    target: Target,
    default: Backend,
    runner: Runner,
    faults: Faults,
) -> SmokeRun:
    name = spec.backend or default.name
    known = BACKENDS.get(name.lower())
    vendor = target.toolkit.vendor if target.toolkit else default.vendor
    device = spec.device or (known or default).device
    if not known and not spec.import_:
        hint = did_you_mean(name, BACKENDS) or " A backend of your own needs `import`."
        faults.refuse(spec.place("backend"), f"unknown backend '{name}'.{hint}")
    elif known and known.vendor and device != known.device:
        faults.refuse(spec.place("device"), f"{known.title} does not run on '{device}'.")
    elif known and known.vendor not in (None, vendor):
        assert known.vendor
        cause = f"{known.title} needs a target with `{known.vendor.toolkit}`."
        faults.miss(spec.place("backend"), cause)
    elif device != "cpu" and not vendor and target.indexes:
        faults.miss(spec.place("device"), f"'{device}' needs a target with `cuda` or `rocm`.")
    default_ranks = _cpu_ranks(stage) if device == "cpu" else max(runner.gpus, 1) * stage.nodes
    return SmokeRun(
        backend=known.name if known else name,
        device=device,
        ranks=spec.ranks or stage.ranks or default_ranks,
        level=spec.level,
        timeout=spec.timeout,
        imports=spec.import_,
        cases=spec.cases,
    )


def _cpu_ranks(stage: StageSpec) -> int:
    return -(-_CPU_RANKS // stage.nodes) * stage.nodes


def _nearest_place(stage: StageSpec, target: Target) -> Place:
    return stage.place("ranks") if stage.ranks else target.spec.place("runner")
