"""How a caller wants jobs run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

MAX_SEED = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class Pins:
    """Versions that replace the matrix's, to run a job as it once ran or with another torch."""

    torch: str | None = None  # ignored where the job installs no torch
    index: str | None = None  # tried first, if it is one of the job's
    python: str | None = None  # the nearest that can be had
    packages: Mapping[str, str] = field(default_factory=dict)  # those still available
    image: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)  # laid over the job's own
    failed_tests: tuple[str, ...] = ()  # a shard runs these, wherever today's split puts them


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    container: bool = True  # False runs a job that has an image on the host
    shell: bool = False
    refresh: bool = False
    ranks: int | None = None
    share_gpus: bool = False
    seed: int | None = None
    shake: bool = False  # with the seed
    repeat: int = 1
    artifacts: Path | None = None  # holds <need id>/; given this, no need is run
    results: Path | None = None
    state: Path | None = None  # instead of $CCLMATRIX_STATE or <root>/.cclmatrix
    pins: Pins | None = None
    hidden_variables: tuple[str, ...] = ()  # in our environment, but not passed to the job
