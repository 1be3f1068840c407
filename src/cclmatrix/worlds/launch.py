"""`launch`: run a torchrun-style script on watched ranks."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cclmatrix.errors import BadInput
from cclmatrix.ranks.attach.watcher import Watcher
from cclmatrix.ranks.attach.world import WatchedWorld
from cclmatrix.ranks.fork.start_method import setting_before_torch
from cclmatrix.ranks.job import blind_spot_failure
from cclmatrix.ranks.outcome import Diagnosis, Outcome
from cclmatrix.ranks.spec import ScriptProgram
from cclmatrix.report import console
from cclmatrix.report.junit import JunitCase, junit_text
from cclmatrix.startup import shake_variables
from cclmatrix.worlds.options import WorldOptions
from cclmatrix.worlds.report import (
    Report,
    failure_text,
    report_properties,
    summary_markdown,
    title_of,
)
from cclmatrix.worlds.session import open_session
from cclmatrix.worlds.signals import CaughtSignals
from cclmatrix.worlds.watch import WorldResults
from cclmatrix.worlds.watch_report import is_fault, world_fields


def launch(
    options: WorldOptions,
    script: ScriptProgram,
    *,
    start: str,
    shake: int | None = None,
    requires_backend: bool,
) -> int:
    """Returns the exit status. With `requires_backend`, a script that starts another one fails."""
    if not script.is_module and not Path(script.target).exists():
        raise BadInput(f"{script.target}: no such script. For a module, use -m.")
    setting = start == "auto" and setting_before_torch(script.target, is_module=script.is_module)
    if setting:
        console.note(f"spawning the ranks, since {setting} runs before torch is imported")
    script = replace(script, spawn=start == "spawn" or bool(setting))
    # The script may start worlds of its own, with `mp.spawn` say.
    results, signals = WorldResults(options.logs), CaughtSignals()
    with (
        Watcher(options.limits, signals=signals.ending, on_result=results.add) as watcher,
        open_session(
            options,
            script=script,
            env=watcher.variables(os.environ) | shake_variables(shake),
            signals=signals,
        ) as session,
    ):
        outcome = _with_backend_used(session.run(script), requires_backend)
        children = results.in_order(watcher.finish())
        outcome = _with_children(outcome, children, watcher.blind_spots)
        return session.finish(LaunchReport(outcome=outcome, script=script, children=children))


def _with_children(
    outcome: Outcome, children: Sequence[WatchedWorld], blind_spots: Sequence[str]
) -> Outcome:
    """If a world that a rank started has failed, that is the cause of the rank's failure."""
    theirs = [child.outcome for child in children]
    outcome = replace(
        outcome,
        operations=outcome.operations + sum(each.operations for each in theirs),
        blind_spots=tuple(dict.fromkeys([*outcome.blind_spots, *blind_spots])),
        warnings=(*outcome.warnings, *(text for each in theirs for text in each.warnings)),
    )
    failed = next((each for each in theirs if is_fault(each.diagnosis)), None)
    if failed is None or failed.diagnosis is None:
        return replace(outcome, diagnosis=outcome.diagnosis or blind_spot_failure(blind_spots))
    text = f"{failed.diagnosis.text}\n  these are ranks that the script itself started"
    diagnosis = replace(failed.diagnosis, text=text)
    return replace(outcome, diagnosis=diagnosis, logs=failed.logs, keeps_logs=True)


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
    children: Sequence[WatchedWorld]

    def json_fields(self) -> dict[str, Any]:
        return {
            **self.outcome.json_fields(),
            "cases": {"passed": int(self.passed), "failed": int(not self.passed), "unsupported": 0},
            "operations": self.outcome.operations,
            "start": "spawn" if self.script.spawn else "fork",
            "worlds": list(map(world_fields, self.children)),
        }

    def junit(self) -> str:
        outcome, failure = self.outcome, failure_text(self.outcome)
        name = self.script.target
        case = JunitCase(group="launch", name=name, seconds=outcome.seconds, failure=failure)
        return junit_text(title_of("launch"), [case], report_properties(outcome))

    def markdown(self) -> str:
        return summary_markdown("launch", self.outcome, passed=self.passed)
