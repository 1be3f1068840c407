"""Move what stages share up to their file, and what files share to project.yaml."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile

from cclmatrix.importer.layout import common_keys, without_keys
from cclmatrix.importer.model import slug, unique
from cclmatrix.importer.rewrite import Data, Keys, listed, mapping, text_of

_LAYER_KEYS = ("shell", "checkout", "env", "first", "before", "after", "always", "permissions")
# Each with what it is when nothing sets it.
_FILE_SETTINGS = {
    "backend": None,
    "cancel": "pull-requests",
    "shell": "none",
    "drafts": "run",
    "fork-schedules": "run",
}
_MACHINE_KEYS = ("runner", "cuda", "rocm", "python", "container", "torch", "backend")
_GENERIC_LABELS = {"self-hosted", "linux", "x64", "x86-64", "gpu", "ci", "runner"}
_LONGEST_NAME = 30


@dataclass(kw_only=True, eq=False)
class MatrixFile:
    keys: Keys
    stages_on: list[set[str]] = field(default_factory=list)  # for each entry of `targets`

    @property
    def stages(self) -> list[Keys]:
        return list(self.keys.get("stages", {}).values())


class RunnerNames:
    """Gives each kind of runner one name, which may be one that the project has already."""

    def __init__(self, existing: Keys) -> None:
        self._existing = existing
        self._runners = dict(existing)

    def name(self, runner: Keys) -> str:
        for name, known in self._runners.items():
            if known == runner:
                return name
        words = [
            slug(text_of(word))
            for word in [*listed(runner.get("group")), *listed(runner.get("labels"))]
        ]
        parts = [p for word in words if word not in _GENERIC_LABELS for p in word.split("-")]
        parts = list(
            dict.fromkeys(part for part in parts if part not in _GENERIC_LABELS or len(words) == 1)
        )
        while len(parts) > 1 and len("-".join(parts)) > _LONGEST_NAME:
            del parts[0]
        name = re.sub(r"^linux\.(?=[a-z])|\.nvidia\.gpu$", "", "-".join(parts)) or "self-hosted"
        if name in self._runners and runner.get("executor") != mapping(self._runners[name]).get(
            "executor"
        ):
            name += "-" + runner.get("executor", "plain").rpartition("-")[2]
        name = unique(name, self._runners)
        self._runners[name] = runner
        return name

    def new_in(self, files: list[MatrixFile]) -> Keys:
        used = {
            name
            for file in files
            for target in file.keys.get("targets", ())
            for name in listed(target["runner"])
        }
        return {
            name: dict(keys)
            for name, keys in self._runners.items()
            if name in used - self._existing.keys()
        }


def share_in_new_project(files: list[MatrixFile], runners: Keys) -> Keys:
    """Changes the files, and returns the project's `runners`, `targets` and `defaults`."""
    _move_images_to_runners(files, runners)
    staged = [file for file in files if file.stages]
    defaults: Keys = {}
    if len(staged) > 1 and (
        setup := _take_common_setup([s for file in staged for s in file.stages])
    ):
        defaults["setup"] = setup
    targets = _name_targets(staged)
    for file in files:
        _share_in_file(file)
    if len(staged) > 1:
        if env := common_keys([{"env": file.keys.get("env", {})} for file in staged]).get("env"):
            defaults["env"] = env
            for file in staged:
                file.keys = without_keys(file.keys, {"env": env})
        for key, unset in _FILE_SETTINGS.items():
            value, count = Counter(file.keys.get(key, unset) for file in files).most_common(1)[0]
            if count > len(files) / 2 and value != unset:
                defaults[key] = value
    _leave_out(defaults, files)
    return {"runners": runners, "targets": targets, "defaults": defaults}


def share_in_existing_project(files: list[MatrixFile], defaults: Keys) -> None:
    setup = [
        each if isinstance(each, dict) else {"run": each} for each in listed(defaults.get("setup"))
    ]
    for file in files:
        for stage in file.stages:
            if setup and stage.get("setup", [])[: len(setup)] == setup:
                stage["setup"] = stage["setup"][len(setup) :]
        _share_in_file(file)
    _leave_out(defaults, files)


def _leave_out(defaults: Keys, files: list[MatrixFile]) -> None:
    """Each file states a setting only where it differs from the project's."""
    for file in files:
        for key, unset in _FILE_SETTINGS.items():
            file.keys.setdefault(key, unset)
            if file.keys[key] == defaults.get(key, unset):
                del file.keys[key]


def _share_in_file(file: MatrixFile) -> None:
    stages, targets = file.stages, file.keys.get("targets", [])
    if not stages:
        return
    # A target's own come between the file's and the stage's, so those keys must stay in place.
    movable = [
        key for key in _LAYER_KEYS if key == "env" or not any(key in target for target in targets)
    ]
    common = common_keys([{key: stage[key] for key in movable if key in stage} for stage in stages])
    if len(stages) == 1:
        common = {key: value for key, value in common.items() if key in ("shell", "env")}
    elif not any("setup" in target for target in targets) and (setup := _take_common_setup(stages)):
        file.keys["setup"] = setup
    file.keys |= common
    file.keys["stages"] = {
        name: without_keys(stage, common) for name, stage in file.keys["stages"].items()
    }


def _take_common_setup(stages: list[Keys]) -> list[Keys]:
    columns = zip(*(stage.get("setup", ()) for stage in stages), strict=False)
    length = len(list(takewhile(lambda scripts: all(s == scripts[0] for s in scripts), columns)))
    common: list[Keys] = stages[0].get("setup", [])[:length]
    for stage in stages:
        if length:
            stage["setup"] = stage["setup"][length:]
    return common


def _move_images_to_runners(files: list[MatrixFile], runners: Keys) -> None:
    targets = [target for file in files for target in file.keys.get("targets", ())]
    for name, runner in runners.items():
        own = [target for target in targets if name in listed(target["runner"])]
        images = {target.get("container") for target in own}
        if (
            len(images) == 1
            and None not in images
            and all(target["runner"] == name for target in own)
        ):
            runner["container"] = images.pop()
            for target in own:
                del target["container"]


def _name_targets(files: list[MatrixFile]) -> Keys:
    """Name each machine that several targets use, so that a new CUDA or image is one edit."""
    uses: dict[str, list[tuple[MatrixFile, int]]] = {}
    for file in files:
        for index, target in enumerate(file.keys["targets"]):
            machine = _part(target, lambda key: key in _MACHINE_KEYS)
            if not any(isinstance(value, list) for value in machine.values()):
                uses.setdefault(repr(sorted(machine.items())), []).append((file, index))
    named: Keys = {}
    for places in (places for places in uses.values() if len(places) > 1):
        file, index = places[0]
        machine = _part(file.keys["targets"][index], lambda key: key in _MACHINE_KEYS)
        name = (
            unique(machine["runner"], named)
            if machine["runner"] not in named
            else unique(f"{machine['runner']}-{_version(machine)}", named)
        )
        named[name] = machine
        if setup := _setup_of_target(places):
            machine["setup"] = setup
        for file, index in places:
            rest = _part(file.keys["targets"][index], lambda key: key not in _MACHINE_KEYS)
            file.keys["targets"][index] = {
                "use": name,
                **rest,
                **({"setup": rest.get("setup", [])} if setup else {}),
            }
    return named


def _setup_of_target(places: list[tuple[MatrixFile, int]]) -> list[Keys]:
    """The first scripts of every stage that runs there, if those stages run nowhere else."""
    stages = {(file, name) for file, index in places for name in file.stages_on[index]}
    elsewhere = any(
        name in names and (file, index) not in places
        for file, name in stages
        for index, names in enumerate(file.stages_on)
    )
    if (
        elsewhere
        or len({file for file, _ in stages}) < 2
        or any("setup" in f.keys["targets"][i] for f, i in places)
    ):
        return []
    return _take_common_setup([file.keys["stages"][name] for file, name in stages])


def _version(machine: Keys) -> str:
    versions = [
        f"{key}{machine[key]}".replace("python", "py")
        for key in ("cuda", "rocm", "python")
        if key in machine
    ]
    return (
        "-".join(versions)
        or slug(text_of(machine.get("container")).rpartition(":")[2])[:20]
        or "host"
    )


def _part(keys: Keys, wanted: Callable[[str], Data]) -> Keys:
    return {key: value for key, value in keys.items() if wanted(key)}
