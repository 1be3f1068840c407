"""`launch`: run a torchrun-style script on watched ranks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cclmatrix.errors import BadInput
from cclmatrix.ranks.fork.start_method import setting_before_torch
from cclmatrix.ranks.outcome import Diagnosis, Outcome
from cclmatrix.ranks.spec import ScriptProgram
from cclmatrix.report import console
from cclmatrix.report.junit import JunitCase, junit_text
from cclmatrix.worlds.options import WorldOptions
from cclmatrix.worlds.report import Report, software_of, summary_markdown, title_of
from cclmatrix.worlds.session import open_session


def launch(
    options: WorldOptions, script: ScriptProgram, *, start: str, requires_backend: bool
) -> int:
    """Returns the exit status. With `requires_backend`, a script that starts another one fails."""
    if not script.is_module and not Path(script.target).exists():
        raise BadInput(f"{script.target}: no such script. For a module, use -m.")
    setting = start == "auto" and setting_before_torch(script.target, is_module=script.is_module)
    if setting:
        console.note(f"spawning the ranks, since {setting} runs before torch is imported")
    script = replace(script, spawn=start == "spawn" or bool(setting))
    with open_session(options, for_script=True) as session:
        outcome = _with_backend_used(session.run(script), requires_backend)
        return session.finish(LaunchReport(outcome=outcome, script=script))


def _with_backend_used(outcome: Outcome, requires_backend: bool) -> Outcome:
    """The script chooses its own backend, and the report says which."""
    setup, used = outcome.setup, outcome.backends_used
    if not used or setup.torch_backend in used:
        return outcome
    diagnosis = outcome.diagnosis
    if requires_backend and diagnosis is None:
        summary = f"the backend was to be {setup.backend}, but the script used {', '.join(used)}"
        diagnosis = Diagnosis(kind="wrong-backend", culprits=(), summary=summary, text=summary)
    return replace(outcome, setup=replace(setup, backend=used[0]), diagnosis=diagnosis)


@dataclass(frozen=True, kw_only=True)
class LaunchReport(Report):
    """The script counts as one test case."""

    script: ScriptProgram

    def json_fields(self) -> dict[str, Any]:
        return {
            **self.outcome.json_fields(),
            "cases": {"passed": int(self.passed), "failed": int(not self.passed), "unsupported": 0},
            "operations": self.outcome.operations,
            "start": "spawn" if self.script.spawn else "fork",
        }

    def junit(self) -> str:
        outcome, failure = self.outcome, None
        if diagnosis := outcome.diagnosis:
            failure = "\n\n".join(filter(None, [diagnosis.text, diagnosis.traceback]))
        name = self.script.target
        case = JunitCase(group="launch", name=name, seconds=outcome.seconds, failure=failure)
        return junit_text(title_of("launch"), [case], software_of(outcome))

    def markdown(self) -> str:
        return summary_markdown("launch", self.outcome, passed=self.passed)
