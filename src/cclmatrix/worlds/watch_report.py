"""The report of `watch`: one test case for the command, and one for each world."""

from __future__ import annotations

import socket
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cclmatrix.ranks.attach.world import WatchedWorld
from cclmatrix.ranks.outcome import Diagnosis, Outcome
from cclmatrix.ranks.spec import Environment, Setup
from cclmatrix.report.escape import markdown_code_block, markdown_text
from cclmatrix.report.junit import JunitCase, junit_text
from cclmatrix.worlds.report import (
    Report,
    failure_text,
    report_properties,
    summary_markdown,
    title_of,
)

_UNKNOWN = "unknown"


def is_fault(diagnosis: Diagnosis | None) -> bool:
    """After a signal the command decides its own exit status, as it may save its work and pass."""
    return diagnosis is not None and diagnosis.kind != "interrupted"


def world_fields(world: WatchedWorld) -> dict[str, Any]:
    outcome = world.outcome
    return {**outcome.json_fields(), "operations": outcome.operations, "test": world.test}


@dataclass(frozen=True, kw_only=True)
class WatchReport(Report):
    """`outcome` describes the first world that has a diagnosis, or else the first world."""

    command: str
    exit_status: int | None  # None if the deadline ended it
    worlds: Sequence[WatchedWorld]

    @classmethod
    def of(
        cls,
        worlds: Sequence[WatchedWorld],
        *,
        command: str,
        exit_status: int | None,
        seconds: float,
        own_diagnosis: Diagnosis | None,
        blind_spots: Sequence[str],
        warnings: Sequence[str],
    ) -> WatchReport:
        outcomes = [world.outcome for world in worlds]
        first = min(
            outcomes,
            key=lambda each: (not is_fault(each.diagnosis), each.diagnosis is None),
            default=_without_a_world(),
        )
        outcome = replace(
            first,
            diagnosis=first.diagnosis or own_diagnosis,
            seconds=seconds,
            operations=sum(each.operations for each in outcomes),
            blind_spots=tuple(dict.fromkeys(blind_spots)),
            warnings=tuple(dict.fromkeys(warnings)),
        )
        return cls(outcome=outcome, command=command, exit_status=exit_status, worlds=worlds)

    @property
    def passed(self) -> bool:
        return self.exit_status == 0 and not is_fault(self.outcome.diagnosis)

    def json_fields(self) -> dict[str, Any]:
        return {
            **self.outcome.json_fields(),
            "status": "passed" if self.passed else "failed",
            "cases": {"passed": int(self.passed), "failed": int(not self.passed), "unsupported": 0},
            "operations": self.outcome.operations,
            "start": "attach",
            "exit_status": self.exit_status,
            "worlds": list(map(world_fields, self.worlds)),
        }

    def junit(self) -> str:
        failure = failure_text(self.outcome) or f"exit status {self.exit_status}"
        cases = [
            JunitCase(
                group="watch",
                name=self.command,
                seconds=self.outcome.seconds,
                failure=None if self.passed else failure,
            )
        ]
        cases += [
            JunitCase(group="watch.worlds", name=world.title, failure=failure_text(world.outcome))
            for world in self.worlds
            if is_fault(world.outcome.diagnosis)
        ]
        return junit_text(title_of("watch"), cases, report_properties(self.outcome))

    def markdown(self) -> str:
        count = len(self.worlds)
        sections = [f"Watched {count} world{'s' * (count != 1)}."]
        for world in self.worlds:
            diagnosis = world.outcome.diagnosis
            if diagnosis and diagnosis is not self.outcome.diagnosis:
                sections += [markdown_text(world.title), markdown_code_block(diagnosis.text)]
        return summary_markdown("watch", self.outcome, passed=self.passed, sections=sections)


def _without_a_world() -> Outcome:
    environment = Environment(host=socket.gethostname(), python=_UNKNOWN, torch=_UNKNOWN)
    setup = Setup(
        backend=_UNKNOWN,
        torch_backend=_UNKNOWN,
        device=_UNKNOWN,
        ranks=0,
        reason="no world appeared",
        environment=environment,
    )
    return Outcome(setup=setup, nodes=(), diagnosis=None, seconds=0, logs=Path(), keeps_logs=False)
