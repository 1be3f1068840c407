"""The one HTTP client: deadlines, the shared retry policy, and this machine's proxies and CAs."""

from __future__ import annotations

import os
import queue
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar
from urllib.parse import urlsplit

import requests
import urllib3
from requests.auth import AuthBase

from cclmatrix import __version__
from cclmatrix.errors import BadInput, CannotRunHere, CheckFailed
from cclmatrix.remote.settings import ca_bundle, proxy_variables
from cclmatrix.report import console
from cclmatrix.retry import RetryPolicy, Transient

T = TypeVar("T")

# For commands that have no matrix to take a policy from, and a person waiting.
INTERACTIVE_RETRY = RetryPolicy(delay=1.0, max_delay=15.0)

_MAX_PAGE_BYTES = 64 * 1024 * 1024
_MAX_PAGE_SECONDS = 300
_LONGEST_RETRY_AFTER = 120


class Unreachable(CannotRunHere):
    """No server answered at all, which is not worth a retry schedule."""


class Bearer(AuthBase):
    """Given even without a token, or requests would sign in with ~/.netrc instead."""

    def __init__(self, token: str | None) -> None:
        self._token = token

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request


class Http:
    def __init__(
        self,
        retry: RetryPolicy = INTERACTIVE_RETRY,
        *,
        timeout: float = 30,
        env: Mapping[str, str] = os.environ,
    ) -> None:
        """`env` holds the variables that name proxies and certificates."""
        self.retry = retry
        self._timeout = timeout
        self._session = requests.Session()
        self._session.headers["User-Agent"] = f"cclmatrix/{__version__}"
        # Trust what pip and git trust here; requests alone would know only certifi's list.
        self._verify = ca_bundle(env) or ssl.get_default_verify_paths().cafile or True
        # requests reads our own environment itself. A lower-case name sorts last, and so wins.
        variables = sorted(proxy_variables(env).items()) if env is not os.environ else []
        self._proxies = {name.lower().removesuffix("_proxy"): value for name, value in variables}
        self._answered: set[str] = set()

    def get(
        self,
        url: str,
        handle: Callable[[requests.Response], T],
        *,
        headers: Mapping[str, str] | None = None,
        auth: AuthBase | None = None,
    ) -> T:
        """Give the reply to `handle`, starting over from `url` after each transient failure.

        `handle` sees every status but a server's errors, and may raise `Transient` itself.
        A redirect to another origin loses the Authorization header.
        """

        def attempt() -> T:
            try:
                with self._open(url, headers, auth) as response:
                    self._answered.add(origin(url))
                    if response.status_code == 408 or response.status_code >= 500:
                        raise Transient(status_text(response), wait=retry_after(response))
                    return handle(response)
            except requests.RequestException as error:
                raise self._explain(error, url) from None

        return self.retry.run(f"GET {printable_url(url)}", attempt, console.warn)

    def _open(
        self, url: str, headers: Mapping[str, str] | None, auth: AuthBase | None
    ) -> requests.Response:
        # A socket's timeout covers no name lookup, and starts again for each of a host's addresses.
        outcome: queue.SimpleQueue[requests.Response | Exception] = queue.SimpleQueue()

        def request() -> None:
            try:
                direct = requests.utils.should_bypass_proxies(url, self._proxies.get("no"))
                outcome.put(
                    self._session.get(
                        url,
                        headers=headers,
                        auth=auth,
                        stream=True,
                        timeout=self._timeout * 2,
                        verify=self._verify,
                        proxies=dict(self._proxies) if not direct else None,
                    )
                )
            except Exception as error:
                outcome.put(error)

        threading.Thread(target=request, daemon=True).start()
        try:
            result = outcome.get(timeout=self._timeout)
        except queue.Empty:
            raise self._no_answer(url, f"no answer within {self._timeout:g} s") from None
        if isinstance(result, ValueError):  # requests lets some of urllib's through unwrapped
            raise BadInput(f"{printable_url(url)} is, or leads to, no usable http or https URL.")
        if isinstance(result, Exception):
            raise result
        return result

    def _explain(self, error: requests.RequestException, url: str) -> Exception:
        url = str(error.request.url) if error.request else url  # after a redirect, another host's
        if isinstance(error, requests.TooManyRedirects):
            return CheckFailed(f"{printable_url(url)} redirects without end.")
        causes = list(_causes(error))
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
            return Unreachable(
                f"cannot reach {origin(url)}: its certificate is not trusted. "
                "Name your CA bundle in REQUESTS_CA_BUNDLE."
            )
        reason = getattr(causes[-1], "strerror", None) or str(causes[-1])
        if isinstance(error, requests.exceptions.ProxyError):
            return self._no_answer(url, f"the proxy failed: {reason}")
        if any(isinstance(cause, urllib3.exceptions.ConnectTimeoutError) for cause in causes):
            return self._no_answer(url, reason)  # urllib3 reports refusals and unknown hosts so too
        self._answered.add(origin(url))
        return Transient(f"the connection broke: {reason}")

    def _no_answer(self, url: str, reason: str) -> Exception:
        if origin(url) in self._answered:
            return Transient(reason)
        return Unreachable(f"cannot reach {origin(url)}: {reason}")


def chunks(response: requests.Response, *, max_bytes: int, max_seconds: float) -> Iterator[bytes]:
    """The body, for as long as it stays within both limits."""
    deadline = time.monotonic() + max_seconds
    size = 0
    for chunk in response.iter_content(64 * 1024):
        size += len(chunk)
        if size > max_bytes:
            raise CheckFailed(f"{printable_url(response.url)} sent more than {max_bytes} bytes.")
        if time.monotonic() > deadline:
            raise CheckFailed(f"{printable_url(response.url)} took over {max_seconds:g} s.")
        yield chunk


def body(response: requests.Response) -> bytes:
    return b"".join(chunks(response, max_bytes=_MAX_PAGE_BYTES, max_seconds=_MAX_PAGE_SECONDS))


def status_text(response: requests.Response) -> str:
    return f"HTTP {response.status_code} {response.reason}".rstrip()


def retry_after(response: requests.Response) -> float | None:
    seconds = response.headers.get("Retry-After", "")
    return min(int(seconds), _LONGEST_RETRY_AFTER) if seconds.isdecimal() else None


def origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}".lower()


def printable_url(url: str) -> str:
    """Without the password or the signature that it may hold."""
    return origin(url) + urlsplit(url).path


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
