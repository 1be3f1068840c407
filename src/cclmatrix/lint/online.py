"""`--online`: files of other repositories, kept in a cache."""

from __future__ import annotations

import hashlib
import time
from pathlib import Path

import platformdirs

from cclmatrix.atomic import write_atomically
from cclmatrix.errors import BadInput, CannotRunHere
from cclmatrix.gha.callees import Address
from cclmatrix.git import OBJECT_NAME
from cclmatrix.remote.github import GitHub
from cclmatrix.report import console

_FRESH_SECONDS = 3600  # for a branch or a tag; a commit's files never change


class RemoteFiles:
    def __init__(self) -> None:
        self._github = GitHub()
        self._folder = platformdirs.user_cache_path("cclmatrix") / "callees"

    def fetch(self, address: Address) -> Path | None:
        """An empty entry records that there is no such file."""
        key = hashlib.sha256(f"{self._github.host.url} {address}".encode()).hexdigest()
        entry = self._folder / key
        if not self._is_fresh(entry, address):
            try:
                content = self._github.file(address.repository, address.path, address.ref)
            except BadInput:
                content = b""
            except CannotRunHere as error:
                if not entry.exists():
                    raise
                console.warn(f"using an older copy of {address}: {error}")
                content = entry.read_bytes()
            self._store(entry, content)
        if entry.stat().st_size:
            return entry
        if "/workflows/" in address.path:
            console.warn(f"{address} was not found, or is private: its needs stay unknown")
        return None

    def _is_fresh(self, entry: Path, address: Address) -> bool:
        if not entry.exists():
            return False
        if entry.stat().st_size and OBJECT_NAME.fullmatch(address.ref):
            return True
        return time.time() - entry.stat().st_mtime < _FRESH_SECONDS

    def _store(self, entry: Path, content: bytes) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            write_atomically(entry, content, mode=0o600)  # a callee may be private
        except OSError as error:
            raise CannotRunHere(
                f"cannot write the cache in {self._folder}: {error.strerror}. Set XDG_CACHE_HOME."
            ) from None
