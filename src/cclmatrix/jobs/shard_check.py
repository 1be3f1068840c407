"""Did a target's shards together run its tests? On GitHub, `templates/shards.yml.j2` asks that."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from cclmatrix.jobs.state.paths import JobPaths
from cclmatrix.matrix.plan import COLLECTED_FILE, EMPTY_SHARD_FILE, Job, shards_by_target
from cclmatrix.records import as_line


def whole_targets(jobs: Sequence[Job]) -> list[list[Job]]:
    """The shards of each target that has all of them among `jobs`."""
    targets = shards_by_target(jobs).values()
    return [
        shards for shards in targets if (first := shards[0].shard) and len(shards) == first.count
    ]


def fault_of_shards(shards: Sequence[Job], state: Path) -> str | None:
    """Reads the results of shards that have all passed."""
    name = shards[0].unsharded_id
    paths = [JobPaths(state=state, job_id=shard.id) for shard in shards]
    first, *others = (_lines(each.reports / COLLECTED_FILE) for each in paths)
    for number, other in enumerate(others, 2):
        if other != first:
            odd = min(filter(None, set(first) ^ set(other)), default="")
            return as_line(
                f"shards 1 and {number} of {name} collected different tests, so some may have run "
                "twice or never." + (f" Only one of them has {odd}" if odd else "")
            )
    if all((each.output / EMPTY_SHARD_FILE).exists() for each in paths):
        return f"none of the {len(shards)} shards of {name} ran a test."
    return None


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8", "replace").split("\n") if path.exists() else []
