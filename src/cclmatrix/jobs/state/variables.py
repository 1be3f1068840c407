"""The environment variables that a job's scripts start with."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass

from cclmatrix.backends import VENDORS
from cclmatrix.errors import BadInput
from cclmatrix.expressions.syntax import Lookup, parse_expression, subtrees
from cclmatrix.gha.step_files import DEFAULT_VARIABLES
from cclmatrix.jobs.state.options import RunOptions
from cclmatrix.jobs.state.secrets import Secrets
from cclmatrix.matrix.plan import GitHubValue, Job
from cclmatrix.report import console

VARS_VARIABLE = "CCL_VARS"
# The collective libraries' settings, which a lock records and a container inherits.
SETTING_PREFIXES = (
    *("GLOO_", "TORCH_DISTRIBUTED_", "TORCH_FR_", "PYTORCH_", "UCX_", "FI_", "OMP_NUM_THREADS"),
    *(prefix for vendor in VENDORS for prefix in vendor.setting_prefixes),
)


@dataclass(frozen=True, kw_only=True)
class Variables:
    """The values of a job's `env`, and the environment that they are added to."""

    inherited: Mapping[str, str]
    public: Mapping[str, str]
    secret: Mapping[str, str]
    missing: tuple[str, ...]  # warnings

    def secrets(self, job: Job) -> Secrets:
        secrets = Secrets()
        secrets.add(self.secret.values())
        secrets.add_likely(os.environ)
        secrets.add_likely({**self.public, "indexes": " ".join(job.torch.indexes)})
        return secrets


def resolve_variables(job: Job, options: RunOptions) -> Variables:
    environ = {k: v for k, v in os.environ.items() if k not in options.hidden_variables}
    public: dict[str, str] = {}
    secret: dict[str, str] = {}
    missing = []
    pinned = options.pins.env if options.pins else {}
    # Then GitHub has set them, and a raw step may have changed one through GITHUB_ENV.
    is_set_already = console.on_github() and "env" in job.github
    for key, declared in job.env.items():
        if isinstance(declared, str):
            public[key] = environ.get(key, declared) if is_set_already else declared
            continue
        value = environ.get(key)
        if console.on_github() and not (is_set_already and value is not None):
            value = _from_github(key, declared)
        value = declared.local if value is None else value
        if value is None and is_known_locally(declared):
            continue  # the job works it out, once it knows its folders
        if value is None and key not in pinned:
            missing.append(
                f"{key} is empty: on GitHub it is {declared.expression}. "
                f"Export {key}, or give it a `local` value in the matrix."
            )
        (secret if declared.is_secret else public)[key] = value or ""
    public |= {key: value for key, value in pinned.items() if key not in secret}
    # These only carry GitHub's values to us. The job sees the values under its own keys.
    carriers = {VARS_VARIABLE} | {
        value.carrier(key)
        for key, value in job.env.items()
        if isinstance(value, GitHubValue) and value.is_secret
    }
    inherited = {name: value for name, value in environ.items() if name not in carriers}
    return Variables(inherited=inherited, public=public, secret=secret, missing=tuple(missing))


def is_known_locally(value: GitHubValue) -> bool:
    """Whether an expression reads only what a local run has too, such as `github.workspace`."""
    lookups = [t for t in subtrees(parse_expression(value.expression)) if isinstance(t, Lookup)]
    paths = ((t.base, *(getattr(key, "value", None) for key in t.keys)) for t in lookups)
    return bool(lookups) and all(path in DEFAULT_VARIABLES for path in paths)


def library_settings(env: Mapping[str, str]) -> dict[str, str]:
    return {name: env[name] for name in sorted(env) if name.startswith(SETTING_PREFIXES)}


def _from_github(key: str, declared: GitHubValue) -> str:
    carrier = declared.carrier(key)
    if declared.is_secret:
        return os.environ.get(carrier, "")
    try:
        given = json.loads(os.environ.get(VARS_VARIABLE) or "null") or {}
        value = given.get(
            carrier, {name.upper(): v for name, v in given.items()}.get(carrier.upper())
        )
    except (ValueError, AttributeError):
        raise BadInput(f"{VARS_VARIABLE} must hold a JSON object.") from None
    return "" if value is None else str(value)
