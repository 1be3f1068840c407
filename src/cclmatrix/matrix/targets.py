"""Look up named targets, multiply their lists into single targets, and apply `exclude`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from cclmatrix.backends import BACKENDS, GLOO, VENDORS, Backend, toolkit_keys
from cclmatrix.errors import Place, did_you_mean
from cclmatrix.matrix.plan import Toolkit, Torch
from cclmatrix.matrix.project_model import ProjectSpec
from cclmatrix.matrix.section import Faults
from cclmatrix.matrix.values import ONLY_BUILD
from cclmatrix.matrix.workflow_model import SelectorSpec, StageSpec, TargetSpec, WorkflowSpec

MAX_JOBS = 5000  # of one workflow
DEFAULT_VARIANT = "default"  # adds nothing to the id
ALL_TARGETS = "all"  # in `needs-on`
_AXES = tuple(dict.fromkeys(("use", "runner", *SelectorSpec.model_fields)))
_TORCH_INDEX = "https://download.pytorch.org/whl"


@dataclass(frozen=True, kw_only=True, eq=False)
class Target:
    spec: TargetSpec  # with the keys of the named target that it uses
    layers: tuple[TargetSpec, ...]  # that named target, and this one as written
    use: str | None
    runner: str
    toolkits: Mapping[str, str | None]  # by each vendor's key; at most one is set
    python: str | None
    torch: str
    variant: str

    @property
    def toolkit(self) -> Toolkit | None:
        for vendor in VENDORS:
            if version := self.toolkits[vendor.toolkit]:
                return Toolkit(vendor=vendor, version=version.removeprefix(ONLY_BUILD))
        return None

    def value(self, axis: str) -> str | None:
        return self.toolkits[axis] if axis in self.toolkits else getattr(self, axis)

    @property
    def backend(self) -> Backend:
        if self.spec.backend:
            return BACKENDS[self.spec.backend]
        vendor = self.toolkit and self.toolkit.vendor
        return next((each for each in BACKENDS.values() if each.vendor is vendor), GLOO)

    @property
    def id_suffix(self) -> str:
        parts = (
            self.toolkit.vendor.toolkit + self.toolkit.version if self.toolkit else None,
            self.python and f"py{self.python}",
            self.torch if self.torch != "unmanaged" else None,
            self.variant if self.variant != DEFAULT_VARIANT else None,
        )
        return "-".join(filter(None, parts)) or self.torch

    @property
    def indexes(self) -> tuple[str, ...]:
        if not Torch(request=self.torch).from_index:
            return ()
        tag = self.toolkit.wheel_tag if self.toolkit else "cpu"
        if self.torch == "nightly" or ".dev" in self.torch:
            tag = f"nightly/{tag}"
        elif self.torch == "test" or "rc" in self.torch:
            tag = f"test/{tag}"
        return self.spec.index or (f"{_TORCH_INDEX}/{tag}",)

    def matches(self, selector: SelectorSpec) -> bool:
        wanted = ((self.value(axis), getattr(selector, axis)) for axis in _AXES)
        return all(value in values for value, values in wanted if values)


_Row = tuple[TargetSpec, tuple[TargetSpec, ...]]  # a target's `spec` and `layers`


def expand_targets(spec: WorkflowSpec, project: ProjectSpec, faults: Faults) -> list[Target]:
    rows = [
        row for each in spec.targets for row in _rows(each, each.place(), spec, project, faults)
    ]
    count = sum(math.prod(map(len, _axes(row).values())) for row, _ in rows)
    count *= max(sum(stage.shards for stage in spec.stages.values()), 1)
    if count > MAX_JOBS:
        cause = f"the lists multiply to {count} jobs, past the limit of {MAX_JOBS} in one file."
        faults.drop(spec.place("targets"), cause)
        return []
    usable = [row for row in rows if _can_work(row[0], spec, project.runners, faults)]
    targets = [target for row in usable for target in _multiply(*row)]
    complete = len(spec.targets) <= len(usable) == len(rows) > 0
    complete = complete and all(row.is_complete for row, _ in rows)
    excluded = matched_by(spec.exclude, targets, "exclude", faults, all_known=complete)
    return [target for target in targets if target not in excluded]


def own_target(
    stage: StageSpec, spec: WorkflowSpec, project: ProjectSpec, faults: Faults
) -> Target | None:
    """The target of a `once` stage. Unless it says otherwise, it has no torch."""
    assert stage.once
    place = stage.place("once")
    rows = _rows(stage.once, place, spec, project, faults)
    if not rows:
        return None
    row, layers = rows[0]
    if len(rows) > 1 or any(len(values) > 1 for values in _axes(row).values()):
        faults.drop(place, "a `once` stage is one job, so each key of its target takes one value.")
        return None
    if not (stage.runner or row.runner):
        faults.missing(place, "a `once` stage runs on no target's runner. Give it a `runner`.")
        faults.incomplete = True
        return None
    wants_torch = row.use or row.index or stage.smoke or next(_multiply(row, layers)).toolkit
    row = row.with_values(
        place,
        runner=(stage.runner,) if stage.runner else row.runner,
        torch=row.torch or ("stable" if wants_torch else "none",),
    )
    return next(_multiply(row, layers)) if _can_work(row, spec, project.runners, faults) else None


def _rows(
    row: TargetSpec, place: Place, spec: WorkflowSpec, project: ProjectSpec, faults: Faults
) -> list[_Row]:
    """`row` over each named target that it uses, with the workflow's backend."""
    rows: list[_Row] = [] if row.use else [(row.with_values(place), (row,))]
    for position, name in enumerate(row.use):
        if named := project.targets.get(name):
            rows.append((row.with_values(place, named, use=(name,)), (named, row)))
        else:
            hint = did_you_mean(name, project.targets)
            cause = f"unknown target '{name}'.{hint} Named targets are in matrix/project.yaml."
            faults.drop(row.place("use", position), cause)
    backend = spec.backend or project.defaults.backend
    backend = None if backend == "auto" else backend
    return [(each.with_values(place, backend=each.backend or backend), by) for each, by in rows]


def matched_by(
    selectors: Iterable[SelectorSpec],
    targets: list[Target],
    key: str,
    faults: Faults,
    *,
    all_known: bool = False,
) -> set[Target]:
    """The targets that any selector picks. One that picks none is a mistake."""
    matched: set[Target] = set()
    for selector in selectors:
        picked = {target for target in targets if target.matches(selector)}
        if not selector.model_fields_set:
            faults.missing(selector.place(), f"an empty `{key}` entry would match every target.")
        elif not picked:
            why = _why_no_match(selector, targets)
            cause = f"this `{key}` entry matches no target: {why}"
            faults.missing(selector.place(), cause, certain=all_known)
            faults.incomplete |= key == "only"
        else:
            matched |= picked
    return matched


def check_runner(name: str, place: Place, runners: Collection[str], faults: Faults) -> bool:
    if name not in runners:
        hint = did_you_mean(name, runners)
        faults.drop(place, f"unknown runner '{name}'.{hint} Runners are in matrix/project.yaml.")
    return name in runners


def check_variant(name: str, place: Place, spec: WorkflowSpec, faults: Faults) -> None:
    if spec.variants and name not in (*spec.variants, DEFAULT_VARIANT):
        faults.drop(place, f"unknown variant '{name}'.{did_you_mean(name, spec.variants)}")


def _axes(row: TargetSpec) -> dict[str, tuple[str | None, ...]]:
    defaults = {"torch": "stable", "variant": DEFAULT_VARIANT}
    return {axis: getattr(row, axis) or (defaults.get(axis),) for axis in _AXES}


def _multiply(row: TargetSpec, layers: tuple[TargetSpec, ...]) -> Iterator[Target]:
    for values in itertools.product(*_axes(row).values()):
        axes = dict(zip(_AXES, values, strict=True))
        toolkits = {vendor.toolkit: axes.pop(vendor.toolkit) for vendor in VENDORS}
        yield Target(spec=row, layers=layers, toolkits=toolkits, **axes)  # type: ignore[arg-type]


def _can_work(
    row: TargetSpec, spec: WorkflowSpec, runners: Collection[str], faults: Faults
) -> bool:
    errors_before = len(faults.errors)
    if not row.runner:
        faults.missing(row.place("runner"), "the key 'runner' is missing.", certain=row.is_complete)
        faults.incomplete = True
    for position, name in enumerate(row.runner):
        check_runner(name, row.place("runner", position), runners, faults)
    for position, name in enumerate(row.variant):
        check_variant(name, row.place("variant", position), spec, faults)
    _check_toolkit(row, faults)
    has_toolkit = row.is_complete or any(getattr(row, vendor.toolkit) for vendor in VENDORS)
    return bool(row.runner and has_toolkit) and len(faults.errors) == errors_before


def _check_toolkit(row: TargetSpec, faults: Faults) -> None:
    backend = BACKENDS[row.backend] if row.backend else GLOO  # Gloo suits any toolkit
    given = [vendor for vendor in VENDORS if getattr(row, vendor.toolkit)]
    from_index = any(Torch(request=torch).from_index for torch in row.torch or ("stable",))
    index_is_implied = from_index and not row.index
    for vendor in given:
        if backend.vendor not in (None, vendor):
            assert backend.vendor
            faults.drop(
                row.place(vendor.toolkit),
                f"`{vendor.toolkit}` cannot work here: {backend.title} runs on "
                f"{backend.vendor.name} GPUs. Use `{backend.vendor.toolkit}`.",
            )
    if len(given) > 1 and not backend.vendor:
        faults.drop(
            row.place(given[1].toolkit), f"a target has {toolkit_keys(given[:2])}, not both."
        )
    if backend.vendor and not given and index_is_implied:
        faults.missing(
            row.place(),
            f"this {backend.title} target needs `{backend.vendor.toolkit}`, "
            "or it would get torch's CPU build.",
            certain=row.is_complete,
        )
        faults.incomplete = True
    if row.index and not from_index:
        faults.refuse(row.place("index"), "`index` has no use: this target installs no torch.")
    for vendor in (vendor for vendor in given if not vendor.wheel_tag_has_dots):
        for position, version in enumerate(getattr(row, vendor.toolkit)):
            if index_is_implied and version.count(".") > 1:
                faults.refuse(
                    row.place(vendor.toolkit, position),
                    f"torch has no index for {vendor.toolkit_title} {version}. Write "
                    f"`{vendor.toolkit}: {version.rpartition('.')[0]}`, and "
                    f"`image-version: {version}` for the image.",
                )


def _why_no_match(selector: SelectorSpec, targets: list[Target]) -> str:
    for axis in _AXES:
        wanted = getattr(selector, axis)
        present = sorted(filter(None, {target.value(axis) for target in targets}))
        if wanted and not set(wanted) & set(present):
            hint = did_you_mean(wanted[0], present)
            return f"none has {axis} {' or '.join(wanted)}.{hint}"
    return "none has these values together."
