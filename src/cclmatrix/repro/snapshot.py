"""A copy of the working tree as it is now, without what builds have left in it."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

from cclmatrix import git
from cclmatrix.jobs.state.source import tracked_files, untracked_files
from cclmatrix.matrix.plan import Checkout
from cclmatrix.repro.checkout import GitCommit


def take_snapshot(root: Path, options: Checkout, folder: Path, state: Path) -> Path:
    """Returns where the project's root is, relative to `folder`. Nothing in `state` is copied."""
    top = git.top_folder(root)
    head = git.ask(root, "rev-parse", "--verify", "HEAD")
    if top and head and not git.ask(root, "check-ignore", "."):
        # Builds ask git for their version, so the copy gets a repository of its own.
        commit = GitCommit(name=head, repository=None, clone=top)
        commit.check_out(folder)
        commit.complete(folder, replace(options, submodules=None, lfs=False))
        git.git(folder, "rm", "-r", "--quiet", "--ignore-unmatch", "--", ".")
        git.git(folder, "reset", "--quiet")
    else:
        top = root
    for path in [*tracked_files(top), *untracked_files(top, state)]:
        if path.is_symlink() or path.is_file():
            copy = folder / path.relative_to(top)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy, follow_symlinks=False)
    return root.relative_to(top)
