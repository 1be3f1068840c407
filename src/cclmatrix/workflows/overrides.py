"""Put a stage's `github` keys into its rendered job, in place of any that the template wrote."""

from __future__ import annotations

import re
from collections.abc import Mapping

from cclmatrix.matrix.plan import GitHubValue, Job, Yaml
from cclmatrix.workflows.jobview import for_github
from cclmatrix.workflows.yamltext import after_key, scalar

# A job's own `env` cannot read these, since it is evaluated before the job has a runner.
_ONLY_IN_A_STEP = re.compile(r"(?<![\w.'-])(steps|runner|env|job)[.\[]|hashFiles", re.IGNORECASE)


def with_github_keys(body: str, job: Job) -> str:
    for key, value in job.github.items():
        if key == "with" and isinstance(value, dict):
            for name, item in value.items():
                body = _with_entry(body, name, for_github(item), 6, before="script")
        elif key != "env":
            body = _with_entry(body, key, for_github(value), 4, before="steps|with")
        elif env := _inherited_env(job):
            body = _with_entry(body, key, env, 4, before="steps")
    return body


def _inherited_env(job: Job) -> Mapping[str, object]:
    def github_value(value: GitHubValue) -> Yaml:
        return value.in_braces

    return {
        name: value if isinstance(value, str) else for_github(github_value(value))
        for name, value in job.env.items()
        if isinstance(value, str) or not _ONLY_IN_A_STEP.search(value.expression)
    }


def _with_entry(body: str, key: str, value: object, indent: int, *, before: str) -> str:
    margin = " " * indent
    entry = f"{margin}{scalar(key)}:{after_key(value, indent + 2)}\n"
    old = rf"^{margin}{re.escape(key)}:.*\n(?:{margin} .*\n|\n)*"
    for pattern in (old, rf"^(?={margin}(?:{before}):)", r"\Z"):
        if found := re.search(pattern, f"{body}\n", re.MULTILINE):
            return f"{body[: found.start()]}{entry}{body[found.end() :]}".rstrip("\n")
    raise AssertionError
