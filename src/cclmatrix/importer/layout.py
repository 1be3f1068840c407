"""Arrange one workflow's drafts as targets and stages, each thing said once where it can be."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from cclmatrix.importer.drafts import Draft
from cclmatrix.importer.model import slug, unique
from cclmatrix.importer.rewrite import Data, Keys, NotImportable, listed, text_of
from cclmatrix.importer.variables import MATRIX_PREFIX

_AXES = ("variant", "runner", "cuda", "rocm", "python")
# What a target cannot vary. Rows that differ in one of these are separate stages.
_STAGE_ONLY = ("run", "timeout", "artifacts", "if-needs", "gpus", "watch")
_LONGEST_VARIANT = 34
_BACKEND_BY_TOOLKIT = {"cuda": "nccl", "rocm": "rccl"}


@dataclass(kw_only=True, eq=False)
class _Target:
    keys: Keys
    identity: Data
    first: Draft


@dataclass(kw_only=True, eq=False)
class _Stage:
    keys: Keys
    targets: dict[Draft, _Target] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Layout:
    keys: Keys  # `backend`, `targets` and `stages`
    stages_of: dict[str, list[str]]  # by the old job's key
    stages_on: list[set[str]]  # for each entry of `targets`
    advice: list[str]


def lay_out(
    jobs: dict[str, list[Draft]], taken: set[str], runner_name: Callable[[Keys], str]
) -> Layout:
    """`taken` has the names of the raw jobs."""
    every = [draft for drafts in jobs.values() for draft in drafts]
    backends = {draft.backend for draft in every}
    backend = "auto" if len(backends) > 1 or all(map(_backend_follows, every)) else every[0].backend
    targets: list[_Target] = []
    stages: dict[str, _Stage] = {}
    stages_of: dict[str, list[str]] = {}
    for key, drafts in jobs.items():
        groups = _grouped(drafts, lambda draft: [draft.keys.get(name) for name in _STAGE_ONLY])
        names = _distinct_names([group[0] for group in groups]) if len(groups) > 1 else [""]
        for group, suffix in zip(groups, names, strict=True):
            name = unique(
                "-".join(filter(None, [key, suffix])),
                {*stages, *taken, *jobs} - {key} | set(stages),
            )
            stages[name] = stage = _Stage(keys=common_keys([draft.keys for draft in group]))
            stages_of.setdefault(key, []).append(name)
            for draft in group:
                own = {"runner": runner_name(draft.runner), **draft.target}
                if backend == "auto" and not _backend_follows(draft):
                    own["backend"] = draft.backend
                own |= without_keys(draft.keys, stage.keys)
                stage.targets[draft] = _shared_target(own, draft, len(drafts) > 1, targets)
    _name_variants(targets)
    for stage in stages.values():
        _add_needs(stage, stages, stages_of, targets)
        if set(stage.targets.values()) != set(targets):
            stage.keys["only"] = _selectors(set(stage.targets.values()), targets)
    entries = [
        (t.keys, {name for name, s in stages.items() if t in s.targets.values()}) for t in targets
    ]
    for axis in ("python", "cuda", "rocm", "runner"):
        entries = _multiplied(entries, axis)
    return Layout(
        keys={
            "backend": backend,
            "targets": [keys for keys, _ in entries],
            "stages": {n: s.keys for n, s in stages.items()},
        },
        stages_of=stages_of,
        stages_on=[names for _, names in entries],
        advice=list(dict.fromkeys(draft.advice for draft in every if draft.advice)),
    )


def common_keys(layers: list[Keys]) -> Keys:
    """The keys, and the variables, that have one value in all the layers."""
    first, *others = layers
    common = {k: v for k, v in first.items() if all(k in o and o[k] == v for o in others)}
    if (
        "env" in first
        and "env" not in common
        and (env := common_keys([each.get("env", {}) for each in layers]))
    ):
        common["env"] = env
    return common


def without_keys(layer: Keys, common: Keys) -> Keys:
    rest = {key: value for key, value in layer.items() if key not in common}
    env = {k: v for k, v in layer.get("env", {}).items() if k not in common.get("env", {})}
    return {**rest, "env": env} if env else rest


def _grouped(drafts: Iterable[Draft], key: Callable[[Draft], Data]) -> list[list[Draft]]:
    groups: dict[str, list[Draft]] = {}
    for draft in drafts:
        groups.setdefault(repr(key(draft)), []).append(draft)
    return list(groups.values())


def _backend_follows(draft: Draft) -> bool:
    """Whether `backend: auto` gives the draft's own."""
    implied = (
        backend for toolkit, backend in _BACKEND_BY_TOOLKIT.items() if toolkit in draft.target
    )
    return draft.backend == next(implied, "gloo")


def _shared_target(keys: Keys, draft: Draft, is_a_row: bool, targets: list[_Target]) -> _Target:
    """Jobs with the same row share a target, even where they read different values from it."""
    env = keys.get("env", {})
    others = {name: value for name, value in env.items() if not name.startswith(MATRIX_PREFIX)}
    identity = ({**keys, "env": others}, draft.row.values if is_a_row else {})
    for target in targets:
        known = target.keys.get("env", {})
        if target.identity == identity and all(
            known.get(name, env[name]) == env[name] for name in env
        ):
            if env:
                target.keys["env"] = {**known, **env}
            return target
    targets.append(_Target(keys=keys, identity=identity, first=draft))
    return targets[-1]


def _name_variants(targets: list[_Target]) -> None:
    """Give a variant's name to each target that its runner and its versions do not pick out."""
    groups: dict[Data, list[_Target]] = {}
    for target in targets:
        groups.setdefault(tuple(target.keys.get(axis) for axis in _AXES), []).append(target)
    for group in groups.values():
        if len(group) > 1:
            for target, name in zip(
                group, _distinct_names([each.first for each in group]), strict=True
            ):
                target.keys |= {"variant": name} if name else {}
    for target in targets:
        # A selector cannot ask for a target that has no `cuda`, say.
        if any(
            _matches(other, _whole_selector(target)) for other in targets if other is not target
        ):
            taken = {other.keys.get("variant", "default") for other in targets}
            target.keys["variant"] = unique(_short(target.first.row.job.key), taken)


def _distinct_names(drafts: list[Draft]) -> list[str]:
    """Short names from what differs between the rows. One may be empty."""
    keys = list(dict.fromkeys(key for draft in drafts for key in draft.row.values))
    keys.sort(key=lambda key: not re.search(r"name|type|kind|label|suite", key))
    columns = [[_word(key, draft.row.values.get(key)) for draft in drafts] for key in keys]
    columns.append(
        [
            text_of(draft.target.get("container")).rpartition("/")[2].rpartition(":")[2]
            for draft in drafts
        ]
    )
    columns.append([draft.row.job.key for draft in drafts])
    columns = [column for column in columns if len(set(column)) > 1]
    # A long value, such as a list of flags, may differ in its first words already.
    columns += [["-".join(slug(word).split("-")[:3]) for word in column] for column in columns]
    choices = (
        [slug("-".join(words)) for words in zip(*chosen, strict=True)]
        for size in (1, 2, 3)
        for chosen in itertools.combinations(columns[:16], size)
    )
    distinct = (
        names for names in choices if len({name or "default" for name in names}) == len(names)
    )
    for names in distinct:
        if max(map(len, names)) <= _LONGEST_VARIANT:
            return names
    taken: dict[str, None] = {}
    for index in range(len(drafts)):
        taken[unique(_short(columns[0][index] if columns else "") or "row", taken)] = None
    return list(taken)


def _word(key: str, value: Data) -> str:
    if isinstance(value, dict):
        return _word(key, value.get("name", next(iter(value.values()), None)))
    if isinstance(value, bool):
        return key * value
    return f"{key}{value}" if isinstance(value, int) else "-".join(map(text_of, listed(value)))


def _short(text: str) -> str:
    return slug(slug(text)[: _LONGEST_VARIANT - 4])


def _whole_selector(target: _Target) -> Keys:
    own = {"variant": "default", **target.keys}
    return {axis: [own[axis]] for axis in _AXES if axis in own}


def _matches(target: _Target, selector: Keys) -> bool:
    own = {"variant": "default", **target.keys}
    return all(own.get(axis) in values for axis, values in selector.items())


def _selectors(wanted: set[_Target], targets: list[_Target]) -> list[Keys]:
    """As few and as short as pick the wanted targets, and no other."""
    ordered = [target for target in targets if target in wanted]

    def candidates(chosen: list[_Target]) -> Iterator[Keys]:
        wholes = list(map(_whole_selector, chosen))
        axes = [axis for axis in _AXES if all(axis in whole for whole in wholes)]
        for size in range(1, len(axes) + 1):
            selectors = (
                {axis: list(dict.fromkeys(whole[axis][0] for whole in wholes)) for axis in picked}
                for picked in itertools.combinations(axes, size)
            )
            yield from sorted(
                selectors,
                key=lambda each: (
                    sum(map(len, each.values())),
                    "default" in each.get("variant", ()),
                ),
            )

    def best(chosen: list[_Target]) -> Keys | None:
        exact = (
            s for s in candidates(chosen) if all(t in wanted for t in targets if _matches(t, s))
        )
        return next(exact, None)

    if whole := best(ordered):
        return [whole]
    selectors: list[Keys] = []
    for target in ordered:
        if not any(_matches(target, selector) for selector in selectors):
            selectors.append(best([target]) or _whole_selector(target))
    return selectors


def _add_needs(
    stage: _Stage,
    stages: dict[str, _Stage],
    stages_of: dict[str, list[str]],
    targets: list[_Target],
) -> None:
    needs = list(dict.fromkeys(need for draft in stage.targets for need in draft.row.needs))
    names = [name for need in needs for name in stages_of.get(need, [need])]
    for name in [name for name in names if name in stages]:
        needed = stages[name]
        wanted: dict[_Target, Data] = {}
        for draft, target in stage.targets.items():
            source = next((t for d, t in needed.targets.items() if d.row is draft.source), None)
            is_the_only = (
                list(needed.targets.values()) == [target] and "artifacts" not in needed.keys
            )
            if source is target or is_the_only:
                wanted[target] = None
            else:
                wanted[target] = _selectors({source}, targets)[0] if source else "all"
        if len(set(map(repr, wanted.values()))) == 1:
            if choice := next(iter(wanted.values())):
                stage.keys.setdefault("needs-on", {})[name] = choice
            continue
        for target, choice in wanted.items():
            if choice and target.keys.setdefault("needs-on", {}).setdefault(name, choice) != choice:
                raise NotImportable(f"two jobs on one target need different rows of '{name}'")
    if names:
        stage.keys["needs"] = names


def _multiplied(entries: list[tuple[Keys, set[str]]], axis: str) -> list[tuple[Keys, set[str]]]:
    """Join the targets that differ in `axis` alone into one entry with a list."""
    result: list[tuple[Keys, set[str]]] = []
    for keys, stages in entries:
        for known, its_stages in result:
            if axis in known and axis in keys and {**known, axis: None} == {**keys, axis: None}:
                known[axis] = [*listed(known[axis]), *listed(keys[axis])]
                its_stages.update(stages)
                break
        else:
            result.append((dict(keys), set(stages)))
    return result
