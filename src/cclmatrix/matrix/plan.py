"""What a matrix means: frozen jobs, read by the workflow generator and by the job runner alike."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from cclmatrix.backends import Backend, Vendor
from cclmatrix.errors import BadInput, Place, Problem, did_you_mean
from cclmatrix.retry import RetryPolicy

Executor = Literal["plain", "test-infra-v2", "test-infra-v3"]
Yaml = None | bool | int | float | str | list["Yaml"] | dict[str, "Yaml"]

DEFAULT_INDEX = "default"  # stands for pip's own configuration
TORCH_CHANNELS = ("stable", "test", "nightly")
FOR_A_BASE_BRANCH = ("pull_request", "merge_group")
_TREE_PLACEHOLDER = re.compile(r"\{tree:([^{}]+)\}")


@dataclass(frozen=True, kw_only=True)
class Aws:
    role: str
    region: str
    duration: float | None = None  # seconds


@dataclass(frozen=True, kw_only=True)
class Slurm:
    partition: str | None = None
    account: str | None = None
    flags: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Runner:
    name: str
    labels: tuple[str, ...]
    executor: Executor = "plain"
    gpus: int = 0  # on each node
    aws: Aws | None = None
    environment: str | None = None  # a GitHub deployment environment
    slurm: Slurm | None = None  # set by `launcher: slurm`


@dataclass(frozen=True, kw_only=True)
class Toolkit:
    """A CUDA or ROCm version."""

    vendor: Vendor
    version: str

    @property
    def wheel_tag(self) -> str:
        return self.vendor.wheel_tag(self.version)


@dataclass(frozen=True, kw_only=True)
class Torch:
    request: str  # a channel, an exact version, "preinstalled" or "none"
    indexes: tuple[str, ...] = ()  # URLs or DEFAULT_INDEX; the first that answers is used
    companions: tuple[str, ...] = ()  # requirements to take from torch's index

    @property
    def exact_version(self) -> str | None:
        return self.request if self.request[0].isdigit() else None

    @property
    def from_index(self) -> bool:
        return self.request not in ("preinstalled", "none")


@dataclass(frozen=True, kw_only=True)
class Login:
    """How a runner signs in to an image's registry."""

    username: str
    secret: str  # the name of the secret that holds the password


@dataclass(frozen=True, kw_only=True)
class Container:
    image: str  # may hold {tree:FOLDER}, which only a checkout can fill in
    flags: tuple[str, ...]  # devices, shared memory and the runner's own options
    login: Login | None = None

    @property
    def hashed_folders(self) -> tuple[str, ...]:
        return tuple(_TREE_PLACEHOLDER.findall(self.image))

    def image_with(self, tree_hashes: Mapping[str, str]) -> str:
        return _TREE_PLACEHOLDER.sub(lambda match: tree_hashes[match[1]], self.image)


@dataclass(frozen=True, kw_only=True)
class GitHubValue:
    """An `env` value that GitHub holds."""

    context: Literal["vars", "secrets"]
    name: str
    local: str | None = None  # its value in a local run


@dataclass(frozen=True, kw_only=True)
class Script:
    text: str
    retry: RetryPolicy | None = None  # only where the user marked it


@dataclass(frozen=True, kw_only=True)
class SmokeRun:
    backend: str  # a name in BACKENDS, or one that a module in `imports` registers
    device: str  # torch's device type
    ranks: int  # in the whole world, over all nodes
    level: Literal["quick", "full"] = "quick"
    timeout: float | None = None
    imports: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()  # patterns; none selects every case


@dataclass(frozen=True, kw_only=True)
class Checkout:
    fetch_depth: int | None = None
    submodules: Literal["true", "false", "recursive"] | None = None
    lfs: bool = False


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Holds when every part that is given holds; a part holds when one of its values does."""

    events: tuple[str, ...] = ()
    branches: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    expression: str | None = None

    def always_holds(self, event: str) -> bool:
        return self == Rule(events=self.events) and event in self.events

    def may_hold(self, event: str, triggers: Triggers) -> bool:
        if self.events and event not in self.events:
            return False
        if self.labels and event != "pull_request":
            return False
        if self.tags:
            return triggers.runs_for_tags(event)
        # A branch alone means runs on that branch; pull requests into it must be named.
        return not self.branches or bool(self.events) or event not in FOR_A_BASE_BRANCH


@dataclass(frozen=True, kw_only=True)
class Condition:
    """Holds when a rule of each group in `when` holds, and none in `unless` does."""

    when: tuple[tuple[Rule, ...], ...] = ()
    unless: tuple[Rule, ...] = ()

    def always_holds(self, event: str) -> bool:
        never_skipped = all(rule.events and event not in rule.events for rule in self.unless)
        return never_skipped and all(
            any(r.always_holds(event) for r in group) for group in self.when
        )


@dataclass(frozen=True, kw_only=True)
class Triggers:
    """What starts a workflow."""

    # GitHub's `on`, without its path filters.
    events: Mapping[str, object]
    # By event. The last pattern that matches a file decides, and '!' leaves the file out.
    paths: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def runs_for_tags(self, event: str) -> bool:
        if event != "push":
            return event not in (*FOR_A_BASE_BRANCH, "schedule", "workflow_run")
        filters = self.events[event]
        return not isinstance(filters, dict) or any(key.startswith("tags") for key in filters)


@dataclass(frozen=True, kw_only=True)
class Job:
    """One stage on one target."""

    id: str
    workflow: str
    stage: str
    backend: Backend
    runner: Runner
    torch: Torch
    place: Place  # of the target
    python: str | None = None  # "3.12", "3.12.4" or "3.14t"; None is the Python that runs cclmatrix
    toolkit: Toolkit | None = None  # None is torch's CPU build
    image_version: str | None = None  # the toolkit's version in the image
    variant: str | None = None
    container: Container | None = None  # on a test-infra runner, the callee's by default

    env: Mapping[str, str | GitHubValue] = field(default_factory=dict)
    prepare: tuple[Script, ...] = ()
    setup: tuple[Script, ...] = ()
    smoke: tuple[SmokeRun, ...] = ()
    run: tuple[Script, ...] = ()
    needs: tuple[str, ...] = ()  # job ids
    artifacts: tuple[str, ...] = ()  # glob patterns below the project's root
    extras: tuple[str, ...] = ()  # of the wheels that `needs` built
    timeout: float = 3600  # seconds; GitHub's own limit is set later than this
    ranks: int = 1  # CCL_RANKS, over all nodes
    gpus: int = 0  # the fewest that each node must have
    nodes: int = 1

    condition: Condition = field(default_factory=Condition)
    events: tuple[str, ...] = ()  # those on which it can run
    allow_failure: str | None = None  # the reason
    disabled: str | None = None  # the reason
    checkout: Checkout = field(default_factory=Checkout)
    inputs: Mapping[str, Yaml] = field(default_factory=dict)  # for a test-infra callee
    before: tuple[Mapping[str, Yaml], ...] = ()  # raw GitHub steps
    after: tuple[Mapping[str, Yaml], ...] = ()

    @property
    def group(self) -> str:
        """The nox session that runs this stage on every target."""
        return f"{self.stage}-{self.workflow}"

    @property
    def vendor(self) -> Vendor | None:
        return self.toolkit.vendor if self.toolkit else self.backend.vendor

    @property
    def wheel_tag(self) -> str:
        return self.toolkit.wheel_tag if self.toolkit else "cpu"


@dataclass(frozen=True, kw_only=True)
class Workflow:
    name: str  # the file's stem
    title: str
    source: str  # the matrix file, from the project's root
    output: str  # the generated file, likewise
    backend: Backend
    triggers: Triggers
    jobs: tuple[Job, ...]  # each after the jobs that it needs
    forks: Literal["pass", "fail"] = "pass"
    skip_drafts: bool = False
    skip_fork_schedules: bool = False
    skip_dependabot: bool = False


@dataclass(frozen=True, kw_only=True)
class Plan:
    root: Path  # the folder that holds matrix/
    tool: str
    workflows: tuple[Workflow, ...]
    retry: RetryPolicy = field(default_factory=RetryPolicy)
    gate_labels: tuple[str, ...] = ("ubuntu-24.04",)  # where gates and path filters run
    warnings: tuple[Problem, ...] = ()

    @cached_property
    def jobs(self) -> Mapping[str, Job]:
        return {job.id: job for workflow in self.workflows for job in workflow.jobs}

    @cached_property
    def groups(self) -> Mapping[str, list[Job]]:
        groups: dict[str, list[Job]] = {}
        for job in self.jobs.values():
            groups.setdefault(job.group, []).append(job)
        return groups

    def job(self, job_id: str) -> Job:
        if job_id not in self.jobs:
            hint = did_you_mean(job_id, self.jobs)
            raise BadInput(f"unknown job '{job_id}'.{hint} `cclmatrix list` shows them all.")
        return self.jobs[job_id]


def github_key(job_id: str) -> str:
    """The job's key in a workflow file, where GitHub allows no dot."""
    return re.sub(r"^(?=\d)|[^\w-]", "_", job_id)


def minor_release(version: str) -> str:
    """Python `3.14.2t` is `3.14t`: all that a wheel cares about."""
    return ".".join(version.removesuffix("t").split(".")[:2]) + "t" * version.endswith("t")
