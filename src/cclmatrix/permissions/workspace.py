"""Which repository lies where in a job's workspace, for `uses: ./path` and for scripts."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass

from cclmatrix.permissions.callees import Address
from cclmatrix.permissions.values import Unknown, Value, options_of


@dataclass(frozen=True)
class Workspace:
    # Each folder with the root of what was checked out there, or None where we cannot tell.
    checkouts: tuple[tuple[str, Address | None], ...] = ((".", Address()),)

    def after_checkout(self, inputs: dict[str, Value]) -> Workspace:
        folder, repository, ref = (inputs.get(name) or "" for name in ("path", "repository", "ref"))
        if not isinstance(folder, str):
            return self
        source: Address | None = None
        if not repository or any(map(_is_this_repository, options_of(repository))):
            source = Address()
        elif isinstance(repository, str) and isinstance(ref, str):
            source = Address(repository=repository, ref=ref or "HEAD")
        checkouts = dict(self.checkouts) | {posixpath.normpath(folder): source}
        return Workspace(tuple(sorted(checkouts.items(), key=lambda item: _depth(item[0]))))

    def find(self, path: str) -> Address | None:
        path = posixpath.normpath(path)
        for folder, source in reversed(self.checkouts):
            if folder == "." or f"{path}/".startswith(f"{folder}/"):
                below = path if folder == "." else path[len(folder) + 1 :]
                return source and source.below(below)
        return None


def _is_this_repository(value: Value) -> bool:
    return isinstance(value, Unknown) and value.name.endswith(("repository", "repo.full_name"))


def _depth(folder: str) -> int:
    return 0 if folder == "." else len(folder.split("/"))
