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
from cclmatrix.jobs.host.machine import Machine
from cclmatrix.jobs.lock_writer import LockWriter
from cclmatrix.jobs.process.supervisor import cancellable
from cclmatrix.jobs.state.context import make_context
from cclmatrix.jobs.state.lock import Image, Source
from cclmatrix.jobs.state.options import RunOptions
from cclmatrix.matrix.load import load_plan
from cclmatrix.records import Document, read_document


class Order(Document):
    root: Path
    job: str
    options: RunOptions
    source: Source  # the image may have no git
    image: Image
    deadline: float  # by the clock


def _main(path: Path) -> None:
    order = read_document(Order, path)
    for name in [name for name in os.environ if name.startswith("CCLMATRIX_")]:
        del os.environ[name]  # the bootstrap's
    context = make_context(load_plan(order.root), order.job, order.options, order.source)
    context = replace(context, image=order.image, paths=replace(context.paths, in_container=True))
    machine, secrets = Machine(), context.variables.secrets(context.job)
    lock_writer = LockWriter(context, machine.hardware, secrets)
    with suppress(KeyboardInterrupt), cancellable(), lock_writer.recording_failure():
        execute(context, lock_writer, machine, secrets, order.deadline - time.time())


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
