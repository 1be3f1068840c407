"""Make this package importable in a job's Python without installing it there."""

from __future__ import annotations

import os
import uuid
from collections.abc import Mapping
from pathlib import Path


def with_payload(env: Mapping[str, str], folder: Path) -> dict[str, str]:
    """`env` with `folder` first on PYTHONPATH, and nothing but `cclmatrix/` in that folder.

    Our own site-packages would shadow the job's packages.
    """
    folder.mkdir(parents=True, exist_ok=True)
    link = folder.with_name(f".{uuid.uuid4().hex}")
    link.symlink_to(Path(__file__).resolve().parent, target_is_directory=True)
    link.replace(folder / "cclmatrix")
    search_path = filter(None, [str(folder), env.get("PYTHONPATH")])
    return {**env, "PYTHONPATH": os.pathsep.join(search_path)}
