"""What one job does in one sample run, in one form for an old job and for a generated one."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace

from cclmatrix.expressions.evaluate import Context, interpolate
from cclmatrix.expressions.functions import from_data
from cclmatrix.expressions.values import Partial, Uncertainty, Unknown, Value, as_text, as_written
from cclmatrix.gha.scopes import WHOLE_FORMS
from cclmatrix.gha.step_files import DEFAULT_VARIABLES
from cclmatrix.importer import rewrite
from cclmatrix.importer.drafts import DEFAULT_MINUTES
from cclmatrix.importer.machines import TEST_INFRA_RUNNERS, executor_of
from cclmatrix.importer.rewrite import Data, Keys, listed, mapping, text_of
from cclmatrix.importer.runs import verdict
from cclmatrix.importer.source import SourceReader
from cclmatrix.importer.steps import CONTAINER_SHELL, HOST_SHELL, action_of, title_of
from cclmatrix.matrix.plan import SCRIPTS_STEP, GitHubValue, Job, Script
from cclmatrix.matrix.testinfra import DEFAULT_IMAGE

# Not compared: the translation reports what becomes of these.
_TRANSLATED_ACTIONS = re.compile(r"actions/(checkout|setup-python|(up|down)load-artifact)$")
_PASSED_INPUTS = {
    "use-custom-docker-registry": "true",
    "gpu-arch-type": "cpu",
    "gpu-arch-version": "",
    "fetch-depth": "1",
}
_NOT_COMPARED_INPUTS = re.compile(
    r"script|timeout|runner|docker-image|job-name|test-infra-ref|secrets-env|continue-on-error|\w+-artifact"
)
_VARIABLE = re.compile(r"\$(?:\{(\w+)(?::-)?\}|(\w+))")


@dataclass(frozen=True, kw_only=True)
class Command:
    title: str
    action: str  # the action, or the script's shell
    text: str
    folder: str
    runs: tuple[bool | None, bool | None]  # before any failure, and after one
    limits: tuple[str, str]  # continue-on-error, and its timeout in minutes
    env: dict[str, str]

    @property
    def work(self) -> tuple[Data, ...]:
        return (self.action, self.text, self.folder, self.runs, self.limits)


@dataclass(frozen=True, kw_only=True)
class Behaviour:
    runner: str
    image: str
    options: frozenset[str]
    grants: dict[str, str] | None  # None: the repository's default
    minutes: str
    settings: dict[str, str]  # other keys of the job, and a callee's inputs
    commands: tuple[Command, ...]


def old_behaviour(job: Keys, steps: list[Keys], context: Context) -> Behaviour:
    reader = _Reader(context)
    reader.add(mapping(job.get("container")).get("env"))
    reader.add(job.get("env"))
    if executor_of(job) not in ("plain", None):
        steps = [
            {
                "run": mapping(job.get("with")).get("script") or "python setup.py bdist_wheel",
                "shell": "test-infra",
            }
        ]
    return reader.behaviour(job, reader.commands(steps, job))


def new_behaviour(rendered: Keys, job: Job, context: Context, reader: SourceReader) -> Behaviour:
    """`rendered` is the generated job. Its scripts and their variables are in `job`."""
    outside, inside = _Reader(context), _Reader(context)
    outside.add(rendered.get("env"))
    inside.add({name: _as_workflow_text(value) for name, value in job.env.items()})
    inside.hidden |= {
        "CCL_TOOLKIT_VERSION": (job.toolkit and job.toolkit.version) or "",
        "CCL_PYTHON_VERSION": job.python or "",
    }
    steps = [mapping(step) for step in listed(rendered.get("steps"))]
    own = next(
        (i for i, step in enumerate(steps) if " nox -s " in text_of(step.get("run"))), len(steps)
    )
    scripts = [_as_step(script) for script in (*job.prepare, *job.setup, *job.run)]
    scripts += ({**_as_step(script), "if": "always()"} for script in job.always)
    written = [action_of(dict(step)) or text_of(step["run"]).strip() for step in job.raw_steps]

    def raw(part: list[Keys]) -> list[Command]:
        """Without the template's own steps, and with local actions inlined as in the old job."""
        theirs = [s for s in part if (action_of(s) or text_of(s.get("run")).strip()) in written]
        read = [f"${{{{ steps.{step['id']} }}}}" for step in theirs if "id" in step]
        return outside.commands(reader.steps({"steps": theirs, "outputs": read}), rendered)

    commands = [*raw(steps[:own]), *inside.commands(scripts, rendered), *raw(steps[own + 1 :])]
    behaviour = outside.behaviour(rendered, commands)
    is_as_written = "timeout-minutes" in job.github or "timeout" in mapping(job.github.get("with"))
    return behaviour if is_as_written else replace(behaviour, minutes=f"{job.timeout / 60:g}")


def grants_of(job: Keys) -> dict[str, str] | None:
    block = job.get("permissions")
    if block is None:
        return None
    levels = WHOLE_FORMS.get(block, {}) if isinstance(block, str) else mapping(block)
    return {scope: level for scope, level in levels.items() if level != "none"}


def _as_workflow_text(value: str | GitHubValue) -> str:
    if isinstance(value, str):
        return value.replace("${{", "${{ '${{' }}")
    return value.in_braces


def _as_step(script: Script) -> Keys:
    return {
        "name": script.name,
        "if": script.condition,
        "shell": script.shell or "test-infra",
        "working-directory": script.working_directory,
        "env": dict(script.env),
        "continue-on-error": script.continue_on_error,
        "timeout-minutes": script.timeout and script.timeout / 60,
        "run": script.text.replace("${{", "${{ '${{' }}"),
    }


class _Reader:
    """Evaluates a job's texts. What only a real run knows stays in them as an expression."""

    def __init__(self, context: Context) -> None:
        self._context = dict(context)
        self.env: dict[str, Value] = {}
        self.hidden: dict[str, Value] = {
            name: interpolate(f"${{{{ {'.'.join(path)} }}}}", context)
            for path, name in DEFAULT_VARIABLES.items()
        }

    def add(self, env: Data) -> None:
        self.env |= self._values(env, self._context)

    def behaviour(self, job: Keys, commands: list[Command]) -> Behaviour:
        executor, inputs = executor_of(job), mapping(job.get("with"))
        settings: dict[str, str] = {
            key: self._shown(job[key]) for key in ("services", "environment") if key in job
        }
        container = job.get("container")
        image = self._text(container.get("image") if isinstance(container, dict) else container)
        runs_on = job.get("runs-on")
        labels = [
            mapping(runs_on).get("group"),
            *listed(runs_on.get("labels") if isinstance(runs_on, dict) else runs_on),
        ]
        minutes = job.get("timeout-minutes")
        if executor in TEST_INFRA_RUNNERS:
            given = {n: self._text(value) for n, value in inputs.items() if n != "script"}
            labels, minutes = (
                [given.get("runner", TEST_INFRA_RUNNERS[executor])],
                given.get("timeout"),
            )
            settings |= {
                n: v
                for n, v in given.items()
                if not _NOT_COMPARED_INPUTS.fullmatch(n) and v != _PASSED_INPUTS.get(n, "")
            }
            image = given.get("docker-image", DEFAULT_IMAGE)
            if image == DEFAULT_IMAGE:
                image += f":{given.get('gpu-arch-type', 'cpu')}{given.get('gpu-arch-version', '')}"
        return Behaviour(
            runner=", ".join(sorted(filter(None, map(self._text, labels)))),
            image=re.sub(
                r"\{tree:[^}]*\}|\$\{\{ needs\.inspect\S*tree-\d+ \}\}",
                "{tree}",
                image.strip().removeprefix("docker://"),
            ),
            options=frozenset(self._options(mapping(container))),
            grants=grants_of(job),
            minutes=self._text(minutes or DEFAULT_MINUTES[executor or "plain"]),
            settings=settings,
            commands=tuple(commands),
        )

    def commands(self, steps: list[Keys], job: Keys) -> list[Command]:
        default_shell = CONTAINER_SHELL if self._text(job.get("container")) else HOST_SHELL
        found = (
            self._command(step, default_shell)
            for step in steps
            if not _TRANSLATED_ACTIONS.match(action_of(step))
        )
        return [
            each
            for each in found
            if each.runs != (False, False) and "$CCL_ARTIFACTS" not in each.text
        ]

    def _command(self, step: Keys, default_shell: str) -> Command:
        env = self.env | self._values(step.get("env"), self._with(self.env))
        context = self._with(env)
        states = ({"success()": passed, "failure()": not passed} for passed in (True, False))
        ok, failed = (verdict(step, {**context, **state}) for state in states)
        text = self._text(step.get("run"), context) or self._shown(step.get("with"), context)
        text = re.sub(r'(?m)^(\s*)eval "(\$\w+)"', r"\1\2", text)
        values = {**self.hidden, **env}

        def expanded(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            return as_written(values[name]) if name in values else f"${name}"

        # Twice, since a value that was pasted into a script had its own variables expanded.
        for _ in range(2):
            text = re.sub(r"\$\{\{ env\.(\w+) \}\}", r"${\1}", text)
            text = _VARIABLE.sub(expanded, _without_step(text))
        folder = self._text(step.get("working-directory"), context)
        return Command(
            title=title_of(step),
            action=action_of(step) or self._text(step.get("shell"), context) or default_shell,
            text=re.sub(r"""["'{}]""", "", _without_step(text)).strip(),
            folder=""
            if folder.strip("./") in ("", "${{ github.workspace }}") and ".." not in folder
            else folder,
            runs=(ok, failed),
            limits=(
                self._text(step.get("continue-on-error") or False, context),
                self._text(step.get("timeout-minutes") or "", context),
            ),
            env={name: _without_step(as_written(value)) for name, value in env.items()},
        )

    def _with(self, env: dict[str, Value]) -> Context:
        known = {"github_actions": "true", **{name.lower(): value for name, value in env.items()}}
        return {**self._context, "env": Partial(Unknown(Uncertainty.STATE, "env"), known)}

    def _values(self, env: Data, context: Context) -> dict[str, Value]:
        return {
            name: as_text(interpolate(text, context))
            if "${{" in (text := text_of(value)) and text == text.strip()
            else self._text(value, context)
            for name, value in mapping(env).items()
        }

    def _text(self, data: Data, context: Context | None = None) -> str:
        if isinstance(data, dict | list):
            return self._shown(data, context)
        parts = rewrite.pieces(rewrite.tree_of(data))
        return "".join(
            p
            if isinstance(p, str)
            else as_written(interpolate(rewrite.joined([p]), context or self._context))
            for p in parts
        )

    def _shown(self, data: Data, context: Context | None = None) -> str:
        if isinstance(data, dict):
            return ", ".join(f"{key}: {self._shown(value, context)}" for key, value in data.items())
        return ", ".join(self._text(item, context) for item in listed(data))

    def _options(self, container: Keys) -> Iterator[str]:
        text = self._text(container.get("options"))
        text += "".join(f" -v {self._text(volume)}" for volume in listed(container.get("volumes")))
        text += "".join(f" -p {self._text(port)}" for port in listed(container.get("ports")))
        try:
            words = shlex.split(text)
        except ValueError:
            words = text.split()
        for flag in re.split(r" (?=-)", " ".join(words)):
            flag = re.sub(r"^(--[\w-]+) ", r"\1=", flag)
            if flag:
                yield (
                    flag.lower().removesuffix("b")
                    if flag.startswith("--shm-size")
                    else re.sub(r"^(--device=[^:]+?)/?(:/dev/\w+)?$", r"\1", flag)
                )


def _without_step(text: str) -> str:
    """Raw steps read a script's output through the job's own step. The token has two names."""
    text = re.sub(
        rf"steps\.{SCRIPTS_STEP}\.outputs\.([\w-]+?)--(outcome|conclusion)\b", r"steps.\1.\2", text
    )
    text = re.sub(rf"steps\.{SCRIPTS_STEP}\.outputs\.([\w-]+?)--", r"steps.\1.outputs.", text)
    return re.sub(r"\$\{\{ \S+ \}\}", lambda m: m[0].lower(), text).replace(
        "github.token", "secrets.github_token"
    )


def with_row(context: Context, row: Keys, index: int, total: int) -> Context:
    values = {
        key: value if rewrite.is_constant(value) else _Reader(context)._text(value)
        for key, value in row.items()
    }
    return {
        **context,
        "matrix": from_data(values),
        "strategy": from_data({"job-index": index, "job-total": total}),
    }
