"""Merge what the defaults, the workflow, the target, the variant and the stage add to a job."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cclmatrix.backends import BACKEND_VARIABLES, ONECCL_BACKENDS
from cclmatrix.errors import Place
from cclmatrix.matrix import raw, testinfra
from cclmatrix.matrix.caches import check_cache
from cclmatrix.matrix.plan import Checkout, Executor, GitHubValue, Yaml
from cclmatrix.matrix.project_model import RunnerSpec
from cclmatrix.matrix.runners import with_placeholders_filled
from cclmatrix.matrix.section import Faults
from cclmatrix.matrix.targets import Target
from cclmatrix.matrix.values import normalized
from cclmatrix.matrix.workflow_model import ConditionalSpec, EnvSpec, LayerSpec

_SET_BY_THE_JOB = ("CCL_JOB", "CCL_RANKS", "CCL_ARTIFACTS", "CCL_OUTPUT")
_SOURCES = ("value", "var", "secret", "input", "expression")
# The dynamic linker expands $ORIGIN, $LIB and $PLATFORM itself.
_SHELL_EXPANSION = re.compile(r"\$(?!\{?(ORIGIN|LIB|PLATFORM)\b)(\{\w+[^}]*\}|[A-Z_]\w+|\(.+\))")


def check_layer(layer: LayerSpec, faults: Faults) -> None:
    for name, entry in layer.env.items():
        _check_variable(name, entry, layer.place("env", name), faults)
    for key in ("prepare", "setup", "run", "always"):
        for position, script in enumerate(getattr(layer, key, ())):
            if "run" not in script.model_fields_set and not script.uses and script.is_complete:
                faults.refuse(layer.place(key, position), "the key 'run' is missing.")
            elif script.uses and len(script.model_fields_set) > 1:
                faults.refuse(layer.place(key, position), "`uses` takes no other key here.")
            if "${{" in script.run:
                cause = "'${{' stays text in a script. Pass the value through `env`."
                faults.warn(layer.place(key, position), cause)
            evaluated = {"if": script.if_, "working-directory": script.working_directory}
            raw.check_script({**evaluated, "env": {**script.env}}, layer, (key, position), faults)
    raw.check_github_keys(layer.github, layer, faults)
    for key in ("first", "before", "after"):
        for position, step in enumerate(getattr(layer, key)):
            raw.check_step(step, layer, (key, position), faults)
    for position, step in enumerate(layer.first):
        if str(step.get("uses")).startswith("./"):
            cause = "a `first` step runs before the checkout, so this action is not there yet."
            faults.warn(layer.place("first", position, "uses"), f"{cause} Move it to `before`.")
    for cache in layer.cache:
        check_cache(cache, faults)
    raw.check_permissions(layer.permissions, layer, ("permissions",), faults)
    for scope in (scope for scope, level in layer.permissions.items() if level == "none"):
        cause = "`permissions` only adds to what is derived, so 'none' has no effect."
        faults.warn(layer.place("permissions", scope), cause)
    if isinstance(layer, ConditionalSpec):
        raw.check_expressions(layer.with_, layer, ("with",), faults)
        for key, reason in {
            "allow-failure": layer.allow_failure,
            "disabled": layer.disabled,
        }.items():
            if reason and ("${{" in reason or not re.search(r"[^\W\d]{2}|#\d", reason)):
                cause = f"`{key}` takes a reason, so '{reason}' turns it on for every run."
                faults.warn(layer.place(key), cause)


def _check_variable(name: str, entry: EnvSpec, place: Place, faults: Faults) -> None:
    sources = entry.model_fields_set.intersection(_SOURCES)
    is_for_oneccl = entry.value in ONECCL_BACKENDS
    if name in _SET_BY_THE_JOB or (name in BACKEND_VARIABLES and not is_for_oneccl):
        faults.refuse(place, f"{name} is set by the job itself.")
    elif len(sources) > 1:
        faults.refuse(place, f"{name} takes one of {', '.join(f'`{s}`' for s in _SOURCES)}.")
    elif "local" in entry.model_fields_set and not _from_github(entry):
        faults.missing(place, f"{name} has `local`, which goes with a value that GitHub holds.")
    elif "${{" in entry.value:
        cause = f"{name} holds '${{{{', which stays text. Use `var`, `secret` or `expression`."
        faults.warn(place, cause)
    elif entry.is_shorthand and (found := _SHELL_EXPANSION.search(entry.value)):
        faults.warn(
            place,
            f"no shell reads `env`, so '{found[0]}' stays text in {name}. To expand it, write "
            f"`export {name}=...` in `prepare`. If text is meant, write `{name}: {{value: ...}}`.",
        )


def merged_env(
    layers: Sequence[LayerSpec], input_defaults: Mapping[str, object]
) -> dict[str, str | GitHubValue]:
    """`input_defaults` has the workflow's inputs in lower case. They serve as `local` values."""
    env: dict[str, str | GitHubValue] = {}
    for name, entry in (item for layer in layers for item in layer.env.items()):
        value = _from_github(entry)
        if value and entry.input:
            default = input_defaults.get(entry.input.lower())
            if entry.input.lower() not in input_defaults:  # named in project.yaml, for other files
                value = None
            elif value.local is None and default is not None:
                as_text = str(default).lower() if isinstance(default, bool) else str(default)
                value = replace(value, local=as_text)
        env[name] = value or entry.value
    return env


def _from_github(entry: EnvSpec) -> GitHubValue | None:
    if entry.secret:
        return GitHubValue(context="secrets", name=entry.secret, local=entry.local)
    if entry.var:
        return GitHubValue(context="vars", name=entry.var, local=entry.local)
    if entry.input:
        return GitHubValue(context="inputs", name=entry.input, local=entry.local)
    if entry.expression:
        return GitHubValue(context="expression", name=entry.expression, local=entry.local)
    return None


def merged_permissions(layers: Sequence[LayerSpec]) -> dict[str, str]:
    """The highest level that any layer gives each scope."""
    grants = [grant for layer in layers for grant in layer.permissions.items()]
    return {
        scope: level for level in ("read", "write") for scope, given in grants if given == level
    }


def merged_github_keys(layers: Sequence[LayerSpec]) -> dict[str, Yaml]:
    return {key: value for layer in layers for key, value in layer.github.items()}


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
