"""The pip requirement that installs the same cclmatrix as the one that is running."""

from __future__ import annotations

import json
import re
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from cclmatrix import git
from cclmatrix.errors import BadInput
from cclmatrix.remote.settings import without_credentials


def installed_from(project: Path) -> str:
    try:
        record = metadata.distribution("cclmatrix").read_text("direct_url.json")
    except metadata.PackageNotFoundError:
        record = None
    if not record:
        raise BadInput(
            "pip kept no record of where this cclmatrix came from. Name the source, as in "
            "--tool 'cclmatrix @ git+https://HOST/OWNER/cclmatrix@COMMIT'."
        )
    return origin_of(json.loads(record), project)


def origin_of(record: dict[str, Any], project: Path) -> str:
    """`record` is an installer's direct_url.json (PEP 610)."""
    url, fragments = without_credentials(record["url"]), []
    path = Path(url2pathname(urlsplit(url).path)) if url.startswith("file:") else None
    if vcs := record.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif path and path.resolve().is_relative_to(project):
        return f"./{path.resolve().relative_to(project).as_posix()}".removesuffix("/.")
    elif digest := record.get("archive_info", {}).get("hashes", {}).get("sha256"):
        fragments.append(f"sha256={digest}")
    elif path and (path / ".git").exists():
        url = _url_of_checkout(path) or url
    if "subdirectory" in record:
        fragments.append(f"subdirectory={record['subdirectory']}")
    return f"cclmatrix @ {url}#{'&'.join(fragments)}".removesuffix("#")


def _url_of_checkout(path: Path) -> str | None:
    commit, remote = git.head_commit(path), git.ask(path, "remote", "get-url", "origin") or ""
    # A runner has no SSH key.
    remote = re.sub(r"^(?:ssh://)?git@([^:/]+)[:/]", r"https://\1/", remote)
    url = without_credentials(remote) if remote.startswith("https://") else path.as_uri()
    return f"git+{url}@{commit}" if commit else None
