"""What a simple package index (PEP 503 and 691) lists."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from cclmatrix.errors import CheckFailed
from cclmatrix.matrix.plan import DEFAULT_INDEX
from cclmatrix.remote.http import (
    Http,
    Unreachable,
    body,
    printable_url,
    retry_after,
    status_text,
)
from cclmatrix.remote.settings import PipConfig
from cclmatrix.retry import RetryPolicy, Transient

ANSWER_SECONDS = 8.0
ANY_PYTHON = "any"
_CPYTHON_ABI = re.compile(r"cp3(\d+)m?(t?)")
_JSON_PAGE = "application/vnd.pypi.simple.v1+json"


class NotListed(CheckFailed):
    """The server answers, but has no page for the project."""


@dataclass(frozen=True, kw_only=True)
class Wheel:
    version: Version  # with its local label: 2.13.0+cu130
    tags: frozenset[Tag]

    @property
    def linux_pythons(self) -> set[str]:
        """The Pythons that it serves on Linux: 3.12, 3.14t, or ANY_PYTHON."""
        return {
            f"3.{abi[1]}{abi[2]}" if (abi := _CPYTHON_ABI.fullmatch(tag.abi)) else ANY_PYTHON
            for tag in self.tags
            if "linux" in tag.platform or tag.platform == "any"
        }

    def serves(self, python: str | None) -> bool:
        """`python` is a series, such as 3.12; None stands for whichever is at hand."""
        return bool(self.linux_pythons & {python, ANY_PYTHON} if python else self.linux_pythons)


def why_no_answer(
    index: str, retry: RetryPolicy, env: Mapping[str, str] = os.environ
) -> str | None:
    """None when `index` has a page for torch, else the reason in words."""
    try:
        Http(retry, timeout=ANSWER_SECONDS, env=env).get(_page_url(index, "torch"), _require_page)
    except (Unreachable, CheckFailed) as error:
        return str(error)
    return None


def list_wheels(
    index: str, retry: RetryPolicy, project: str = "torch", env: Mapping[str, str] = os.environ
) -> list[Wheel]:
    """Oldest first, without yanked files. Raises `Unreachable`, `NotListed` or `CheckFailed`."""
    if index == DEFAULT_INDEX:
        names, pip = [], PipConfig(env)
        for page in [*(_page_url(url, project) for url in pip.indexes), *pip.words("find-links")]:
            with suppress(NotListed):
                names += _read_page(page, retry, pip.network_env)
    else:
        names = _read_page(_page_url(index, project), retry, PipConfig(env).network_env)
    return sorted(_wheels(names, project), key=lambda wheel: wheel.version)


def first_listing(indexes: Sequence[str], retry: RetryPolicy) -> tuple[str, list[Wheel]]:
    """The first index that answers, as a job would choose it, and its torch wheels."""
    for index in indexes[:-1]:
        with suppress(Unreachable, CheckFailed):
            return index, list_wheels(index, retry)
    return indexes[-1], list_wheels(indexes[-1], retry)


def of_build(wheels: Iterable[Wheel], wheel_tag: str) -> list[Wheel]:
    """A wheel without a label, as on PyPI, may be any build."""
    return [
        wheel
        for wheel in wheels
        if f"{wheel.version.local or wheel_tag}.".startswith(f"{wheel_tag}.")
    ]


def index_title(index: str) -> str:
    return "pip's default index" if index == DEFAULT_INDEX else printable_url(index)


def _read_page(page: str, retry: RetryPolicy, env: Mapping[str, str]) -> list[str]:
    if page.startswith(("http://", "https://")):
        accept = {"Accept": f"{_JSON_PAGE}, text/html;q=0.5"}
        return Http(retry, timeout=ANSWER_SECONDS, env=env).get(page, _file_names, headers=accept)
    folder = Path(unquote(urlsplit(page).path) if page.startswith("file:") else page)
    if not folder.is_dir():
        raise NotListed(f"{folder} is not a folder")
    if (folder / "index.html").is_file():
        return _linked_names((folder / "index.html").read_text(errors="replace"))
    return [file.name for file in folder.iterdir()]


def _page_url(index: str, project: str) -> str:
    return f"{index.rstrip('/')}/{project}/"


def _require_page(response: requests.Response) -> None:
    if response.status_code == 429:
        raise Transient(status_text(response), wait=retry_after(response))
    if not response.ok:
        # PyTorch's index is a bucket, which says 403 for a folder that does not exist.
        kind = NotListed if response.status_code in (403, 404) else CheckFailed
        raise kind(f"{printable_url(response.url)} answers {status_text(response)}")


def _file_names(response: requests.Response) -> list[str]:
    _require_page(response)
    page = body(response).decode(errors="replace")
    if not response.headers.get("Content-Type", "").startswith(_JSON_PAGE):
        return _linked_names(page)
    try:
        files = json.loads(page)["files"]
        return [str(file["filename"]) for file in files if not file.get("yanked")]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise CheckFailed(f"{printable_url(response.url)} is not an index page.") from None


def _wheels(file_names: Iterable[str], project: str) -> Iterable[Wheel]:
    for name in file_names:
        try:
            distribution, version, _, tags = parse_wheel_filename(name)
        except InvalidWheelFilename:
            continue
        if distribution == canonicalize_name(project):
            yield Wheel(version=version, tags=tags)


def _linked_names(html: str) -> list[str]:
    links = _Links()
    links.feed(html)
    return links.file_names


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.file_names: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag == "a" and "data-yanked" not in attributes:
            path = urlsplit(attributes.get("href") or "").path
            self.file_names.append(unquote(path.rpartition("/")[2]))
