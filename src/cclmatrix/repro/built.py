"""What a job's needs built the first time, which spares building it again."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path, PurePosixPath

from cclmatrix.errors import BadInput, CclmatrixError, CheckFailed
from cclmatrix.jobs.state.artifacts import MANIFEST_NAME, Manifest
from cclmatrix.jobs.state.lock import Lock
from cclmatrix.matrix.plan import Job
from cclmatrix.records import read_document
from cclmatrix.remote.github import GitHub
from cclmatrix.remote.links import parse_link
from cclmatrix.remote.runs import Runs
from cclmatrix.report import console
from cclmatrix.repro.original import Downloads, OriginalRun


def gather(original: OriginalRun, needs: Sequence[Job], downloads: Downloads, folder: Path) -> bool:
    """Fill `folder` as `cclmatrix run --artifacts` wants it, or say why the needs must run."""
    for need in (need for need in needs if need.artifacts):
        found = original.folder.parent / need.id  # where a local run leaves it, and test-infra
        try:
            if not _is_what_it_received(original.lock, found):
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
    built = {PurePosixPath(name).name: file.sha256 for name, file in manifest.files.items()}
    same_wheels = all(built.get(name, digest) == digest for name, digest in lock.wheels.items())
    return same_wheels and manifest.commit == lock.source.commit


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
