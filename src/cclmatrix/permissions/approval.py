"""Notice what holds a job on `pull_request_target` back until someone has approved it."""

from __future__ import annotations

import re

from cclmatrix.expressions.evaluate import Context, value_of
from cclmatrix.gha.model import Job, Workflow, scalars, text

_APPROVAL = re.compile(r"label|author_association|collaborator|permission|approv|member", re.I)


def waits_for_approval(job: Job, workflow: Workflow, context: Context) -> bool:
    names = {job.name.lower()}
    upstream = []
    for each in reversed(workflow.in_order_of_need):
        if each.name.lower() in names:
            upstream.append(each)
            names.update(each.needs)
    # The job's first step may check who asks, and so may anything that the job waits for.
    conditions = [text(each.node, "if") for each in upstream]
    conditions += (f"{step.uses} {text(step.node, 'if')}" for step in job.steps[:1])
    conditions += (scalar.text for each in upstream[1:] for scalar in scalars(each.node))
    types = [scalar.text for scalar in scalars(workflow.events.get("pull_request_target"))]
    return (
        any(_has_an_environment(each, context) for each in upstream)
        or any(map(_APPROVAL.search, conditions))
        or ("labeled" in types and not {"opened", "synchronize"} & set(types))
    )


def _has_an_environment(job: Job, context: Context) -> bool:
    """A called workflow often takes the name as an input, and an empty one is no environment."""
    return job.environment is not None and value_of(job.environment, context) not in ("", None)
