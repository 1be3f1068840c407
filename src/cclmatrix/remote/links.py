"""The addresses that people copy from GitHub's pages."""

from __future__ import annotations

import re
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from cclmatrix.errors import BadInput
from cclmatrix.remote.hosts import Host

_PATH = re.compile(
    r"""
    /(?P<repository>[\w.-]+/[\w.-]+)/
    (?: actions/runs/(?P<run>\d{1,19})
        (?:/attempts/(?P<attempt>\d{1,19}))?
        (?:/jobs?/(?P<job>\d{1,19}))?
      | runs/(?P<check>\d{1,19})
      | pull/(?P<pull>\d{1,19})
    )
    (?:/.*)?
    """,
    re.ASCII | re.VERBOSE,
)


@dataclass(frozen=True, kw_only=True)
class GitHubLink:
    host: Host
    repository: str
    pull: int | None = None
    run: int | None = None
    attempt: int | None = None  # None is the latest
    job: int | None = None


def parse_link(url: str) -> GitHubLink:
    try:
        parts = urlsplit(url.strip())
        found = _PATH.fullmatch(parts.path) if parts.hostname else None
    except ValueError:
        found = None
    if not found:
        raise BadInput(
            "that is not the URL of a run (.../OWNER/REPO/actions/runs/N), "
            "a job (.../actions/runs/N/job/N) or a pull request (.../OWNER/REPO/pull/N)."
        )
    # A job's id is also its check run's, which is how a pull request's Checks tab names it.
    (check, *_) = parse_qs(parts.query).get("check_run_id", [None])
    return GitHubLink(
        host=Host.of(url.strip()),
        repository=found["repository"],
        pull=_number(found["pull"]),
        run=_number(found["run"]),
        attempt=_number(found["attempt"]),
        job=_number(found["job"] or found["check"] or check),
    )


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch("[0-9]{1,19}", text) else None
