"""Put stages in the order of their `needs`."""

from __future__ import annotations

from cclmatrix.errors import did_you_mean
from cclmatrix.matrix.faults import Faults
from cclmatrix.matrix.workflow_model import SmokeSpec, StageSpec, WorkflowSpec

MAX_STAGES = 200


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
            faults.miss(spec.place("stages", name), cause)
    return ordered
