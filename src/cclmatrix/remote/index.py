"""What a simple package index (PEP 503 and 691) lists."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

import requests
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from cclmatrix.errors import CheckFailed
from cclmatrix.remote.http import (
    Http,
    Unreachable,
    body,
    printable_url,
    retry_after,
    status_text,
)
from cclmatrix.retry import RetryPolicy, Transient

ANSWER_SECONDS = 8.0
_JSON_PAGE = "application/vnd.pypi.simple.v1+json"


class NotListed(CheckFailed):
    """The server answers, but has no page for the project."""


@dataclass(frozen=True, kw_only=True)
class Wheel:
    version: Version  # with its local label: 2.13.0+cu130
    tags: frozenset[Tag]


def why_no_answer(index: str, retry: RetryPolicy) -> str | None:
    """None when `index` has a page for torch, else the reason in words."""
    try:
        Http(retry, timeout=ANSWER_SECONDS).get(_page_url(index, "torch"), _require_page)
    except (Unreachable, CheckFailed) as error:
        return str(error)
    return None


def list_wheels(index: str, retry: RetryPolicy, project: str = "torch") -> list[Wheel]:
    """Oldest first, without yanked files. Raises `Unreachable`, `NotListed` or `CheckFailed`."""
    names = Http(retry, timeout=ANSWER_SECONDS).get(
        _page_url(index, project), _file_names, headers={"Accept": f"{_JSON_PAGE}, text/html;q=0.5"}
    )
    return sorted(_wheels(names), key=lambda wheel: wheel.version)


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
        links = _Links()
        links.feed(page)
        return links.file_names
    try:
        files = json.loads(page)["files"]
        return [str(file["filename"]) for file in files if not file.get("yanked")]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise CheckFailed(f"{printable_url(response.url)} is not an index page.") from None


def _wheels(file_names: Iterable[str]) -> Iterable[Wheel]:
    for name in file_names:
        try:
            _, version, _, tags = parse_wheel_filename(name)
        except InvalidWheelFilename:
            continue
        yield Wheel(version=version, tags=tags)


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.file_names: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag == "a" and "data-yanked" not in attributes:
            path = urlsplit(attributes.get("href") or "").path
            self.file_names.append(unquote(path.rpartition("/")[2]))
