"""The order of stages, and the ranks, GPUs and smoke runs that a stage has on a target."""

from __future__ import annotations

from dataclasses import dataclass

from cclmatrix.backends import BACKENDS, Backend
from cclmatrix.errors import Place, did_you_mean
from cclmatrix.matrix.plan import Runner, SmokeRun
from cclmatrix.matrix.section import Faults
from cclmatrix.matrix.targets import Target
from cclmatrix.matrix.workflow_model import SmokeSpec, StageSpec, WorkflowSpec

MAX_STAGES = 200
_CPU_RANKS = 4


def ordered_stages(spec: WorkflowSpec, faults: Faults) -> dict[str, StageSpec]:
    """The stages in the file's order, except that each comes after those that it needs."""
    if not spec.stages:
        return {"test": StageSpec.model_construct(smoke=(SmokeSpec.model_construct(),))}
    if len(spec.stages) > MAX_STAGES:
        faults.drop(spec.place("stages"), f"more stages than the limit of {MAX_STAGES}.")
        return {}
    ordered: dict[str, StageSpec] = {}

    def visit(name: str, chain: list[str]) -> None:
        if name in ordered:
            return
        stage, chain = spec.stages[name], [*chain, name]
        for position, need in enumerate(stage.needs):
            place = stage.place("needs", position)
            if need not in spec.stages:
                faults.drop(place, f"unknown stage '{need}'.{did_you_mean(need, spec.stages)}")
            elif need in chain:
                cycle = " -> ".join([*chain[chain.index(need) :], need])
                faults.drop(place, f"`needs` forms a cycle: {cycle}.")
            else:
                visit(need, chain)
        ordered[name] = stage

    for name, stage in spec.stages.items():
        visit(name, [])
        if not (stage.smoke or stage.run or stage.before or stage.after):
            cause = f"the stage '{name}' does nothing. Give it `run`, or `smoke: true`."
            faults.missing(spec.place("stages", name), cause)
    return ordered


@dataclass(frozen=True, kw_only=True)
class Resources:
    smoke: tuple[SmokeRun, ...]
    ranks: int
    gpus: int


def resources_of(
    stage: StageSpec, target: Target, backend: Backend, runner: Runner, faults: Faults
) -> Resources:
    if stage.nodes > 1 and not runner.slurm:
        cause = f"several nodes need `launcher: slurm`, which the runner '{runner.name}' lacks."
        faults.refuse(stage.place("nodes"), cause)
    if stage.smoke and target.torch == "none":
        cause = "the smoke suite needs torch. Give this target a stage with `run` and no `smoke`."
        faults.missing(target.spec.place("torch"), cause)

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
            faults.missing(
                place,
                f"this needs {gpus} GPU{'s' * (gpus > 1)}, one for each rank, but the runner "
                f"'{runner.name}' has {runner.gpus}. Its `gpus` is in matrix/project.yaml.",
                certain=runner.gpus > 0,
            )
    default_ranks = runner.gpus * stage.nodes if on_gpus else _cpu_ranks(stage)
    return Resources(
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
        faults.missing(spec.place("backend"), cause)
    elif device != "cpu" and not vendor and target.indexes:
        faults.missing(spec.place("device"), f"'{device}' needs a target with `cuda` or `rocm`.")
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
