"""Find and read what `uses` names: in this repository, or elsewhere when that is allowed."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from cclmatrix.errors import BadFile
from cclmatrix.gha.model import Action, GitHubWorkflow, read_action, read_workflow
from cclmatrix.yamlfile import Mapping, parse_yaml, read_text

_REMOTE = re.compile(r"([\w.-]+/[\w.-]+)(?:/([^@]*))?@(\S+)")


@dataclass(frozen=True, kw_only=True)
class Address:
    """A file or folder, in this repository unless another is named."""

    path: str = ""
    repository: str = ""
    ref: str = ""

    def __str__(self) -> str:
        return f"{self.repository}/{self.path}@{self.ref}" if self.repository else self.path

    def below(self, path: str) -> Address:
        return replace(self, path=posixpath.normpath(posixpath.join(self.path, path)))


# Gives the local copy of a file in another repository, or None where there is no such file.
Fetch = Callable[[Address], Path | None]
Unsaved = dict[str, str | None]


@lru_cache(maxsize=1024)
def address_of(uses: str, home: Address) -> Address | None:
    """`home` is the root of the repository that `./` means."""
    if uses.startswith(("./", "$/")):
        return home.below(uses[2:].lstrip("/"))
    match = _REMOTE.fullmatch(uses)
    return match and Address(repository=match[1], ref=match[3]).below(match[2] or "")


def is_remote(name: str) -> bool:
    """Whether a place's path names a file of another repository."""
    return not name.startswith(".") and bool(_REMOTE.fullmatch(name)) and name.count("/") > 1


class Callees:
    """Reads each file once. One that cannot be read is None, and so unknown.

    `unsaved` has, by path, texts that take the place of what is on disk.
    """

    def __init__(
        self, root: Path, fetch: Fetch | None = None, unsaved: Unsaved | None = None
    ) -> None:
        self._root = root
        self._fetch = fetch
        self._texts = {Address(path=path): text for path, text in (unsaved or {}).items()}
        self._workflows: dict[Address, GitHubWorkflow | None] = {}
        self._actions: dict[Address, Action | None] = {}
        self.unreadable: list[BadFile] = []  # of this repository

    def workflow(self, address: Address) -> GitHubWorkflow | None:
        if address not in self._workflows:
            root = self._parse(address)
            self._workflows[address] = read_workflow(root) if root else None
        return self._workflows[address]

    def action(self, folder: Address) -> Action | None:
        if folder not in self._actions:
            root = self._parse(folder.below("action.yml")) or self._parse(
                folder.below("action.yaml")
            )
            self._actions[folder] = read_action(root) if root else None
        return self._actions[folder]

    def text(self, address: Address) -> str | None:
        try:
            return self._read(address)
        except BadFile:
            return None

    def _parse(self, address: Address) -> Mapping | None:
        try:
            source = self._read(address)
            root = None if source is None else parse_yaml(source, str(address), [])
        except BadFile as error:
            if not address.repository:
                self.unreadable.append(error)
            return None
        return root if isinstance(root, Mapping) else None

    def _read(self, address: Address) -> str | None:
        if address not in self._texts:
            path = self._locate(address)
            self._texts[address] = read_text(path, str(address)) if path else None
        return self._texts[address]

    def _locate(self, address: Address) -> Path | None:
        if address.path.startswith(("..", "/")):
            return None
        if address.repository:
            return self._fetch(address) if self._fetch else None
        try:
            return self._root / address.path if (self._root / address.path).is_file() else None
        except OSError:  # such as a name too long for any file
            return None
