"""The options that the commands share. The command line imports this, so it imports little."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from cclmatrix.ranks.spec import Limits


@dataclass(frozen=True, kw_only=True)
class ReportFiles:
    json_path: Path | None
    junit: Path | None
    logs: Path | None


@dataclass(frozen=True, kw_only=True)
class WorldOptions(ReportFiles):
    backend: str
    device: str | None
    imports: tuple[str, ...]
    ranks: int | None
    share_gpus: bool
    limits: Limits
    python: str | None
