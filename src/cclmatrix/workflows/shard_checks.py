"""The job that follows a target's shards, and fails if together they did not run its tests.

An empty shard passes, and no shard sees another's results. So whatever needs the shards needs this
job too.
"""

from __future__ import annotations

from dataclasses import replace

from cclmatrix.matrix.plan import COLLECTED_FILE, EMPTY_SHARD_FILE, Job, Workflow, shards_by_target
from cclmatrix.workflows.yamltext import Evaluated

KEY_PREFIX = "cclmatrix-shards-"


def shard_checks(workflow: Workflow) -> dict[str, Job]:
    """By the id without a shard. Each has its shards' conditions, so it is due when they are."""
    targets = shards_by_target(job for job in workflow.jobs if not job.disabled)
    return {
        name: replace(
            shards[0],
            id=f"{KEY_PREFIX}{number}",
            shard=None,
            needs=tuple(shard.id for shard in shards),
            waits_for=(),
            raw_needs=(),
        )
        for number, (name, shards) in enumerate(targets.items(), 1)
    }


def check_values(name: str, check: Job) -> dict[str, object]:
    return {
        "target": name,
        "count": len(check.needs),
        "allow_failure": check.allow_failure,
        "folder": Evaluated("${{ runner.temp }}/shards"),
        "empty_shard_file": EMPTY_SHARD_FILE,
        "collected_file": COLLECTED_FILE,
    }
