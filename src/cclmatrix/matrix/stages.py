"""Check the stages, and work out the ranks, GPUs and smoke runs that each has on a target."""

from __future__ import annotations

import re
from dataclasses import dataclass

from cclmatrix.backends import BACKENDS, VENDORS, Backend, toolkit_keys
from cclmatrix.errors import Place, did_you_mean
from cclmatrix.matrix.plan import Runner, SmokeRun
from cclmatrix.matrix.section import Faults
from cclmatrix.matrix.targets import Target, check_variant
from cclmatrix.matrix.workflow_model import SmokeSpec, StageSpec, WorkflowSpec
from cclmatrix.ranks.spec import DEFAULT_RANKS

MAX_STAGES = 200
_COMMAND = re.compile(r"^\s*[^\s#]", re.MULTILINE)  # a line that is neither blank nor a comment
_NOT_WITH_ONCE = {
    "shards": "is one job",
    "variant": "has no target's variant to replace",
    "extras": "installs no wheels: they are in $CCL_ARTIFACTS/<job id>/",
}


def stages_of(spec: WorkflowSpec, faults: Faults) -> dict[str, StageSpec]:
    if not spec.stages and spec.targets:
        return {"test": StageSpec.model_construct(smoke=(SmokeSpec.model_construct(),))}
    if len(spec.stages) + len(spec.jobs) > MAX_STAGES:
        faults.drop(spec.place("stages"), f"more stages than the limit of {MAX_STAGES}.")
        return {}
    for name, stage in spec.stages.items():
        _check_work(name, stage, spec.place("stages", name), faults)
        if stage.variant:
            check_variant(stage.variant, stage.place("variant"), spec, faults)
        if "if_needs" in stage.model_fields_set and not stage.needs:
            faults.missing(stage.place("if-needs"), "`if-needs` has no use without `needs`.")
        for key in stage.model_fields_set & _NOT_WITH_ONCE.keys() if stage.once else ():
            faults.refuse(stage.place(key), f"a `once` stage {_NOT_WITH_ONCE[key]}.")
        if stage.shards > 1 and not (stage.run or stage.always):
            faults.missing(stage.place("shards"), "`shards` splits the tests of `run`. Give one.")
    return spec.stages


def _check_work(name: str, stage: StageSpec, place: Place, faults: Faults) -> None:
    """A stage that runs nothing would pass, and be counted as a test."""
    empty = [n for n, script in enumerate(stage.run) if not _COMMAND.search(script.run)]
    scripts = [*stage.run, *stage.always]
    if empty:  # the work may be in these
        scripts += [*stage.prepare, *stage.setup]
    has_steps = stage.first or stage.before or stage.after
    has_files = empty and stage.artifacts
    if not (stage.smoke or has_steps or has_files or any(_COMMAND.search(s.run) for s in scripts)):
        why = ": its `run` is empty" if empty else ""
        faults.missing(
            place, f"the stage '{name}' does nothing{why}. Give it `run`, or `smoke: true`."
        )
        return
    for position in empty:
        faults.warn(stage.place("run", position), "this script is empty.")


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
    elif device != "cpu" and device != (vendor and vendor.device) and target.indexes:
        keys = toolkit_keys(each for each in VENDORS if each.device == device)
        faults.missing(spec.place("device"), f"'{device}' needs a target with {keys}.")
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
    return -(-DEFAULT_RANKS // stage.nodes) * stage.nodes


def _nearest_place(stage: StageSpec, target: Target) -> Place:
    return stage.place("ranks") if stage.ranks else target.spec.place("runner")
