"""The `cache` key: a compiler cache, or any folder that is kept between runs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from cclmatrix.matrix.plan import FolderCache, Job
from cclmatrix.matrix.section import Faults, Section
from cclmatrix.matrix.values import Line, OneOrMany, ProjectPath, one_of

# On GitHub. It is relative because an entry is found only under the path that it was saved with,
# and each self-hosted runner may have another work folder.
COMPILER_CACHE_FOLDER = ".cclmatrix/compiler_cache"
# The variables by which each tool is told where to store its cache.
_STORAGE = {
    "ccache": r"CCACHE_(DIR|REMOTE_STORAGE|SECONDARY_STORAGE)",
    "sccache": r"SCCACHE_(DIR|CONF|(GCS_|OSS_|COS_)?BUCKET|(REDIS|MEMCACHED|WEBDAV|AZURE)\w*)",
}


def _folder(path: str) -> str:
    parts = PurePosixPath(path).parts
    if re.search(r"[*?\[$]|^[!#]|^~[^/]", path):
        raise ValueError(f"'{path}' must name one folder, with no pattern and no variable.")
    if ".." in parts or parts in ((), ("~",), ("/",)) or parts[0] in (".git", ".cclmatrix"):
        raise ValueError(f"'{path}' cannot be cached. Name a folder of its own, such as .deps.")
    return str(PurePosixPath(path))


def _plain_pattern(pattern: str) -> str:
    if "}}" in pattern or "${{" in pattern:
        raise ValueError(f"'{pattern}' must be a file or a pattern, not an expression.")
    return pattern


class CacheSpec(Section):
    """`ccache`, `sccache`, or a folder to keep."""

    shorthand_types: ClassVar[tuple[str, ...]] = ("string",)

    compiler: Annotated[Literal["ccache", "sccache"], one_of(*_STORAGE)] | None = None
    path: Annotated[Line, AfterValidator(_folder)] | None = Field(
        None, description="A folder: in the project, below ~, or absolute."
    )
    key_files: OneOrMany[Annotated[ProjectPath, AfterValidator(_plain_pattern)]] = Field(
        (), description="The folder starts empty when one of these files changes."
    )

    @classmethod
    def from_shorthand(cls, value: object) -> dict[str, object]:
        return {"compiler": value} if isinstance(value, str) else super().from_shorthand(value)


def check_cache(spec: CacheSpec, faults: Faults) -> None:
    if spec.compiler and (spec.path or spec.key_files):
        faults.refuse(spec.place(), "a compiler cache takes no `path` or `key-files`. List both.")
    elif not spec.compiler and not spec.path:
        faults.missing(spec.place(), "a cache is ccache, sccache, or a `path` with `key-files`.")


def compiler_cache(specs: Sequence[CacheSpec]) -> str | None:
    return next((spec.compiler for spec in reversed(specs) if spec.compiler), None)


def folder_caches(specs: Sequence[CacheSpec]) -> tuple[FolderCache, ...]:
    key_files = {spec.path: spec.key_files for spec in specs if spec.path}
    return tuple(FolderCache(path=path, key_files=files) for path, files in key_files.items())


def has_own_storage(job: Job) -> bool:
    """Whether the matrix tells the compiler cache where to store, so that we need not keep it."""
    assert job.compiler_cache
    name = _STORAGE[job.compiler_cache]
    scripts = "\n".join(script.text for script in (*job.prepare, *job.setup))
    is_in_env = any(re.fullmatch(name, key) for key in job.env)
    return is_in_env or bool(re.search(rf"\b{name}=", scripts))


def why_test_infra_cannot_cache(job: Job) -> Iterator[str]:
    if job.folder_caches:
        yield f"has no step that could keep {job.folder_caches[0].path} between runs."
    if job.compiler_cache and not has_own_storage(job):
        example = "SCCACHE_BUCKET" if job.compiler_cache == "sccache" else "CCACHE_REMOTE_STORAGE"
        yield (
            f"has no step that could keep {job.compiler_cache}'s folder between runs. "
            f"Give it remote storage, with {example} in `env`."
        )
