"""Find a checkout's name, ids and default branch on GitHub."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from cclmatrix import git
from cclmatrix.aws.trust import Identity
from cclmatrix.errors import BadInput

_NAME = re.compile(r"([\w.-]+)/([\w.-]+)", re.ASCII)


def find_identity(root: Path, name: str | None) -> Identity:
    """From `name`, else from the job that we run in, else from the remote `origin`."""
    in_job = os.environ.get("GITHUB_REPOSITORY")
    if not (name := name or in_job or git.origin_repository(root)):
        raise BadInput("no remote `origin` names this repository. Give --repository OWNER/NAME.")
    if not (parts := _NAME.fullmatch(name)):
        raise BadInput(f"'{name}' is not a repository. Write OWNER/NAME.")
    identity = Identity(owner=parts[1], name=parts[2])
    ids = [os.environ.get(f"GITHUB_REPOSITORY_{end}", "") for end in ("OWNER_ID", "ID")]
    if name == in_job and all(map(str.isdecimal, ids)):
        return replace(identity, owner_id=int(ids[0]), repository_id=int(ids[1]))
    return identity


def find_default_branch(root: Path) -> str | None:
    head = git.ask(root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD")
    return head.partition("/")[2] if head else None
