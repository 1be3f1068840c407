"""`doctor --oidc`: ask for this job's OIDC token, and show its claims but never the token."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Mapping
from urllib.parse import quote

import requests

from cclmatrix.errors import CannotRunHere, CheckFailed
from cclmatrix.gha.event_file import event_value
from cclmatrix.gha.events import PULL_REQUEST_EVENTS
from cclmatrix.remote.http import Bearer, Http, body, origin, retry_after, status_text
from cclmatrix.report import console
from cclmatrix.retry import Transient

_URL, _TOKEN = "ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"
_LEADING_CLAIMS = ("sub", "aud", "iss")  # those that a trust policy tests


def show_oidc_claims(audience: str, *, as_json: bool) -> None:
    claims = request_claims(audience)
    if as_json:
        console.say(console.json_text({"claims": claims}))
        return
    names = [*(name for name in _LEADING_CLAIMS if name in claims), *sorted(claims)]
    console.say("This job can get an OIDC token. Its claims:\n")
    console.table(("claim", "value"), [(name, str(claims[name])) for name in dict.fromkeys(names)])


def request_claims(audience: str, http: Http | None = None) -> Mapping[str, object]:
    """The signature is not checked: the claims are for a person to read, not to trust."""
    url, bearer = os.environ.get(_URL), os.environ.get(_TOKEN, "").strip()
    if not url or not bearer:
        raise _why_there_is_none()
    if not (bearer.isascii() and bearer.isprintable()):
        raise CheckFailed(f"{_TOKEN} holds characters that no token has.")
    url += f"{'&' if '?' in url else '?'}audience={quote(audience, safe='')}"
    return (http or Http()).get(url, _claims_in, auth=Bearer(bearer))


def _claims_in(response: requests.Response) -> Mapping[str, object]:
    # No message quotes the reply, which may hold a token.
    service = f"the token service at {origin(response.url)}"
    if response.status_code == 429:
        raise Transient(status_text(response), wait=retry_after(response))
    if response.status_code in (401, 403):
        cause = _fork() or f"{_TOKEN} lasts for one job only, and needs `id-token: write`."
        raise CheckFailed(f"{service} refuses this job ({status_text(response)}). {cause}")
    if not response.ok:
        raise CheckFailed(f"{service} answers {status_text(response)}.")
    try:
        _, payload, _ = json.loads(body(response))["value"].split(".")
        claims = json.loads(base64.urlsafe_b64decode(payload + "=" * (-len(payload) % 4)))
    except (ValueError, LookupError, TypeError, AttributeError):
        claims = None
    if not isinstance(claims, dict):
        raise CheckFailed(f"{service} answers with no JSON Web Token in the field `value`.")
    return claims


def _why_there_is_none() -> Exception:
    if fork := _fork():
        return CheckFailed(f"no OIDC token. {fork}")
    if not console.on_github():
        return CannotRunHere("no OIDC token: only a job on GitHub Actions can ask for one.")
    message = (
        f"no OIDC token: {_URL} and {_TOKEN} are not both set, so this job is not granted "
        "`id-token: write`. Add it to the job's `permissions`, and to each caller's if this is a "
        "reusable workflow; `cclmatrix lint` shows where. A container that a script starts sees "
        "these variables only if they are passed in."
    )
    if os.environ.get("GITHUB_ACTOR") == "dependabot[bot]":
        message += " Dependabot started this run, and may get no token even with the grant."
    return CheckFailed(message)


def _fork() -> str | None:
    """Why a fork has no token, if a fork's pull request caused this run."""
    if os.environ.get("GITHUB_EVENT_NAME") not in PULL_REQUEST_EVENTS:
        return None
    head = event_value("pull_request", "head")
    ours = os.environ.get("GITHUB_REPOSITORY") or event_value("repository", "full_name")
    name = event_value("pull_request", "head", "repo", "full_name") or "since deleted"
    if not head or not ours or name == ours:
        return None
    return (
        f"This pull request comes from a fork ({name}), and a fork gets none whatever the workflow "
        "grants. Skip the job for forks, or push the branch to this repository."
    )
