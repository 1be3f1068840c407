"""The one way to ask git, and what can be known of a checkout where there is no git."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from cclmatrix.errors import CheckFailed
from cclmatrix.process import capture

# A hook that calls us exports these, and they would point git at the hook's repository.
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
OBJECT_NAME = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def git(
    folder: Path, *arguments: str | Path, env: Mapping[str, str] | None = None, timeout: float = 60
) -> str:
    """What git prints, less the last line end. Raises `CheckFailed` with git's own words."""
    ours = {name: value for name, value in os.environ.items() if name not in _LOCATION_VARIABLES}
    env = {**ours, "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", **(env or {})}
    result = capture(["git", *arguments], cwd=folder, env=trusting(folder, env), timeout=timeout)
    if result.returncode:
        raise CheckFailed(f"git {arguments[0]} failed: {result.stderr.strip()}")
    return result.stdout.removesuffix("\n")


def ask(folder: Path, *arguments: str | Path) -> str | None:
    """Like `git`, but None when git is absent or has no answer."""
    if not shutil.which("git"):
        return None
    try:
        return git(folder, *arguments)
    except CheckFailed:
        return None


def top_folder(folder: Path) -> Path | None:
    """The checkout that holds `folder`."""
    return next((path for path in (folder, *folder.parents) if (path / ".git").exists()), None)


def head_commit(folder: Path) -> str | None:
    if commit := ask(folder, "rev-parse", "--verify", "HEAD"):
        return commit
    # GPU images often lack git. A checkout made for CI is detached, so HEAD holds the commit.
    top = top_folder(folder)
    try:
        head = (top / ".git" / "HEAD").read_text(errors="replace").strip() if top else ""
    except OSError:
        return None
    return head if OBJECT_NAME.fullmatch(head) else None


def origin_repository(folder: Path) -> str | None:
    """OWNER/NAME, if the remote `origin` is a URL of that form."""
    url = ask(folder, "remote", "get-url", "origin") or ""
    match = re.fullmatch(r"(?:\w+://[^/]+/|[^/]+:)([^/]+/[^/]+?)(?:\.git)?/?", url)
    return match[1] if match else None


def tree_hash(root: Path, folder: str) -> str:
    """The name of `folder`'s committed content."""
    return git(root, "rev-parse", "--verify", f"HEAD:./{folder}")


def trusting(folder: Path, env: Mapping[str, str]) -> dict[str, str]:
    """`env` in which git accepts the project's checkout though another user owns it.

    That is the rule in CI containers. We run this project's scripts anyway, but only its own
    folder is trusted, or the workspace that GitHub made for it: never a stranger's `.git` above.
    """
    top = top_folder(folder)
    if top is None or top not in (folder, Path(env.get("GITHUB_WORKSPACE", folder))):
        return dict(env)
    if os.name != "posix" or top.stat().st_uid == os.geteuid():
        return dict(env)
    count = int(env.get("GIT_CONFIG_COUNT") or 0)
    return {
        **env,
        "GIT_CONFIG_COUNT": str(count + 1),
        f"GIT_CONFIG_KEY_{count}": "safe.directory",
        f"GIT_CONFIG_VALUE_{count}": str(top),
    }
