"""Where a GitHub host keeps its API, and which token belongs to it."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from urllib.parse import urlsplit

from cclmatrix import process
from cclmatrix.errors import BadInput
from cclmatrix.remote.http import origin

GITHUB_COM = "https://github.com"
_CLOUD_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
_ENTERPRISE_VARIABLES = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
TOKEN_VARIABLES = _CLOUD_VARIABLES + _ENTERPRISE_VARIABLES


@dataclass(frozen=True)
class Host:
    url: str  # https://github.com

    @classmethod
    def of(cls, url: str) -> Host:
        public = origin(url).partition("://")[2] in ("github.com", "www.github.com")
        return cls(GITHUB_COM if public else origin(url))

    @classmethod
    def default(cls) -> Host:
        """The one that `gh`, or the workflow that we run in, is set to."""
        return _named_by("GH_HOST") or _named_by("GITHUB_SERVER_URL") or cls(GITHUB_COM)

    @property
    def name(self) -> str:
        return urlsplit(self.url).netloc

    @property
    def api(self) -> str:
        stated = os.environ.get("GITHUB_API_URL", "").rstrip("/")
        workflow_host = _named_by("GITHUB_SERVER_URL") or Host(GITHUB_COM)
        if stated and (self == workflow_host or self.url == origin(stated)):
            return stated
        return f"https://api.{self.name}" if self._is_cloud else f"{self.url}/api/v3"

    @property
    def how_to_sign_in(self) -> str:
        if self.url == GITHUB_COM:
            return "Set GH_TOKEN or run `gh auth login`."
        variable = "GH_TOKEN" if self._is_cloud else "GH_ENTERPRISE_TOKEN"
        return (
            f"Set {variable} with GH_HOST={self.name}, "
            f"or run `gh auth login --hostname {self.name}`."
        )

    def find_token(self) -> str | None:
        for variable in self._token_variables():
            if token := os.environ.get(variable, "").strip():
                if not (token.isascii() and token.isprintable()):
                    raise BadInput(f"{variable} holds characters that no token has.")
                return token
        return self._ask_gh()

    @property
    def _is_cloud(self) -> bool:
        return self.url == GITHUB_COM or self.name.endswith(".ghe.com")

    def _token_variables(self) -> tuple[str, ...]:
        """Unlike `gh`, we never take a pasted URL's word for whose token a variable holds."""
        chosen = _named_by("GH_HOST")
        cloud_owner = _named_by("GITHUB_SERVER_URL") or (
            chosen if chosen and chosen._is_cloud else Host(GITHUB_COM)
        )
        owns_cloud = self.api == cloud_owner.api
        owns_enterprise = not self._is_cloud and (self == chosen or owns_cloud)
        return (_ENTERPRISE_VARIABLES if owns_enterprise else ()) + (
            _CLOUD_VARIABLES if owns_cloud else ()
        )

    def _ask_gh(self) -> str | None:
        if not self.url.startswith("https://") or not shutil.which("gh"):
            return None
        # With these set, gh would answer with them for any host at all.
        env = {name: value for name, value in os.environ.items() if name not in TOKEN_VARIABLES}
        answer = process.capture(["gh", "auth", "token", f"--hostname={self.name}"], env=env)
        return answer.stdout.strip() or None if answer.returncode == 0 else None


def _named_by(variable: str) -> Host | None:
    name = os.environ.get(variable, "").strip()
    return Host.of(name if "://" in name else f"https://{name}") if name else None
