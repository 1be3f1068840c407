"""From a tag or a branch to its commit, and from a version to newer releases."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import islice
from typing import Annotated
from urllib.parse import quote

from pydantic import StringConstraints

from cclmatrix.errors import BadInput
from cclmatrix.remote.github import GitHub, NotFound, Reply, repository_path

_MAX_TAG_DEPTH = 8
_RELEASE_PAGES = 3  # they come newest first
_VERSION = re.compile(r"v?([0-9]+(?:\.[0-9]+){0,3})")


class _Object(Reply):
    type: str
    sha: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{40}$")]


class _Pointer(Reply):
    """A ref, or an annotated tag."""

    object: _Object


class _Release(Reply):
    tag_name: str
    draft: bool
    prerelease: bool


def commit_of(github: GitHub, repository: str, ref: str) -> str:
    """A tag comes before a branch of the same name, as it does in `uses`."""
    path = f"{repository_path(repository)}/git"
    for kind in ("tags", "heads") if ".." not in ref else ():
        with suppress(NotFound):
            target = github.get(f"{path}/ref/{kind}/{quote(ref)}", _Pointer).object
            for _ in range(_MAX_TAG_DEPTH):
                if target.type == "tag":
                    target = github.get(f"{path}/tags/{target.sha}", _Pointer).object
            if target.type != "commit":
                raise BadInput(f"'{ref}' of {repository} is a {target.type}, not a commit.")
            return target.sha
    github.repository(repository)  # if that is what is missing, say so
    raise BadInput(f"{repository} has no tag or branch '{ref}'.")


def releases(github: GitHub, repository: str) -> list[str]:
    """The tags of its finished releases, lowest version first.

    GitHub's own "latest" goes by date, so it may be a backport to an old major version.
    """
    pages = github.pages(f"{repository_path(repository)}/releases", list[_Release])
    tags = (
        release.tag_name
        for page in islice(pages, _RELEASE_PAGES)
        for release in page
        if not (release.draft or release.prerelease)
    )
    return sorted(filter(version_numbers, tags), key=version_numbers)


def version_numbers(tag: str) -> tuple[int, ...]:
    """(7, 0, 1) for v7.0.1, and nothing for a name that is no plain version."""
    found = _VERSION.fullmatch(tag)
    return tuple(map(int, found[1].split("."))) if found else ()
