"""How a run here differs from the one in a lock."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from cclmatrix.jobs.state.lock import Hardware, Lock
from cclmatrix.records import as_line
from cclmatrix.report import console

_ABSENT = "none"


@dataclass(frozen=True, kw_only=True)
class Difference:
    what: str
    then: str
    here: str


def machine_differences(then: Hardware, here: Hardware) -> list[Difference]:
    return list(_unequal(_machine(then), _machine(here)))


def run_differences(then: Lock, here: Lock) -> list[Difference]:
    found = machine_differences(then.hardware, here.hardware)
    found += _unequal(_inputs(then), _inputs(here))
    # A run that stopped before it had an environment lacks all of it: do not list that.
    if then.python and here.python:
        found += _unequal(_environment(then), _environment(here))
    if then.artifacts and here.artifacts:
        found += _unequal(_artifacts(then), _artifacts(here))
    if then.failure and here.failure:
        found += _unequal({"failure": then.failure}, {"failure": here.failure})
    if then.tests and here.tests:
        found += _other_failed_tests(then, here)
    return found


def show(differences: list[Difference], then: str) -> None:
    if differences:
        rows = ((each.what, each.then, each.here) for each in differences)
        console.table(
            ("What differs", f"In {then}", "Here"), (list(map(as_line, row)) for row in rows)
        )
    else:
        console.say("nothing that a lock records differs")


def _unequal(then: Mapping[str, object], here: Mapping[str, object]) -> Iterator[Difference]:
    for what in {**then, **here}:
        old, new = (_ABSENT if side.get(what) is None else str(side[what]) for side in (then, here))
        if old != new:
            yield Difference(what=what, then=old, here=new)


def _other_failed_tests(then: Lock, here: Lock) -> list[Difference]:
    """A script's failure reads the same whichever of its tests failed."""
    old, new = ({test.id for run in lock.tests for test in run.failures} for lock in (then, here))
    words = ("did not fail", "failed")
    return [
        Difference(what=test, then=words[test in old], here=words[test in new])
        for test in sorted(old ^ new)
    ]


def _machine(hardware: Hardware) -> dict[str, object]:
    models = Counter(gpu.model for gpu in hardware.gpus)
    return {
        "GPUs": _listed(f"{count} x {model}" for model, count in models.items()),
        "driver": _listed(gpu.driver for gpu in hardware.gpus),
        "system": hardware.system,
        "architecture": hardware.architecture,
        "CPUs": hardware.cpus,
        "free shared memory": _roughly(hardware.shared_memory),
    }


def _inputs(lock: Lock) -> dict[str, object]:
    commit = (lock.source.commit or "unknown")[:12]
    return {
        "code": f"{commit} with changes" if lock.source.dirty else commit,
        "cclmatrix": lock.cclmatrix,
        "image": lock.image.exact_name if lock.image else None,
        "ranks": lock.ranks,
        "shared GPUs": lock.shared_gpus or None,
        "seed": lock.seed,
        **{f"${name}": value for name, value in {**lock.env, **lock.settings}.items()},
    }


def _environment(lock: Lock) -> dict[str, object]:
    torch = lock.torch
    return {
        "Python": lock.python,
        "torch": torch and torch.version,
        "torch's index": torch and torch.index,
        "torch's toolkit": torch and torch.toolkit,
        "collective library": torch and torch.library,
        **{
            f"package {name}": version for name, version in lock.packages.items() if name != "torch"
        },
        **{f"wheel {name}": f"sha256:{digest[:12]}" for name, digest in lock.wheels.items()},
    }


def _artifacts(lock: Lock) -> dict[str, object]:
    return {
        f"artifact {name}": f"sha256:{digest[:12]}"
        for files in lock.artifacts.values()
        for name, digest in files.items()
        if not name.endswith(".whl")
    }


def _listed(values: Iterable[str | None]) -> str | None:
    return ", ".join(dict.fromkeys(filter(None, values))) or None


def _roughly(size: int | None) -> str | None:
    """Free space drifts, and matters only when it is short."""
    if size is None:
        return None
    return "over 1 GiB" if size > 2**30 else f"{(size + 2**23) // 2**24 * 16} MiB"
