"""Add the matrix's `permissions` to the derived ones, and warn where they may be missing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from cclmatrix.errors import Problem
from cclmatrix.gha.scopes import WHOLE_FORMS, covers
from cclmatrix.matrix.plan import GitHubValue, Job, RawJob, Yaml
from cclmatrix.permissions.access import Deriver, JobAccess
from cclmatrix.workflows.jobview import for_github
from cclmatrix.workflows.yamltext import after_key
from cclmatrix.yamlfile import Mapping as MappingNode
from cclmatrix.yamlfile import parse_yaml

_TOKEN = re.compile(r"\bgithub\W+token\b|\bsecrets\W+GITHUB_TOKEN\b", re.IGNORECASE)
_SCRIPT_ACTION = "actions/github-script"  # takes the token without being given it
_ADVICE = (
    "Name its scopes in `permissions`; `permissions: {contents: read}` says that it only reads."
)


def with_declared(access: JobAccess, declared: Yaml | Mapping[str, str]) -> JobAccess:
    """`declared` never lowers a derived grant."""
    levels = WHOLE_FORMS[declared] if isinstance(declared, str) else declared
    added = {
        scope: str(level)
        for scope, level in (levels.items() if isinstance(levels, Mapping) else ())
        if not covers(access.permissions.get(scope, "none"), str(level))
    }
    return replace(
        access,
        permissions=dict(sorted((access.permissions | added).items()))
        if added
        else access.permissions,
        reasons=access.reasons | dict.fromkeys(added, "`permissions` in the matrix"),
    )


def unknown_needs(job: Job, access: JobAccess, deriver: Deriver) -> Iterator[Problem]:
    """Scripts are read when the job runs, so what they need is never granted, only warned of."""
    stage, place = f"the stage '{job.stage}'", job.stage_place or job.place
    env: dict[str, Yaml] = {
        name: value.in_braces if isinstance(value, GitHubValue) else value
        for name, value in job.env.items()
    }
    scripts = (*job.prepare, *job.setup, *job.run, *job.always)
    needed = _derive(deriver, {"env": env, "steps": [{"run": script.text} for script in scripts]})
    for scope, level in needed.permissions.items():
        if not covers(access.permissions.get(scope, "none"), level):
            yield Problem(
                place,
                f"a script of {stage} seems to need `{scope}: {level}` ({needed.reasons[scope]}). "
                f"If it does, add `permissions: {{{scope}: {level}}}`.",
            )
    if job.permissions:
        return
    if _has_token(env) and not needed.permissions:
        yield Problem(place, _cause(f"`env` gives the scripts of {stage}"))
    for step in job.raw_steps:
        if _is_unknown(step, {}, deriver):
            yield Problem(place, _cause(f"in {stage}, the step {_title(step)} gets"))


def unknown_needs_of_raw_job(job: RawJob, deriver: Deriver) -> Iterator[Problem]:
    if "permissions" in job.keys:
        return
    steps = job.keys.get("steps")
    if "uses" in job.keys and not _derive(deriver, dict(job.keys)).is_complete:
        yield Problem(job.place, _cause(f"the workflow that the job '{job.key}' calls gets"))
    for step in steps if isinstance(steps, list) else ():
        if isinstance(step, dict) and _is_unknown(step, job.keys.get("env"), deriver):
            yield Problem(
                job.place, _cause(f"in the job '{job.key}', the step {_title(step)} gets")
            )


def _is_unknown(step: Mapping[str, Yaml], job_env: Yaml, deriver: Deriver) -> bool:
    is_script = "run" in step or str(step.get("uses")).lower().startswith(_SCRIPT_ACTION)
    inputs = step.get("with")
    has_other_token = isinstance(inputs, dict) and "github-token" in inputs
    by_default = is_script and "uses" in step and not has_other_token
    if not (by_default or _has_token(dict(step)) or _has_token(job_env)):
        return False
    access = _derive(deriver, {"env": job_env, "steps": [dict(step)]})
    return not access.permissions if is_script else not access.is_complete


def _has_token(data: Yaml) -> bool:
    if isinstance(data, dict):
        return any(map(_has_token, data.values()))
    return isinstance(data, str) and bool(_TOKEN.search(data.partition("${{")[2]))


def _derive(deriver: Deriver, job: Yaml) -> JobAccess:
    return _derive_text(deriver, str(after_key(for_github(job), 0)))


@lru_cache(maxsize=256)  # a stage has the same scripts and steps on most targets
def _derive_text(deriver: Deriver, job: str) -> JobAccess:
    node = parse_yaml(job, "a job")
    assert isinstance(node, MappingNode)
    return deriver.access(node)


def _title(step: Mapping[str, Yaml]) -> str:
    return repr(str(step.get("name") or step.get("uses") or step["run"]).strip().partition("\n")[0])


def _cause(who_gets: str) -> str:
    return f"{who_gets} the job's token, and we cannot tell what it does with it. {_ADVICE}"
