"""What a matrix means: frozen jobs, read by the workflow generator and by the job runner alike."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from cclmatrix.backends import Backend, Vendor
from cclmatrix.errors import BadInput, Place, Problem, did_you_mean
from cclmatrix.retry import RetryPolicy

Executor = Literal["plain", "test-infra-v2", "test-infra-v3"]
IfNeeds = Literal["passed", "failed", "finished"]
Cancel = Literal["pull-requests", "superseded", "never"]
Yaml = None | bool | int | float | str | list["Yaml"] | dict[str, "Yaml"]

DEFAULT_INDEX = "default"  # stands for pip's own configuration
EMPTY_SHARD_FILE = "empty-shard"  # in $CCL_OUTPUT, of a shard that ran no test
COLLECTED_FILE = "collected.txt"  # in a shard's reports: the tests that it took its share of
SCRIPTS_STEP = "scripts"  # the id of the generated step that runs a job's scripts
# As a pattern of `artifacts`: whatever test-infra's callees upload.
TEST_INFRA_ARTIFACTS = "$RUNNER_ARTIFACT_DIR"
TORCH_CHANNELS = ("stable", "test", "nightly")
FOR_A_BASE_BRANCH = ("pull_request", "merge_group")
_SECRET = re.compile(r"(?<![\w.'-])(secrets\b|github\W+token\b)", re.IGNORECASE)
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
    labels: tuple[str, ...]  # may be empty in a group
    group: str | None = None  # a GitHub runner group
    executor: Executor = "plain"
    gpus: int = 0  # on each node
    aws: Aws | None = None
    environment: str | None = None  # a GitHub deployment environment
    slurm: Slurm | None = None  # set by `launcher: slurm`


@dataclass(frozen=True, kw_only=True)
class Toolkit:
    """A vendor's toolkit, such as CUDA 13.0. XPU has no version."""

    vendor: Vendor
    version: str

    @property
    def wheel_tag(self) -> str:
        return self.vendor.wheel_tag(self.version)


@dataclass(frozen=True, kw_only=True)
class NightlyAge:
    """In days. An index that PyTorch has dropped goes on serving its last nightly."""

    warn: float = 4
    fail: float = 21


@dataclass(frozen=True, kw_only=True)
class Torch:
    request: str  # a channel, an exact version, "preinstalled", "unmanaged" or "none"
    indexes: tuple[str, ...] = ()  # URLs or DEFAULT_INDEX; the first that answers is used
    companions: tuple[str, ...] = ()  # requirements to take from torch's index
    nightly_age: NightlyAge = NightlyAge()

    @property
    def exact_version(self) -> str | None:
        return self.request if self.request[0].isdigit() else None

    @property
    def from_index(self) -> bool:
        return self.request not in ("preinstalled", "unmanaged", "none")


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

    context: Literal["vars", "secrets", "inputs", "expression"]
    name: str  # or the whole expression
    local: str | None = None  # its value in a local run

    def carrier(self, variable: str) -> str:
        """How the workflow hands `env`'s `variable` to the job.

        For a secret this is an environment variable, and for the rest a key of CCL_VARS.
        """
        if self.context == "expression":
            return f"SECRET_FOR_{variable}" if self.is_secret else f"env.{variable}"
        if self.context == "secrets":
            return f"SECRET_{self.name.upper()}"
        return self.name if self.context == "vars" else self.expression

    @property
    def is_secret(self) -> bool:
        return bool(_SECRET.search(self.expression))

    @property
    def expression(self) -> str:
        return self.name if self.context == "expression" else f"{self.context}.{self.name}"

    @property
    def in_braces(self) -> str:
        """As a workflow writes it."""
        return f"${{{{ {self.expression} }}}}"


@dataclass(frozen=True, kw_only=True)
class Script:
    text: str
    retry: RetryPolicy | None = None  # only where the user marked it
    retry_on: tuple[str, ...] = ()  # regular expressions for its output; none is any failure
    name: str = ""
    condition: str = ""  # a GitHub expression, evaluated when the script's turn comes
    continue_on_error: bool = False
    # With a shell it runs as a GitHub step does. Only then can it have the fields below.
    shell: str | None = None
    id: str = ""
    working_directory: str = ""  # this and the values of `env` may hold expressions
    env: Mapping[str, str] = field(default_factory=dict)
    timeout: float | None = None


@dataclass(frozen=True, kw_only=True)
class FolderCache:
    path: str  # from the project's root, or from ~, or absolute
    key_files: tuple[str, ...] = ()  # glob patterns; with none, each run saves the folder again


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
    """Holds when a member of each group in `when` and `either` holds, and none in `unless`."""

    when: tuple[tuple[Rule, ...], ...] = ()
    unless: tuple[Rule, ...] = ()
    either: tuple[tuple[Condition, ...], ...] = ()  # from jobs that have different conditions

    @property
    def rules(self) -> list[Rule]:
        nested = (rule for group in self.either for each in group for rule in each.rules)
        return [*(rule for group in self.when for rule in group), *self.unless, *nested]

    def always_holds(self, event: str) -> bool:
        never_skipped = all(rule.events and event not in rule.events for rule in self.unless)
        return never_skipped and all(
            any(member.always_holds(event) for member in group)
            for groups in (self.when, self.either)
            for group in groups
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
class Shard:
    number: int  # from 1
    count: int

    @property
    def id_suffix(self) -> str:
        return f"-shard{self.number}of{self.count}"


@dataclass(frozen=True, kw_only=True)
class Job:
    """One stage on one target, or a `once` stage."""

    id: str
    workflow: str
    stage: str
    backend: Backend
    runner: Runner
    torch: Torch
    place: Place  # of the target
    stage_place: Place | None = field(default=None, compare=False)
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
    always: tuple[Script, ...] = ()  # each runs last, whatever failed before it
    watch: bool = False  # whether `run` goes through `cclmatrix watch`
    watch_timeout: float | None = None
    needs: tuple[str, ...] = ()  # job ids
    waits_for: tuple[str, ...] = ()  # ids of other targets' jobs, from which it gets no files
    raw_needs: tuple[str, ...] = ()  # keys of raw jobs
    if_needs: IfNeeds = "passed"
    once: bool = False
    shard: Shard | None = None
    artifacts: tuple[str, ...] = ()  # glob patterns below the project's root
    extras: tuple[str, ...] = ()  # of the wheels that `needs` built
    compiler_cache: str | None = None  # "ccache" or "sccache"
    folder_caches: tuple[FolderCache, ...] = ()
    timeout: float = 3600  # seconds; GitHub's own limit is set later than this
    ranks: int = 1  # CCL_RANKS, over all nodes
    gpus: int = 0  # the fewest that each node must have
    nodes: int = 1

    condition: Condition = field(default_factory=Condition)
    events: tuple[str, ...] = ()  # those on which it can run
    never_due: bool = False  # no run of the workflow meets its condition
    allow_failure: str | None = None  # the reason
    disabled: str | None = None  # the reason
    allow_blind: str | None = None  # the reason
    checkout: Checkout = field(default_factory=Checkout)
    inputs: Mapping[str, Yaml] = field(default_factory=dict)  # for a test-infra callee
    permissions: Mapping[str, str] = field(default_factory=dict)  # added to the derived ones
    first: tuple[Mapping[str, Yaml], ...] = ()  # raw GitHub steps
    before: tuple[Mapping[str, Yaml], ...] = ()
    after: tuple[Mapping[str, Yaml], ...] = ()
    github: Mapping[str, Yaml] = field(default_factory=dict)  # keys for the generated job

    @property
    def group(self) -> str:
        """The nox session that runs this stage on every target."""
        return f"{self.stage}-{self.workflow}"

    @property
    def unsharded_id(self) -> str:
        """The nox session that runs this job and the other shards of its target."""
        return self.id.removesuffix(self.shard.id_suffix) if self.shard else self.id

    @property
    def scripts(self) -> tuple[Script, ...]:
        return (*self.prepare, *self.setup, *self.run, *self.always)

    @property
    def has_own_upload_name(self) -> bool:
        inputs = self.github.get("with")
        return isinstance(inputs, dict) and "upload-artifact" in inputs

    @property
    def raw_steps(self) -> tuple[Mapping[str, Yaml], ...]:
        return (*self.first, *self.before, *self.after)

    @property
    def needs_all(self) -> bool:
        """Whether it starts only when every job in `needs` has run and passed."""
        return not self.once and self.if_needs == "passed"

    @property
    def vendor(self) -> Vendor | None:
        return self.toolkit.vendor if self.toolkit else self.backend.vendor

    @property
    def wheel_tag(self) -> str:
        return self.toolkit.wheel_tag if self.toolkit else "cpu"


@dataclass(frozen=True, kw_only=True)
class RawJob:
    """A job in GitHub's own syntax. It runs on GitHub only."""

    key: str
    place: Place
    keys: Mapping[str, Yaml]  # as written, except for `needs`
    stages: Mapping[str, tuple[str, ...]]  # each stage that it needs, with that stage's job ids
    raw_needs: tuple[str, ...] = ()
    disabled: str | None = None  # the reason, from a stage that it needs

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(job_id for job_ids in self.stages.values() for job_id in job_ids)


@dataclass(frozen=True, kw_only=True)
class Workflow:
    name: str  # the file's stem
    title: str
    source: str  # the matrix file, from the project's root
    output: str  # the generated file, likewise
    backend: Backend  # for `auto`, one of that name whose title lists those of the jobs
    triggers: Triggers
    jobs: tuple[Job, ...]  # each after the jobs that it needs
    raw_jobs: tuple[RawJob, ...] = ()
    cancel: Cancel = "pull-requests"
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
        """Names for several jobs: STAGE-FILE, STAGE-BACKEND, and an id without its shard.

        A `once` job is in none. It may publish, so it runs only by its own id.
        """
        files = {workflow.name for workflow in self.workflows}
        by_file: dict[str, list[Job]] = {}
        others: dict[str, list[Job]] = {}
        for job in (job for job in self.jobs.values() if not job.once):
            by_file.setdefault(job.group, []).append(job)
            if job.backend.name not in files:
                others.setdefault(f"{job.stage}-{job.backend.name}", []).append(job)
            if job.shard:
                others.setdefault(job.unsharded_id, []).append(job)
        taken = by_file.keys() | self.jobs.keys()
        return by_file | {name: jobs for name, jobs in others.items() if name not in taken}

    def job(self, job_id: str) -> Job:
        if job_id not in self.jobs:
            hint = did_you_mean(job_id, self.jobs)
            raise BadInput(f"unknown job '{job_id}'.{hint} `cclmatrix list` shows them all.")
        return self.jobs[job_id]


def shards_by_target(jobs: Iterable[Job]) -> dict[str, list[Job]]:
    """The shards among `jobs`, by their id without a shard."""
    targets: dict[str, list[Job]] = {}
    for job in jobs:
        if job.shard:
            targets.setdefault(job.unsharded_id, []).append(job)
    return targets


def github_key(job_id: str) -> str:
    """The job's key in a workflow file, where GitHub allows no dot."""
    return re.sub(r"^(?=\d)|[^\w-]", "_", job_id)


def minor_release(version: str) -> str:
    """Python `3.14.2t` is `3.14t`: all that a wheel cares about."""
    return ".".join(version.removesuffix("t").split(".")[:2]) + "t" * version.endswith("t")
