"""The run to be reproduced: its lock and the artifacts it received, from disk or from GitHub."""

from __future__ import annotations

import re
import shutil
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path, PurePosixPath

from cclmatrix.errors import BadInput, CclmatrixError, CheckFailed
from cclmatrix.jobs.state.artifacts import MANIFEST_NAME, Manifest, is_intact
from cclmatrix.jobs.state.lock import LOCK_NAME, Image, Lock, read_lock
from cclmatrix.jobs.state.source import sha256_of
from cclmatrix.matrix.plan import Job
from cclmatrix.records import read_document
from cclmatrix.remote.archive import fetch_artifact, unpack
from cclmatrix.remote.github import GitHub, Gone, NotFound
from cclmatrix.remote.links import parse_link
from cclmatrix.remote.runs import RunArtifact, RunJob, Runs
from cclmatrix.report import console
from cclmatrix.repro.causes import explain
from cclmatrix.repro.ci_jobs import CiJob

_CLOCK_SLACK = timedelta(seconds=5)  # jobs and artifacts are timed by different services
_PULLED = re.compile(r"Digest: (sha256:[0-9a-f]{64})\r?\n.{0,40}Status: [\w ]{1,40} for (\S+)")


@dataclass(frozen=True, kw_only=True)
class Downloads:
    """Unpacked artifacts, kept so that the next try at a fix fetches nothing."""

    folder: Path
    max_bytes: int

    def of_artifact(self, runs: Runs, artifact: RunArtifact) -> Path:
        folder = self.folder / f"{runs.github.host.name.replace(':', '-')}-{artifact.id}"
        fetch_artifact(runs, artifact, folder, max_bytes=self.max_bytes)
        return folder

    def of_archive(self, archive: Path) -> Path:
        folder = self.folder / sha256_of(archive)[:16]
        if not folder.exists():
            unpack(archive, folder, title=str(archive), max_bytes=self.max_bytes)
        return folder


@dataclass(frozen=True, kw_only=True)
class OriginalRun:
    lock: Lock
    folder: Path  # where the lock lies; the results of the job's needs may lie beside it
    mismatch: str | None = None  # where the lock and GitHub disagree

    @property
    def place(self) -> str:
        return "CI" if self.lock.source.run_url else "the lock"


def from_path(path: Path, job_id: str | None, downloads: Downloads) -> OriginalRun:
    """`path` is a lock, a folder of results, or an artifact as a browser saves it."""
    folder = downloads.of_archive(path) if path.is_file() and zipfile.is_zipfile(path) else path
    if not folder.is_dir():
        lock = read_lock(path)
        if job_id not in (None, lock.job):
            raise BadInput(f"{path} is the lock of {lock.job}, not of {job_id}.")
        return OriginalRun(lock=lock, folder=path.resolve().parent)

    found = [each for each in _originals_in(folder) if job_id in (None, each.lock.job)]
    meant = [each for each in found if each.lock.status != "passed"] or found
    if not meant:
        raise BadInput(f"{path} holds no {LOCK_NAME}{f' of {job_id}' if job_id else ''}.")
    if len(meant) > 1:
        names = ", ".join(each.lock.job for each in meant)
        raise BadInput(f"{path} holds the locks of {names}. Choose one with --job.")
    return meant[0]


def from_github(runs: Runs, chosen: CiJob, downloads: Downloads) -> OriginalRun:
    """Raises `CheckFailed`, with what the log shows, when the job left no lock."""
    job = chosen.job
    artifacts = runs.artifacts(job.run_id, job.job_id)
    own = [artifact for artifact in artifacts if _uploaded_by(job, artifact)]
    if job.status != "completed":
        reason = "it has not finished"
    elif not artifacts:
        reason = "it uploaded no artifact"
    elif not own:
        reason = f"only an attempt other than {job.run_attempt} still has an artifact"
    else:
        try:
            for found in _originals_in(downloads.of_artifact(runs, own[-1])):
                if found.lock.job == job.job_id:
                    return _checked_against_github(found, runs, chosen)
            reason = "its artifact holds none"
        except Gone:
            reason = "its artifact has expired"
    raise CheckFailed(f"{job.job_id} has no lock to reproduce: {reason}.\n{explain(runs, job)}")


def _originals_in(folder: Path) -> list[OriginalRun]:
    paths = [*folder.glob(LOCK_NAME)] or sorted(folder.glob(f"*/{LOCK_NAME}"))
    return [OriginalRun(lock=read_lock(path), folder=path.resolve().parent) for path in paths]


def _uploaded_by(job: RunJob, artifact: RunArtifact) -> bool:
    """GitHub does not say which attempt an artifact is from, but it says when."""
    if not (artifact.created_at and job.started_at and job.completed_at):
        return True
    return job.started_at - _CLOCK_SLACK <= artifact.created_at <= job.completed_at + _CLOCK_SLACK


def _checked_against_github(found: OriginalRun, runs: Runs, chosen: CiJob) -> OriginalRun:
    """The code under test wrote the lock, so ask GitHub whose code that is."""
    run, commit = chosen.run, found.lock.source.commit
    repository = f"{runs.github.host.url}/{runs.repository}"
    source = found.lock.source.model_copy(
        update={
            "repository": repository,
            "run_url": f"{repository}/actions/runs/{run.id}",
            "actor": run.actor.login if run.actor else None,
            "head_repository": (
                run.head_repository.full_name if run.head_repository else "a deleted fork"
            ),
        }
    )
    mismatch = None
    if commit and commit != run.head_sha:
        parents = []
        with suppress(NotFound):
            parents = runs.parents(commit)
        if run.head_sha not in parents:
            mismatch = (
                f"the run was for commit {run.head_sha[:12]}, and the lock's is neither that "
                "nor a merge of it"
            )
    image = _with_digest(found.lock.image, runs, chosen.job)
    lock = found.lock.model_copy(update={"source": source, "image": image})
    return OriginalRun(lock=lock, folder=found.folder, mismatch=mismatch)


def _with_digest(image: Image | None, runs: Runs, job: RunJob) -> Image | None:
    """Inside its container a job cannot learn the digest, but docker printed it when pulling."""
    if image and not image.digest:
        familiar = re.sub(r"^docker\.io/(library/)?", "", image.name)
        with suppress(CclmatrixError):
            for digest, name in _PULLED.findall(runs.log(job)):
                if name in (familiar, f"{familiar}:latest"):
                    return Image(name=image.name, digest=digest)
    return image


def gather_artifacts(
    original: OriginalRun, needs: Sequence[Job], downloads: Downloads, folder: Path
) -> bool:
    """Fill `folder` as `cclmatrix run --artifacts` wants it, or say why the needs must run."""
    for need in (need for need in needs if need.artifacts):
        found = original.folder.parent / need.id  # where a local run leaves it, and test-infra
        try:
            if not _is_what_it_received(original.lock, found) or _ran_again(original.lock, found):
                found = _download(original.lock, need, downloads)
        except CclmatrixError as error:
            console.warn(f"{need.id} will be built here: {error}")
            return False
        shutil.copytree(found, folder / need.id, symlinks=True)
    return True


def _is_what_it_received(lock: Lock, folder: Path) -> bool:
    """The need may have run again since, on other code or against a later nightly."""
    try:
        manifest = read_document(Manifest, folder / MANIFEST_NAME)
    except BadInput:
        return False
    if manifest.commit != lock.source.commit or not is_intact(folder, manifest):
        return False
    hashes = {name: file.sha256 for name, file in manifest.files.items()}
    if lock.artifacts:
        return hashes == lock.artifacts.get(manifest.job)
    # The job ended before it received them, or its lock is from a release that noted only wheels.
    built = {PurePosixPath(name).name: sha256 for name, sha256 in hashes.items()}
    return all(built.get(name, sha256) == sha256 for name, sha256 in lock.wheels.items())


def _ran_again(lock: Lock, folder: Path) -> bool:
    """For a lock that has no hashes to tell by: whether the need in `folder` started after it."""
    return not lock.artifacts and read_lock(folder / LOCK_NAME).started > lock.started  # both UTC


def _download(lock: Lock, need: Job, downloads: Downloads) -> Path:
    link = parse_link(lock.source.run_url) if lock.source.run_url else None
    if not link or not link.run:
        raise CheckFailed("what it built then is no longer beside the lock.")
    runs = Runs(GitHub(link.host), link.repository)
    artifacts = runs.artifacts(link.run, need.id)
    before_the_job = [each for each in artifacts if not _after(each.created_at, lock.started)]
    if likeliest := before_the_job[-1:] or artifacts[:1]:
        folder = downloads.of_artifact(runs, likeliest[0]) / need.id
        if _is_what_it_received(lock, folder):
            return folder
    raise CheckFailed("the run no longer has the artifact that this job received.")


def _after(created: datetime | None, started: str) -> bool:
    try:
        return created is not None and created > datetime.fromisoformat(started)
    except (ValueError, TypeError):
        return False
