"""lock.json: what exactly ran."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from cclmatrix.jobs.state.options import MAX_SEED
from cclmatrix.records import (
    Commit,
    Document,
    Line,
    Name,
    PythonRelease,
    Record,
    RelativePath,
    Release,
    Sha256,
    WebAddress,
    read_document,
)

LOCK_NAME = "lock.json"

# "prepared" is a run with --shell, and "unfinished" one that is under way or was killed.
Status = Literal[
    "passed", "prepared", "failed", "timed-out", "cancelled", "cannot-run", "unfinished"
]
Phase = Literal[
    "machine",
    "container",
    "needs",
    "prepare",
    "python",
    "torch",
    "setup",
    "wheels",
    "check",
    "allocation",
    "smoke",
    "run",
    "always",
    "artifacts",
]


class Source(Record):
    """Where the code came from. None is what could not be known."""

    repository: Annotated[Line, StringConstraints(pattern=r"^[\w/]")] | None = None
    commit: Commit | None = None
    dirty: bool | None = None
    folder: RelativePath = ""  # the project's root within the repository
    ref: Line | None = None
    actor: Line | None = None
    head_repository: Line | None = None  # of a pull request
    run_url: WebAddress | None = None


class InstalledTorch(Record):
    version: Release  # with its local label
    index: Line | None = None  # a URL or "default"; None when we did not install it
    toolkit: Line | None = None  # "CUDA 13.0"; None for a CPU build, or before the check
    library: Line | None = None  # the version of NCCL or RCCL


class Image(Record):
    name: Annotated[str, StringConstraints(pattern=r"^\w[\w.:/@\[\]-]*$", max_length=1024)]
    digest: Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")] | None = None

    @property
    def exact_name(self) -> str:
        return f"{self.name.partition('@')[0]}@{self.digest}" if self.digest else self.name


class Gpu(Record):
    vendor: Line
    model: Line
    driver: Line | None = None


class GpuProcess(Record):
    """Another program that holds a GPU's memory. Without a `pid`, the driver did not say which."""

    gpu: int
    pid: int | None = None
    name: Line | None = None
    memory: int  # bytes


class Hardware(Record):
    system: Line
    architecture: Line
    cpus: int
    shared_memory: int | None = None  # free bytes in /dev/shm
    gpus: tuple[Gpu, ...] = ()
    # These two are from just before torch was installed. None is what was not, or cannot be, known.
    free_disk: int | None = None  # bytes
    gpu_processes: tuple[GpuProcess, ...] | None = None


class StepTime(Record):
    title: Line
    seconds: float


class FlakyScript(Record):
    """One that passed only on a retry."""

    title: Line
    failures: tuple[Line, ...]  # of the attempts before it passed


class FailedTest(Record):
    id: Line
    message: Line


class SlowTest(Record):
    id: Line
    seconds: float


class PytestRun(Record):
    arguments: Line
    finished: bool  # false if it was killed; the counts are then those so far
    passed: int
    failed: int  # errors in collection, setup and teardown included
    skipped: int
    xfailed: int
    failures: tuple[FailedTest, ...]  # the first 50
    slowest: tuple[SlowTest, ...]
    flaky: tuple[FailedTest, ...] = ()  # the first 50 that passed only when a plugin ran them again

    @property
    def command(self) -> str:
        return f"pytest {self.arguments}".strip()

    @property
    def ran(self) -> int:
        return self.passed + self.failed + self.xfailed


class RepeatedTest(Record):
    """A smoke run, a script, or a pytest test that failed, under `--repeat`."""

    title: Line
    runs: int
    failed_seeds: tuple[int, ...]


class CacheStatistics(Record):
    tool: Name
    hits: int = Field(ge=0)
    misses: int = Field(ge=0)

    def __str__(self) -> str:
        if not (total := self.hits + self.misses):
            return f"{self.tool}: no compilation went through it"
        rate = self.hits * 100 // total
        return f"{self.tool}: {self.hits} of {total} compilations came from the cache ({rate}%)"


class Lock(Document):
    job: Name
    status: Status
    phase: Phase | None = None  # the one that did not finish
    failure: Line | None = None
    cclmatrix: Line
    started: Line
    source: Source
    python: PythonRelease | None = None
    torch: InstalledTorch | None = None
    packages: dict[Name, Release] = Field(default_factory=dict)
    unindexed: tuple[Name, ...] = ()  # packages that came from a file, a folder, git or conda
    wheels: dict[Line, Sha256] = Field(default_factory=dict)  # those that `needs` built
    artifacts: dict[Name, dict[Line, Sha256]] = Field(default_factory=dict)  # all, by need
    image: Image | None = None
    env: dict[Line, str] = Field(default_factory=dict)  # the job's own, without its secrets
    secrets: tuple[Line, ...] = ()  # names only
    settings: dict[Line, str] = Field(default_factory=dict)  # NCCL_*, GLOO_* and the like
    hardware: Hardware
    ranks: int = Field(ge=1)
    shared_gpus: int = Field(default=0, ge=0)  # how many the ranks shared; 0 if each had its own
    seed: int = Field(ge=0, le=MAX_SEED)
    shaken: bool = False  # with `seed`
    steps: tuple[StepTime, ...] = ()
    tests: tuple[PytestRun, ...] = ()
    repeats: tuple[RepeatedTest, ...] = ()
    flaky: tuple[FlakyScript, ...] = ()
    cache: CacheStatistics | None = None


def read_lock(path: Path) -> Lock:
    """Raises `BadInput`. Fields that a later version adds are ignored."""
    return read_document(Lock, path)
