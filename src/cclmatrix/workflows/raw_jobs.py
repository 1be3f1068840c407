"""Write a raw job as it was given, with its references to stages turned into ones to jobs."""

from __future__ import annotations

import re
from collections.abc import Iterator

from cclmatrix.errors import BadFile, Problem
from cclmatrix.matrix.plan import Plan, RawJob, Yaml
from cclmatrix.workflows import shard_checks
from cclmatrix.workflows.conditions import Formula, all_of, any_of
from cclmatrix.workflows.jobview import for_github, raw_step
from cclmatrix.workflows.pins import Pinner
from cclmatrix.workflows.results import Results, key_of
from cclmatrix.workflows.yamltext import Evaluated, after_key

_WRITTEN_BY_THE_WORKFLOW = ("name", "if", "permissions")
_EXPRESSION = re.compile(r"\$\{\{(?:[^'}]|'[^']*'|\}(?!\}))*\}\}")
# Each of these matches a quoted string too, so that what is in it is left alone.
_NEED = re.compile(r"(?<![\w.-])needs(?:\.([\w-]+)|\['([\w.-]+)'\])(\.result\b)?|'[^']*'", re.I)
_STATUS_CALL = re.compile(r"\b(always|success|failure|cancelled)\s*\(\s*\)|'[^']*'", re.I)


def raw_job_body(job: RawJob, results: Results, pinner: Pinner) -> str:
    keys = {
        key: _with_jobs_for_stages(value, job, results)
        for key, value in job.keys.items()
        if key not in _WRITTEN_BY_THE_WORKFLOW
    }
    if reports_its_status(job):
        outputs = keys.get("outputs")
        keys["outputs"] = {
            **(outputs if isinstance(outputs, dict) else {}),
            "status": "${{ job.status }}",
        }
    values = {key: for_github(value) for key, value in keys.items()}
    if "uses" in keys:
        values["uses"] = pinner.uses(str(keys["uses"]))
    if isinstance(steps := keys.get("steps"), list):
        values["steps"] = [raw_step(step, pinner) for step in steps if isinstance(step, dict)]
    return "\n".join(f"    {key}:{after_key(value, 6)}" for key, value in values.items())


def raw_job_problems(job: RawJob, plan: Plan) -> Iterator[Problem]:
    if job.key.lower().startswith(("cclmatrix-artifact-", shard_checks.KEY_PREFIX)):
        yield Problem(job.place, f"the key '{job.key}' is reserved for cclmatrix's own jobs.")
    name = job.keys.get("name", job.key)
    if any(name == f"gate-{workflow.name}" for workflow in plan.workflows):
        cause = f"a job named '{name}' would pass for the required check. Choose another name."
        yield Problem(job.place, cause)


def reports_its_status(job: RawJob) -> bool:
    """Whether we add an output that shows the gate a failure which `continue-on-error` hides."""
    outputs = job.keys.get("outputs")
    is_taken = isinstance(outputs, dict) and "status" in outputs
    # The rows of a `strategy` share their outputs, so the last row would hide the others.
    return job.keys.get("continue-on-error") is True and not is_taken and "strategy" not in job.keys


def raw_job_condition(job: RawJob, results: Results) -> Formula:
    """Its `if`. Where it follows a stage, success() means that the jobs that were due passed."""
    given = job.keys.get("if")
    code = "" if given is None else str(given).lower() if isinstance(given, bool) else str(given)
    code = " ".join(line.strip() for line in code.strip().splitlines())
    if "${{" in code:  # with text around it, an expression is a string and so is true
        code = code[3:-2].strip() if _EXPRESSION.fullmatch(code) else ""
    code = _in_expression(code, job, results)
    if results.plain_needs_suffice(job):
        return all_of([code and f"({code})"])
    success = results.allow_start(job)
    if not any(call[1] for call in _STATUS_CALL.finditer(code)):
        return all_of([success, code and f"({code})"])
    code = _STATUS_CALL.sub(
        lambda call: f"({success})" if str(call[1]).lower() == "success" else call[0], code
    )
    return all_of([f"({code})"])


def raw_job_is_due(job: RawJob, results: Results) -> Evaluated:
    """Its `if` as the gate can evaluate it: with no status calls, and as if not cancelled."""
    before = [f"needs.{key_of(each)}.result" for each in results.ancestors_of(job)]
    values = {
        "always": "true",
        "cancelled": "false",
        "success": str(all_of(f"{result} == 'success'" for result in before) or "true"),
        "failure": str(any_of(f"{result} == 'failure'" for result in before) or "false"),
    }
    condition = raw_job_condition(job, results)
    if not any(call[1] for call in _STATUS_CALL.finditer(str(condition))):
        condition = all_of(["success()" * bool(before), condition])
    code = _STATUS_CALL.sub(
        lambda call: f"({values[call[1].lower()]})" if call[1] else call[0], str(condition)
    )
    return all_of([code and f"!!({code})"]).evaluated


def _with_jobs_for_stages(data: Yaml, job: RawJob, results: Results, key: str = "") -> Yaml:
    if isinstance(data, dict):
        return {k: _with_jobs_for_stages(item, job, results, k) for k, item in data.items()}
    if isinstance(data, list):
        return [_with_jobs_for_stages(item, job, results) for item in data]
    if not isinstance(data, str):
        return data
    if key == "if" and "${{" not in data:
        return _in_expression(data, job, results)
    return _EXPRESSION.sub(lambda found: _in_expression(found[0], job, results), data)


def _in_expression(code: str, job: RawJob, results: Results) -> str:
    stages = {name.lower(): job_ids for name, job_ids in job.stages.items()}

    def replacement(found: re.Match[str]) -> str:
        name = (found[1] or found[2] or "").lower()
        if name not in stages:
            return found[0]
        if not found[3]:
            cause = f"'{name}' is a stage, which has a `result` but no outputs. Use `artifacts`."
            raise BadFile([Problem(job.place, cause)])
        return results.worst_of(stages[name])

    return _NEED.sub(replacement, code)
