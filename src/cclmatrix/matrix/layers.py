"""Merge what the workflow, the target, the variant and the stage each add to a job."""

from __future__ import annotations

from collections.abc import Sequence

from cclmatrix.errors import did_you_mean
from cclmatrix.matrix import testinfra
from cclmatrix.matrix.plan import Checkout, Executor, GitHubValue, Script, Yaml
from cclmatrix.matrix.project_model import RunnerSpec
from cclmatrix.matrix.runners import with_placeholders_filled
from cclmatrix.matrix.section import Faults
from cclmatrix.matrix.targets import Target
from cclmatrix.matrix.values import normalized
from cclmatrix.matrix.workflow_model import ConditionalSpec, LayerSpec, ScriptSpec
from cclmatrix.retry import RetryPolicy

_SET_BY_THE_JOB = ("CCL_JOB", "CCL_BACKEND", "CCL_RANKS", "CCL_ARTIFACTS", "CCL_OUTPUT")
_STEP_KEYS = (
    *("name", "id", "if", "uses", "with", "run", "shell", "env"),
    *("working-directory", "continue-on-error", "timeout-minutes"),
)


def check_layer(layer: LayerSpec, faults: Faults) -> None:
    for name, entry in layer.env.items():
        place = layer.place("env", name)
        given = entry.model_fields_set
        if name in _SET_BY_THE_JOB:
            faults.refuse(place, f"{name} is set by the job itself.")
        elif len(given - {"local"}) > 1:
            faults.refuse(place, f"{name} takes one of `value`, `var` and `secret`.")
        elif "local" in given and not (entry.var or entry.secret):
            faults.missing(place, f"{name} has `local`, which goes with `var` or `secret`.")
        elif "${{" in entry.value:
            faults.warn(place, f"{name} holds '${{{{', which stays text. Use `var` or `secret`.")
    for key in ("prepare", "setup", "run"):
        for position, script in enumerate(getattr(layer, key, ())):
            if "${{" in script.run:
                cause = "'${{' stays text in a script. Pass the value through `env`."
                faults.warn(layer.place(key, position), cause)
    for key in ("before", "after"):
        for position, step in enumerate(getattr(layer, key)):
            for name in step.keys() - set(_STEP_KEYS):
                cause = f"a step has no key '{name}'.{did_you_mean(name, _STEP_KEYS)}"
                faults.refuse(layer.place(key, position, name, "[key]"), cause)
            if ("uses" in step) == ("run" in step):
                faults.refuse(layer.place(key, position), "a step has either `uses` or `run`.")


def merged_env(layers: Sequence[LayerSpec]) -> dict[str, str | GitHubValue]:
    env: dict[str, str | GitHubValue] = {}
    for layer in layers:
        for key, entry in layer.env.items():
            if entry.secret:
                env[key] = GitHubValue(context="secrets", name=entry.secret, local=entry.local)
            elif entry.var:
                env[key] = GitHubValue(context="vars", name=entry.var, local=entry.local)
            else:
                env[key] = entry.value
    return env


def merged_scripts(
    layers: Sequence[LayerSpec], key: str, policy: RetryPolicy
) -> tuple[Script, ...]:
    specs: list[ScriptSpec] = [spec for layer in layers for spec in getattr(layer, key)]
    return tuple(Script(text=s.run, retry=s.retry.over(policy) if s.retry else None) for s in specs)


def merged_steps(
    layers: Sequence[LayerSpec], key: str, target: Target
) -> tuple[dict[str, Yaml], ...]:
    return tuple(
        {name: with_placeholders_filled(value, target) for name, value in step.items()}
        for layer in layers
        for step in getattr(layer, key)
    )


def merged_checkout(layers: Sequence[LayerSpec]) -> Checkout:
    specs = [layer.checkout for layer in layers if layer.checkout]
    return Checkout(**{key: getattr(s, key) for s in specs for key in s.model_fields_set})


def merged_inputs(
    layers: Sequence[RunnerSpec | ConditionalSpec], executor: Executor, faults: Faults
) -> dict[str, Yaml]:
    inputs: dict[str, Yaml] = {}
    for layer in layers:
        for typed, value in layer.with_.items():
            name = normalized(typed)
            if cause := testinfra.why_input_is_wrong(executor, name, value):
                faults.refuse(layer.place("with", typed, "[key]"), cause)
            inputs[name] = testinfra.typed_input(executor, name, value)
    return inputs
