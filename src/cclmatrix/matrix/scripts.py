"""A job's scripts: the shell of each, and the steps of a local action that one `uses`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cclmatrix.errors import BadFile, Problem
from cclmatrix.gha.model import child, items, scalars, text
from cclmatrix.matrix.plan import Script
from cclmatrix.matrix.section import Faults
from cclmatrix.matrix.workflow_model import LayerSpec, ScriptSpec
from cclmatrix.retry import RetryPolicy
from cclmatrix.yamlfile import read_yaml


@dataclass(frozen=True, kw_only=True)
class ScriptMerger:
    root: Path
    retry: RetryPolicy
    layers: Sequence[LayerSpec]  # all of the job's, of which the last to name a shell decides
    faults: Faults

    def merged(self, layers: Sequence[LayerSpec], key: str) -> tuple[Script, ...]:
        specs = (spec for layer in layers for spec in getattr(layer, key))
        return tuple(self._script(step) for spec in specs for step in self._steps(spec))

    def _script(self, spec: ScriptSpec) -> Script:
        shells = (spec.shell, *(layer.shell for layer in reversed(self.layers)), "none")
        shell: str | None = next(filter(None, shells))
        if shell == "none":
            is_a_step = spec.id or spec.working_directory or spec.env or spec.timeout
            shell = "bash" if is_a_step else None
        return Script(
            text=spec.run,
            retry=spec.retry.over(self.retry) if spec.retry else None,
            retry_on=spec.retry.on if spec.retry else (),
            name=spec.name,
            condition=spec.if_,
            continue_on_error=spec.continue_on_error,
            shell=shell,
            id=spec.id,
            working_directory=spec.working_directory,
            env=spec.env,
            timeout=spec.timeout,
        )

    def _steps(self, spec: ScriptSpec) -> Iterator[ScriptSpec]:
        if not spec.uses:
            yield spec
            return
        names = [
            f"{spec.uses.removeprefix('./').rstrip('/')}/action.{end}" for end in ("yml", "yaml")
        ]
        name = next((name for name in names if (self.root / name).is_file()), names[0])
        problems: list[Problem] = []
        try:
            steps = items(child(read_yaml(self.root / name, name), "runs", "steps"))
        except BadFile as error:
            self.faults.refuse(spec.place("uses"), str(error.problems[0]))
            return
        has_expressions = any("${{" in scalar.text for step in steps for scalar in scalars(step))
        if not steps or has_expressions or not all(text(step, "run") for step in steps):
            cause = "only an action made of scripts with no `${{ }}` can run here. Use `before`."
            self.faults.refuse(spec.place("uses"), cause)
            return
        for step in filter(None, [ScriptSpec.read(step, problems) for step in steps]):
            yield step.model_copy(
                update={"id": "", "name": step.name or step.id}
            )  # ids are its own
        self.faults.errors += problems
