"""How a world ended."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from cclmatrix.ranks.spec import Node, Setup

Kind = Literal[
    "hang",
    "mismatch",
    "exception",
    "exit",
    "killed",
    "stopped",
    "never-joined",
    "teardown",
    "shared-gpu",
    "lost-node",
    "versions",
    "wrong-backend",
    "deadline",
    "interrupted",
    "blind",
]


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    kind: Kind
    culprits: tuple[int, ...]  # in a tie, the candidates
    tie: bool = False
    summary: str  # one line
    text: str  # the summary, then where each rank was
    operation: str | None = None
    hosts: tuple[str, ...] = ()  # of the culprits
    label: str | None = None  # what the first culprit said that it was doing
    file: str | None = None  # the first culprit's source line
    line: int | None = None
    traceback: str | None = None  # of the first culprit's exception

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Diagnosis:
        tuples = {name: tuple(fields[name]) for name in ("culprits", "hosts")}
        return cls(**{**fields, **tuples})


@dataclass(frozen=True)
class RankLogs:
    """The files that one rank leaves, on its own node."""

    folder: Path
    rank: int

    @property
    def stdout(self) -> Path:
        return self.folder / f"rank-{self.rank}.stdout"

    @property
    def stderr(self) -> Path:
        return self.folder / f"rank-{self.rank}.stderr"

    @property
    def stack(self) -> Path:
        return self.folder / f"rank-{self.rank}.stack"


@dataclass(frozen=True, kw_only=True)
class Outcome:
    setup: Setup
    nodes: tuple[Node, ...]
    diagnosis: Diagnosis | None
    seconds: float
    logs: Path
    results: Mapping[int, Any] = field(default_factory=dict)  # what each rank's entry returned
    backends_used: tuple[str, ...] = ()  # by torch's names
    operations: int = 0  # watched, over all ranks
    # What the watch could not see, a sentence each. With any, a pass proves less than it seems to.
    blind_spots: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # about the program: legal, but probably a mistake
    reports_here: bool = True  # of several nodes, one writes the report
    keeps_logs: bool = True

    def stdout(self, rank: int) -> str:
        return _text_of(RankLogs(self.logs, rank).stdout)

    def stderr(self, rank: int) -> str:
        return _text_of(RankLogs(self.logs, rank).stderr)

    def json_fields(self) -> dict[str, Any]:
        """What the reports of `smoke`, `bench` and `launch` have in common."""
        return {
            "status": "failed" if self.diagnosis else "passed",
            "backend": self.setup.backend,
            "device": self.setup.device,
            "ranks": self.setup.ranks,
            "shared_gpus": self.setup.shared_gpus,
            "seconds": round(self.seconds, 3),
            "diagnosis": asdict(self.diagnosis) if self.diagnosis else None,
            "blind_spots": list(self.blind_spots),
            "warnings": list(self.warnings),
            "environment": asdict(self.setup.environment),
            "nodes": [
                {"ranks": list(node.ranks), **asdict(node.environment)} for node in self.nodes
            ],
            "logs": str(self.logs) if self.keeps_logs else None,
        }


def _text_of(log: Path) -> str:
    return log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""
