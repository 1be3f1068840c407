"""GitHub's REST API: signing in, paging, rate limits and what each refusal means."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from email.utils import parsedate_to_datetime
from functools import cached_property
from itertools import count
from typing import TypeVar
from urllib.parse import quote, urlencode

import pydantic
import requests

from cclmatrix.errors import BadInput, CannotRunHere, CheckFailed
from cclmatrix.records import as_line
from cclmatrix.remote.hosts import Host
from cclmatrix.remote.http import Bearer, Http, body, origin, printable_url, status_text
from cclmatrix.retry import Transient

T = TypeVar("T")

_JSON = "application/vnd.github+json"
_API_VERSION = "2022-11-28"
_MAX_PAGES = 100
_LONGEST_WAIT = 120  # seconds; past this a person would rather be told when to come back
_SECONDARY_LIMIT_WAIT = 60  # what GitHub asks for when it names no time
_REPOSITORY = re.compile(r"[\w-][\w.-]*/(?!\.\.?$)[\w.-]+", re.ASCII)


class NotFound(BadInput):
    """404, which is also what a private repository looks like from outside."""


class Gone(CheckFailed):
    """410: an artifact or a log has expired."""


class Reply(pydantic.BaseModel):
    """The fields that we read of one of GitHub's objects."""

    model_config = pydantic.ConfigDict(frozen=True)


class Account(Reply):
    id: int
    login: str


class Repository(Reply):
    id: int
    name: str
    full_name: str
    owner: Account
    created_at: str | None = None  # ISO 8601; absent where it is part of another object


class _Refusal(Reply):
    message: str


class GitHub:
    def __init__(self, host: Host | None = None, http: Http | None = None) -> None:
        self.host = host or Host.default()
        self._http = http or Http()

    def repository(self, name: str) -> Repository:
        return self.get(repository_path(name), Repository)

    def file(self, repository: str, path: str, ref: str) -> bytes:
        """The file at `path` as of `ref`, a branch, tag or commit."""
        if ".." in path.split("/"):
            raise BadInput(f"'{path}' leads out of {repository}.")
        endpoint = f"{repository_path(repository)}/contents/{quote(path)}?{urlencode({'ref': ref})}"
        return self.fetch(endpoint, body, accept="application/vnd.github.raw+json")

    def get(self, path: str, shape: type[T]) -> T:
        return self.fetch(path, lambda response: _parse(response, shape))

    def pages(self, path: str, shape: type[T], **query: str) -> Iterator[T]:
        def parse(response: requests.Response) -> tuple[T, str | None]:
            return _parse(response, shape), response.links.get("next", {}).get("url")

        url = f"{self.host.api}{path}?{urlencode({**query, 'per_page': 100})}"
        for _ in range(_MAX_PAGES):
            page, following = self._request(url, parse, _JSON)
            yield page
            if following is None:
                return
            if origin(following) != origin(self.host.api):
                raise CheckFailed(f"{self.host.name} puts its next page on {origin(following)}.")
            url = following
        raise CheckFailed(f"{path} on {self.host.name} has more than {_MAX_PAGES} pages.")

    def fetch(
        self, path: str, handle: Callable[[requests.Response], T], *, accept: str = _JSON
    ) -> T:
        """Give a successful reply to `handle`, after any redirect to storage."""
        return self._request(self.host.api + path, handle, accept)

    @cached_property
    def token(self) -> str | None:
        return self.host.find_token()

    def _request(self, url: str, handle: Callable[[requests.Response], T], accept: str) -> T:
        unstated_waits = (_SECONDARY_LIMIT_WAIT * 2**times for times in count())

        def checked(response: requests.Response) -> T:
            if not response.ok:
                raise self._explain(response, unstated_waits)
            return handle(response)

        headers = {"Accept": accept, "X-GitHub-Api-Version": _API_VERSION}
        return self._http.get(url, checked, headers=headers, auth=Bearer(self.token))

    def _explain(self, response: requests.Response, unstated_waits: Iterator[int]) -> Exception:
        status = response.status_code
        if origin(response.url) != origin(self.host.api):
            # A signed link lasts a minute, and asking the API again gives a new one.
            return Transient(f"{origin(response.url)} answers {status_text(response)}")
        what = printable_url(response.url).removeprefix(self.host.api).removeprefix("/repos/")
        message = _message(response)
        sign_in = "" if self.token else f" {self.host.how_to_sign_in}"
        if status == 429 or (status == 403 and _is_rate_limit(response, message)):
            wait = _stated_wait(response) or next(unstated_waits)
            if wait <= _LONGEST_WAIT:
                return Transient("rate limited", wait=wait)
            return CannotRunHere(
                f"the rate limit of {self.host.name} is spent for another "
                f"{wait / 60:.0f} minutes.{sign_in}"
            )
        if status == 404:
            who = "the token may not read it" if self.token else "no token was found"
            return NotFound(
                f"{self.host.name} has no {what}, or the repository is private and {who}.{sign_in}"
            )
        if status == 410:
            return Gone(f"{what} has expired on {self.host.name}.")
        if status in (401, 403):
            return CannotRunHere(
                f"{self.host.name} refuses {what}: {message.rstrip('.')}. "
                f"{self.host.how_to_sign_in}"
            )
        return CheckFailed(f"{self.host.name} answers {status} for {what}: {message}")


def repository_path(name: str) -> str:
    if not _REPOSITORY.fullmatch(name):
        raise BadInput(f"'{name}' is not a repository. Write OWNER/NAME.")
    return f"/repos/{name}"


def _parse(response: requests.Response, shape: type[T]) -> T:
    try:
        return pydantic.TypeAdapter(shape).validate_json(body(response))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        detail = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise CheckFailed(
            f"{printable_url(response.url)} does not answer as GitHub's API does ({detail})."
        ) from None


def _message(response: requests.Response) -> str:
    try:
        return as_line(_Refusal.model_validate_json(body(response)).message)
    except pydantic.ValidationError:
        return status_text(response)


def _is_rate_limit(response: requests.Response, message: str) -> bool:
    return _stated_wait(response) is not None or "rate limit" in message.lower()


def _stated_wait(response: requests.Response) -> float | None:
    """In seconds, and in the order of GitHub's guide."""
    headers = response.headers
    if headers.get("Retry-After", "").isdecimal():
        return max(int(headers["Retry-After"]), 1)
    reset = headers.get("X-RateLimit-Reset", "")
    if headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
        return max(int(reset) - _server_time(response), 1)
    return None


def _server_time(response: requests.Response) -> float:
    """The reset time is by the server's clock, which ours may not match."""
    try:
        return parsedate_to_datetime(response.headers.get("Date", "")).timestamp()
    except ValueError:
        return time.time()
