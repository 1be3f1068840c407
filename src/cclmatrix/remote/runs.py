"""One repository's workflow runs: their jobs, logs and artifacts."""

from __future__ import annotations

import re
from collections import deque
from datetime import datetime
from typing import Annotated

import requests
from pydantic import AfterValidator

from cclmatrix.generated import HELPER_JOB_PREFIXES, IGNORED_LABEL_TITLE
from cclmatrix.records import as_line
from cclmatrix.remote.github import GitHub, Reply, repository_path
from cclmatrix.remote.http import chunks

_MAX_LOG_BYTES = 1024**3
_LOG_CHUNKS_KEPT = 512  # the last 32 MiB

# Whoever opens a pull request writes these, and we print them.
Text = Annotated[str, AfterValidator(as_line)]


class _User(Reply):
    login: Text


class _Repository(Reply):
    full_name: Text


class Run(Reply):
    id: int
    workflow_id: int
    run_attempt: int = 1
    path: Text
    event: Text
    display_title: Text = ""
    conclusion: Text | None
    head_sha: Text
    actor: _User | None = None
    head_repository: _Repository | None  # None once a fork is deleted


class RunJob(Reply):
    id: int
    run_id: int
    run_attempt: int = 1
    name: Text
    status: Text
    conclusion: Text | None
    labels: tuple[Text, ...]
    runner_name: Text | None
    started_at: datetime | None
    completed_at: datetime | None

    @property
    def job_id(self) -> str:
        """The matrix's id. GitHub calls a job that uses another workflow `caller / callee`."""
        return self.name.partition(" / ")[0]


class RunArtifact(Reply):
    id: int
    name: Text
    size_in_bytes: int
    expired: bool
    created_at: datetime | None
    digest: str | None = None  # sha256:..., from upload-artifact v4 on


class _CommitId(Reply):
    sha: str


class _Pull(Reply):
    head: _CommitId


class _Commit(Reply):
    parents: tuple[_CommitId, ...]


class _Annotation(Reply):
    annotation_level: str | None
    message: Text | None


class _Page(Reply):
    workflow_runs: tuple[Run, ...] = ()
    jobs: tuple[RunJob, ...] = ()
    artifacts: tuple[RunArtifact, ...] = ()


class Runs:
    def __init__(self, github: GitHub, repository: str) -> None:
        self.github = github
        self.repository = repository
        self.path = repository_path(repository)

    def url_of(self, job: RunJob) -> str:
        return f"{self.github.host.url}/{self.repository}/actions/runs/{job.run_id}/job/{job.id}"

    def run(self, run_id: int, attempt: int | None = None) -> Run:
        suffix = f"/attempts/{attempt}" if attempt else ""
        return self.github.get(f"{self.path}/actions/runs/{run_id}{suffix}", Run)

    def of_pull_request(self, number: int) -> list[Run]:
        """For its newest commit, the newest run of each workflow and event."""
        head = self.github.get(f"{self.path}/pulls/{number}", _Pull).head.sha
        pages = self.github.pages(f"{self.path}/actions/runs", _Page, head_sha=head)
        runs = sorted((run for page in pages for run in page.workflow_runs), key=lambda run: run.id)
        return list({(run.workflow_id, run.event): run for run in filter(self._ran, runs)}.values())

    def _ran(self, run: Run) -> bool:
        """A run for a label that no job asks for most often repeats the verdict of another."""
        if not run.display_title.startswith(IGNORED_LABEL_TITLE):
            return run.conclusion != "skipped"
        started = (job for job in self.jobs(run) if job.conclusion != "skipped")
        return any(not job.name.startswith(HELPER_JOB_PREFIXES) for job in started)

    def job(self, job_id: int) -> RunJob:
        return self.github.get(f"{self.path}/actions/jobs/{job_id}", RunJob)

    def jobs(self, run: Run) -> list[RunJob]:
        path = f"{self.path}/actions/runs/{run.id}/attempts/{run.run_attempt}/jobs"
        return [job for page in self.github.pages(path, _Page) for job in page.jobs]

    def artifacts(self, run_id: int, name: str) -> list[RunArtifact]:
        """Oldest first. Each attempt may have left one, the later ones as NAME-attemptN."""
        pages = self.github.pages(f"{self.path}/actions/runs/{run_id}/artifacts", _Page)
        names = re.compile(rf"{re.escape(name)}(-attempt\d+)?")
        named = (found for page in pages for found in page.artifacts if names.fullmatch(found.name))
        # A later upload may have a lower id.
        return sorted(named, key=lambda found: (str(found.created_at), found.id))

    def log(self, job: RunJob) -> str:
        def tail(response: requests.Response) -> str:
            received = chunks(response, max_bytes=_MAX_LOG_BYTES, max_seconds=600)
            return b"".join(deque(received, _LOG_CHUNKS_KEPT)).decode("utf-8-sig", "replace")

        return self.github.fetch(f"{self.path}/actions/jobs/{job.id}/logs", tail)

    def errors(self, job: RunJob) -> list[str]:
        """The job's failure annotations: all that GitHub says of one that never got a runner."""
        pages = self.github.pages(f"{self.path}/check-runs/{job.id}/annotations", list[_Annotation])
        notes = (note for page in pages for note in page if note.annotation_level == "failure")
        return [note.message for note in notes if note.message]

    def parents(self, commit: str) -> list[str]:
        found = self.github.get(f"{self.path}/git/commits/{commit}", _Commit)
        return [parent.sha for parent in found.parents]
