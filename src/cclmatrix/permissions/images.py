"""What the runner needs to pull a job's images, before any step runs."""

from __future__ import annotations

import re

from cclmatrix.gha.model import child, image_of, text
from cclmatrix.yamlfile import Mapping, Node

GITHUB_REGISTRY = "ghcr.io"
_STORED_SECRET = re.compile(r"\$\{\{.*\bsecrets\.(?!GITHUB_TOKEN\b)", re.IGNORECASE)


def pulls_with_own_token(job: Mapping) -> bool:
    """The runner signs in to GitHub's registry with the job's token, unless it is given another."""
    return any(
        text(image_of(container)).lower().startswith(f"{GITHUB_REGISTRY}/")
        and not _has_secret(container)
        for container in _containers(job)
    )


def pulls_with_a_secret(job: Mapping) -> bool:
    """A fork's pull request gets no secrets, and with an empty password the job cannot start."""
    return any(map(_has_secret, _containers(job)))


def _containers(job: Mapping) -> list[Node | None]:
    services = child(job, "services")
    others = services.values.values() if isinstance(services, Mapping) else ()
    return [child(job, "container"), *others]


def _has_secret(container: Node | None) -> bool:
    return bool(_STORED_SECRET.match(text(container, "credentials", "password")))
