"""How this machine reaches the network: pip's configuration, proxies and CA certificates."""

from __future__ import annotations

import configparser
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cclmatrix.errors import BadInput

CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "SSL_CERT_FILE")
PYPI = "https://pypi.org/simple"
# The settings of pip that uv can be given, and those that do not change what is installed.
_SETTINGS_FOR_UV = re.compile(
    r"(extra-)?index-url|no-index|find-links|(build-)?constraint|pre|proxy|(client-)?cert"
    r"|trusted-host|(default-)?timeout|(resume-)?retries|config-file|(no-)?cache-dir|log|user"
    r"|quiet|verbose|progress-bar|no-(color|input|compile|warn-.*|python-version-warning)"
    r"|disable-pip-version-check|root-user-action|break-system-packages|require-v(irtual)?env"
)


def ca_bundle(env: Mapping[str, str]) -> str | None:
    """The first readable file that one of the usual variables names."""
    return next((env[name] for name in CA_VARIABLES if os.access(env.get(name, ""), os.R_OK)), None)


def proxy_variables(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name.lower().endswith("_proxy")}


class PipConfig:
    """The settings that `pip install` would see in the Python environment `prefix`.

    They are read here because `pip config list` takes a second, and pip may not be installed.
    """

    def __init__(self, env: Mapping[str, str], prefix: str = sys.prefix) -> None:
        self._env = dict(env)
        files = configparser.RawConfigParser()
        files.optionxform = _setting_name  # type: ignore[method-assign, assignment]
        try:
            files.read(_config_files(env, prefix))
        except (configparser.Error, UnicodeDecodeError) as error:
            raise BadInput(f"pip's configuration cannot be read: {error}") from None
        layers = [files.items(name) for name in ("global", "install") if name in files]
        layers.append([(_setting_name(k[4:]), v) for k, v in env.items() if k.startswith("PIP_")])
        # Like pip, we ignore an empty value.
        self.values = {name: value for layer in layers for name, value in layer if value}

    def words(self, setting: str) -> list[str]:
        return self.values.get(setting, "").split()

    def is_on(self, setting: str) -> bool:
        return self.values.get(setting, "").lower() in ("1", "y", "yes", "t", "true", "on")

    @property
    def indexes(self) -> list[str]:
        if self.is_on("no-index"):
            return []
        return (self.words("index-url") or [PYPI]) + self.words("extra-index-url")

    @property
    def network_env(self) -> dict[str, str]:
        """The variables that give another program pip's proxy and certificates."""
        env = proxy_variables(self._env)
        if proxy := self.values.get("proxy"):
            env |= dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), proxy)
        if bundle := os.path.expanduser(self.values.get("cert", "")) or ca_bundle(self._env):  # noqa: PTH111
            env |= dict.fromkeys(CA_VARIABLES, bundle)
        return env

    def for_uv(
        self, only_from: str | None = None, *, extra_index: str | None = None
    ) -> dict[str, str] | None:
        """The same settings as uv's variables, or None if uv has no match for one of them.

        With `only_from`, that index is the only source, and no constraint applies.
        """
        if not all(map(_SETTINGS_FOR_UV.fullmatch, self.values)):
            return None
        indexes = [only_from] if only_from else list(_existing(self.indexes))
        if extra_index and not self.is_on("no-index"):
            indexes.append(extra_index)
        links = [] if only_from else list(_existing(self.words("find-links")))
        if any("," in link for link in links) or not (indexes or links):
            return None
        settings = {
            # uv has no variable for --no-index, so it gets an index that is empty.
            "UV_DEFAULT_INDEX": indexes[0] if indexes else Path(__file__).parent.as_uri(),
            "UV_INDEX": " ".join(indexes[1:]),
            "UV_INDEX_STRATEGY": "unsafe-best-match",  # pip's: the best version of all the indexes
            "UV_FIND_LINKS": ",".join(links),
            "UV_CONSTRAINT": "" if only_from else " ".join(self.words("constraint")),
            "UV_BUILD_CONSTRAINT": " ".join(self.words("build-constraint")),
            "UV_PRERELEASE": "allow" * self.is_on("pre"),
            "UV_INSECURE_HOST": " ".join(self.words("trusted-host")),
            "UV_HTTP_RETRIES": "0",  # we retry, and report it
            "UV_PYTHON_DOWNLOADS": "never",
            "SSL_CLIENT_CERT": self.values.get("client-cert", ""),
        }
        timeout = self.values.get("timeout") or self.values.get("default-timeout", "")
        settings["UV_HTTP_TIMEOUT"] = timeout if timeout.isdecimal() else ""
        return self.network_env | {name: value for name, value in settings.items() if value}


def _existing(locations: list[str]) -> Iterator[str]:
    """pip passes over a folder that does not exist, and uv would stop."""
    for location in locations:
        path = unquote(urlsplit(location).path) if location.startswith("file:") else location
        if "://" in path or Path(path).expanduser().exists():
            yield location


def _setting_name(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")


def _config_files(env: Mapping[str, str], prefix: str) -> Iterator[Path]:
    """In pip's order: a later file overrides an earlier one."""
    chosen = env.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return
    home = Path(env.get("HOME") or Path.home())
    system = [*(env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)]
    user = Path(env.get("XDG_CONFIG_HOME") or home / ".config")
    if sys.platform == "darwin":
        system = ["/Library/Application Support"]
        if (home / "Library/Application Support/pip").is_dir():
            user = home / "Library/Application Support"
    yield from (Path(folder, "pip/pip.conf") for folder in system)
    yield Path("/etc/pip.conf")
    if not (chosen and Path(chosen).exists()):
        yield from (home / ".pip/pip.conf", user / "pip/pip.conf")
    yield Path(prefix, "pip.conf")
    if chosen:
        yield Path(chosen)


def without_credentials(url: str) -> str:
    """Still a usable address, unlike one whose login is masked."""
    return re.sub(r"^(https?://)[^/]*@", r"\1", url)
