"""The half of a local container job that runs in the container.

The half outside holds the workspace, keeps the log and reads the outcome from the lock.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cclmatrix.jobs.execution import execute
from cclmatrix.jobs.host.machine import LocalMachine
from cclmatrix.jobs.install.cache import SIZE_VARIABLE
from cclmatrix.jobs.install.tool import INSTALLER_VARIABLE
from cclmatrix.jobs.lock_writer import LockWriter
from cclmatrix.jobs.process.supervisor import cancellable
from cclmatrix.jobs.state.context import make_context
from cclmatrix.jobs.state.folder_caches import kept_between_containers
from cclmatrix.jobs.state.lock import Image, Source
from cclmatrix.jobs.state.options import RunOptions
from cclmatrix.matrix.load import load_plan
from cclmatrix.records import Document, read_document

JOB_SETTINGS = (INSTALLER_VARIABLE, SIZE_VARIABLE)


class ContainerRequest(Document):
    """What the half outside asks the half inside to run."""

    root: Path
    job: str
    options: RunOptions
    source: Source  # the image may have no git
    image: Image
    deadline: float  # a Unix time


def _main(path: Path) -> None:
    request = read_document(ContainerRequest, path)
    for name in [name for name in os.environ if name.startswith("CCLMATRIX_")]:
        if name not in JOB_SETTINGS:  # the others were for the bootstrap
            del os.environ[name]
    context = make_context(load_plan(request.root), request.job, request.options, request.source)
    context = replace(context, image=request.image, paths=replace(context.paths, in_container=True))
    machine, secrets = LocalMachine(), context.variables.secrets(context.job)
    lock_writer = LockWriter(context, machine.hardware, secrets)
    with (
        suppress(KeyboardInterrupt),
        cancellable(),
        lock_writer.recording_failure(),
        kept_between_containers(context),
    ):
        execute(context, lock_writer, machine, secrets, request.deadline - time.time())


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
