"""Sort a job's steps into the checkout, scripts that run anywhere, and steps that need GitHub.

A stage runs `first`, the checkout, `before`, its scripts and then `after`. So one unbroken run of
scripts becomes the stage's own, preferably the one with the tests. The steps around it stay raw.
"""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, field

from cclmatrix.importer import rewrite
from cclmatrix.importer.conditions import UNCONDITIONAL
from cclmatrix.importer.rewrite import Keys, NotImportable, condition_of, mapping, text_of
from cclmatrix.importer.rows import OldRow
from cclmatrix.importer.source import WHOLE_ACTION
from cclmatrix.importer.variables import RowVariables, StaysRaw

LOCAL_ONLY = "!env.GITHUB_ACTIONS"
# What GitHub uses for a step that names no shell.
HOST_SHELL, CONTAINER_SHELL = "bash -e {0}", "sh"
PUBLISHES = re.compile(
    r"""\b(?: twine\ upload | (?:uv|poetry|flit|hatch|npm|cargo)\ publish | anaconda\ .*upload
          | docker\ (?:manifest\ )?push | git\ push
          | gh\ (?:release|issue|pr)\ (?:create|upload|comment|edit|close|merge) )\b""",
    re.VERBOSE,
)
_WORKSPACE = (
    r"\$\{?(?:GITHUB|RUNNER)_WORKSPACE(?::\?)?\}?|/__w\S*"
    r"|\$\{\{ *(?:github|runner)\.workspace *\}\}"
)
# Commands that clean a runner. Locally they would delete a developer's work, or end their programs.
_CLEANS_UP = re.compile(
    "|".join(
        [
            rf"""\b(?:rm|chown) .*?(?:{_WORKSPACE})["']?/?\.?[*?]*["']?(?![^\s;])""",
            rf"""\bfind +["']?(?:{_WORKSPACE}|\.)["']? +-mindepth .*(?:-delete|rm )""",
            r"\brm +(?:-\w+ +)+(?:\./)?(?:\.|\.?\*|\.\?\?\*|\.\./\S*)(?![^\s;])",
            r"\bgit (?:clean +-\w*[fx]|reset --hard *$)",
            r"\bdocker (?:\w+ )?prune|\bdocker \w+ (?:-f )?\$\(docker ps",
            r"\b(?:pkill|killall) |\bxargs (?:-\S+ )*(?:sudo )?kill\b|\bfuser -\w*k",
        ]
    ),
    re.MULTILINE,
)
RUNS_TESTS = re.compile(
    r"\b(?:pytest|unittest|torchrun|ctest|tox|deepspeed |make test|run_?tests?)|\btests?/"
)
_INSTALLS_PACKAGES = re.compile(r"\b(?:apt-get|apt|yum|dnf|apk|zypper) .*\b(?:install|add)\b")
_IS_SETUP = re.compile(
    r"install|set.?up|venv|depend|environment|prepare|clone|\benv\b|GITHUB_ENV|pip (list|freeze)",
    re.I,
)
_CHECKOUT_KEYS = ("fetch-depth", "submodules", "lfs")
_HARMLESS_CHECKOUT_KEYS = ("persist-credentials", "show-progress", "set-safe-directory")
_PYTHON = re.compile(r"3\.[1-9]\d(\.\d+)?t?")


@dataclass(kw_only=True)
class SortedSteps:
    keys: Keys = field(default_factory=dict)  # a stage's
    notes: list[str] = field(default_factory=list)


def action_of(step: Keys) -> str:
    return text_of(step.get("uses")).partition("@")[0].lower()


def title_of(step: Keys) -> str:
    return text_of(
        step.get("name")
        or action_of(step)
        or text_of(step.get("run")).strip().partition("\n")[0][:40]
    )


def is_another_repository(name: rewrite.Data, own: str | None) -> bool:
    """`own` is this repository's name without its owner, which differs in a fork."""
    named = text_of(name).rpartition("/")[2].lower()
    return bool(own and named and rewrite.is_constant(name) and named != own.lower())


def python_of(steps: list[Keys], row: OldRow) -> str | None:
    """The version that the job's one `setup-python` step gives, if that is certain."""
    found = [row.bound(step) for step in steps if action_of(step) == "actions/setup-python"]
    found = [step for step in found if condition_of(step) != rewrite.FALSE]
    if len(found) != 1 or "if" in found[0]:
        return None
    version = text_of(
        rewrite.rewritten(
            mapping(found[0].get("with")).get("python-version"),
            rewrite.knowing({("env",): row.bound(row.keys.get("env"))}),
        )
    )
    return version if _PYTHON.fullmatch(version) else None


def sort_steps(
    steps: list[Keys],
    row: OldRow,
    variables: RowVariables,
    *,
    lifts_python: bool,
    in_container: bool,
    repository: str | None,
) -> SortedSteps:
    result = SortedSteps()
    if lifts_python:
        steps = _without_setup_python(steps, result)
    first, steps = _take_checkout(steps, row, repository, result)
    default_shell = CONTAINER_SHELL if in_container else HOST_SHELL
    start, end = _best_scripts(steps, row, variables)
    variables.script_ids = {
        text_of(step["id"]).lower() for step in steps[start:end] if "id" in step
    }
    scripts = [_script(step, row, variables, default_shell) for step in steps[start:end]]
    raw = {"first": first, "before": steps[:start], "after": steps[end:]}
    result.keys |= {
        key: [variables.raw_step(step) for step in each] for key, each in raw.items() if each
    }

    # A container needs its packages locally too, though on GitHub they come before the checkout.
    packages = [
        step
        for step in first
        if in_container and _INSTALLS_PACKAGES.search(text_of(step.get("run")))
    ]
    packages = [step for step in packages if _is_script(step, row, variables) and "if" not in step]
    if packages:
        result.keys["prepare"] = [
            {"if": LOCAL_ONLY, **_script(s, row, variables, default_shell)} for s in packages
        ]
    only_there = [
        s
        for each in raw.values()
        for s in each
        if s not in packages and ("run" in s or s in raw["before"])
    ]
    if only_there:
        result.notes.append(
            "these steps run on GitHub only, and not locally: "
            + ", ".join(dict.fromkeys(f"'{title_of(s)}'" for s in only_there))
        )

    shells = [each["shell"] for each in scripts if WHOLE_ACTION not in each] or [default_shell]
    result.keys["shell"] = max(shells, key=shells.count)
    for script in (*scripts, *result.keys.get("prepare", ())):
        if script["shell"] == result.keys["shell"]:
            del script["shell"]
    result.keys |= _by_phase(scripts)
    for key, each in result.keys.items():
        if isinstance(each, list):
            result.keys[key] = _with_whole_actions(each)
    return result


def _take_checkout(
    steps: list[Keys], row: OldRow, repository: str | None, result: SortedSteps
) -> tuple[list[Keys], list[Keys]]:
    """The steps before our checkout, and those after it."""
    checkouts = [index for index, step in enumerate(steps) if action_of(step) == "actions/checkout"]
    words = "\n".join(rewrite.strings(steps))
    for index in checkouts:
        inputs = mapping(row.bound(steps[index]).get("with"))
        if text_of(inputs.get("path")).strip("./") in ("", "${{ github.workspace }}") and (
            "sparse-checkout" in inputs
            or is_another_repository(inputs.get("repository"), repository)
        ):
            raise NotImportable("its checkout would replace the files that a stage runs from")
    if not checkouts:
        if re.search(r"\bgit clone\b.* \.(?!\S)|\bgit init\b", words):
            raise NotImportable("it clones into the workspace, where a stage has its own checkout")
        result.notes.append("the repository is now checked out first")
        cleaning = len(
            list(itertools.takewhile(lambda s: _CLEANS_UP.search(text_of(s.get("run"))), steps))
        )
        return steps[:cleaning], steps[cleaning:]
    index = checkouts[0]
    step = row.bound(steps[index])
    inputs = {
        k: v
        for k, v in mapping(step.get("with")).items()
        if v not in ("", None, "${{ github.repository }}")
    }
    settings = {key: inputs.pop(key) for key in _CHECKOUT_KEYS if key in inputs}
    signs_in = text_of(inputs.get("persist-credentials")) != "false" and re.search(
        r"\bgit (?:fetch|pull|push)\b", words
    )
    is_ours = not (
        inputs.keys() - set(_HARMLESS_CHECKOUT_KEYS)
        or step.keys() & {"if", "id", "env"}
        or signs_in
    )
    if not is_ours or not rewrite.is_constant(settings):
        result.notes.append("the repository is now checked out before its own checkout step")
        return steps[:index], steps[index:]
    if settings := {
        k: v for k, v in settings.items() if text_of(v) != ("1" if k == "fetch-depth" else "false")
    }:
        result.keys["checkout"] = settings
    return steps[:index], steps[index + 1 :]


def _without_setup_python(steps: list[Keys], result: SortedSteps) -> list[Keys]:
    for index, step in enumerate(steps):
        if action_of(step) == "actions/setup-python":
            inputs = {k: v for k, v in mapping(step.get("with")).items() if v != "x64"}
            if inputs.keys() - {"python-version", "cache", "cache-dependency-path"} or "id" in step:
                break
            if "cache" in inputs:
                result.notes.append("setup-python's cache of downloads is dropped")
            return steps[:index] + steps[index + 1 :]
        if re.search(r"python|pip", text_of(step.get("run"))):
            break  # this one ran with another Python
    return steps


def _is_script(step: Keys, row: OldRow, variables: RowVariables) -> bool:
    text, shell = text_of(step.get("run")), text_of(row.bound(step.get("shell")))
    if not text.strip() or PUBLISHES.search(text) or _CLEANS_UP.search(text):
        return False
    limits = row.bound([step.get("timeout-minutes"), step.get("continue-on-error"), shell])
    if not rewrite.is_constant(limits) or not (
        shell in ("", "bash", "sh", "python") or "{0}" in shell
    ):
        return False
    try:
        _script(step, row, variables.copy(), HOST_SHELL)
    except StaysRaw:
        return False
    return True


def _best_scripts(steps: list[Keys], row: OldRow, variables: RowVariables) -> tuple[int, int]:
    spans, start = [], 0
    for is_script, group in itertools.groupby(steps, lambda step: _is_script(step, row, variables)):
        end = start + len(list(group))
        spans += [(start, end)] * is_script
        start = end
    if not spans:
        raise NotImportable("none of its steps is a script that could run away from GitHub")

    def weight(span: tuple[int, int]) -> tuple[bool, bool, int]:
        inside = steps[slice(*span)]
        work = [step for step in inside if not rewrite.calls(condition_of(step))]
        tests = any(
            RUNS_TESTS.search(text_of(s["run"])) and not _IS_SETUP.search(title_of(s)) for s in work
        )
        named = any(
            re.search(r"\b(run|test|bench|build)", title_of(s), re.I)
            and not _IS_SETUP.search(title_of(s))
            for s in work
        )
        return tests, named, sum(text_of(step["run"]).count("\n") + 1 for step in work)

    start, end = max(reversed(spans), key=weight)
    # The one step that runs all scripts is skipped after a failure, and one that cleans up is not.
    while end - start > 1 and rewrite.calls(condition_of(steps[start])) and start:
        start += 1
    return start, end


def _script(step: Keys, row: OldRow, variables: RowVariables, default_shell: str) -> Keys:
    script: Keys = {}
    if name := re.sub(
        r"\s+", " ", re.sub(r"\$\{\{.*?\}\}", "...", text_of(step.get("name")))
    ).strip():
        script["name"] = name
    if "id" in step:
        script["id"] = text_of(step["id"]).lower()
    if "if" in step:
        script["if"] = rewrite.unparse(variables.script_condition(condition_of(step)))
    script["shell"] = text_of(row.bound(step.get("shell"))) or default_shell
    if text_of(step.get("working-directory")).strip("./") not in (
        "",
        "${{ github.workspace }}",
    ) or ".." in text_of(step.get("working-directory")):
        script["working-directory"] = variables.for_script(step["working-directory"])
    if not isinstance(step.get("env"), dict | None):
        raise StaysRaw
    env = {name: variables.for_script(value) for name, value in mapping(step.get("env")).items()}
    is_shell = bool(re.match(r"(\S*/)?(env )?(ba|z|da)?sh\b", script["shell"]))
    run = variables.script(text_of(step["run"]), env, is_shell=is_shell)
    same = {name: f"${{{{ env.{name} }}}}" for name in variables.env}
    if env := {name: value for name, value in env.items() if value != same.get(name)}:
        script["env"] = env
    if text_of(row.bound(step.get("continue-on-error"))) == "true":
        script["continue-on-error"] = True
    if minutes := row.bound(step.get("timeout-minutes")):
        script["timeout"] = duration(minutes)
    if WHOLE_ACTION in step:
        script[WHOLE_ACTION] = step[WHOLE_ACTION]
    return {**script, "run": run if "\n" in run.rstrip("\n") else run.rstrip("\n")}


def _with_whole_actions(steps: list[Keys]) -> list[Keys]:
    """Where all the steps of an inlined action are still together, `uses` is shorter."""
    result: list[Keys] = []
    for action, group in itertools.groupby(steps, lambda step: step.get(WHOLE_ACTION)):
        inner = [{k: v for k, v in step.items() if k != WHOLE_ACTION} for step in group]
        result += [{"uses": action[0]}] if action and len(inner) == action[1] else inner
    return result


def duration(minutes: rewrite.Data) -> str:
    try:
        number = float(minutes)
    except (TypeError, ValueError):
        raise NotImportable(f"its timeout '{minutes}' is not a number") from None
    return f"{number / 60:g}h" if number >= 120 and not number % 60 else f"{number:g}m"


def _by_phase(scripts: list[Keys]) -> Keys:
    """`setup` takes the installs at the start, and `always` what runs after a failure too."""

    def is_always(script: Keys) -> bool:
        parts = rewrite.operands(condition_of(script), "&&")
        return all(part in UNCONDITIONAL for part in parts)

    count = len(list(itertools.takewhile(is_always, reversed(scripts[1:]))))
    run, always = scripts[: len(scripts) - count], scripts[len(scripts) - count :]
    # A suite belongs in `run`, where it is watched, even if it runs after another has failed.
    while any(RUNS_TESTS.search(script["run"]) for script in always):
        run.append(always.pop(0))
    setup: list[Keys] = []
    if not any(rewrite.calls(condition_of(script)) for script in run):  # a failed setup skips `run`
        work = (
            i
            for i, s in enumerate(run)
            if RUNS_TESTS.search(s["run"]) and not _IS_SETUP.search(s.get("name") or s["run"])
        )
        installs = [
            i
            for i in range(next(work, len(run) - 1))
            if _IS_SETUP.search(run[i].get("name") or run[i]["run"])
        ]
        count = installs[-1] + 1 if installs else 0
        setup, run = run[:count], run[count:]
    phases = {
        "setup": setup,
        "run": run,
        "always": [{k: v for k, v in s.items() if k != "if"} for s in always],
    }
    return {phase: each for phase, each in phases.items() if each}
