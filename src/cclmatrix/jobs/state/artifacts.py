"""Build once, test many: files travel with the torch, Python, commit and hashes of their build."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path, PurePosixPath

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from cclmatrix.errors import BadInput, CheckFailed
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.lock import InstalledTorch
from cclmatrix.jobs.state.results import uploadable
from cclmatrix.jobs.state.source import sha256_of
from cclmatrix.matrix.plan import TEST_INFRA_ARTIFACTS, Job
from cclmatrix.records import (
    Commit,
    Document,
    Name,
    PythonRelease,
    Record,
    RelativePath,
    Sha256,
    as_line,
    read_document,
)
from cclmatrix.report import console

MANIFEST_NAME = "manifest.json"
_FOLDER = "artifacts"
_TEST_INFRA_UPLOADS = ("dist/*.whl", "artifacts-to-be-uploaded/*")


class ManifestFile(Record):
    sha256: Sha256
    executable: bool = False  # GitHub drops a file's mode


class Manifest(Document):
    job: Name
    commit: Commit | None = None
    python: PythonRelease
    torch: InstalledTorch | None = None
    files: dict[RelativePath, ManifestFile]


@dataclass(frozen=True, kw_only=True)
class ReceivedArtifacts:
    """What a job's needs built, verified."""

    wheels: Mapping[Path, str] = field(default_factory=dict)  # with their hashes
    hashes: dict[str, dict[str, str]] = field(default_factory=dict)  # by need, and then by name
    python: str | None = None
    torch: InstalledTorch | None = None

    @property
    def binds_python(self) -> bool:
        tags = (tag for path in self.wheels for tag in parse_wheel_filename(path.name)[3])
        return any(tag.abi not in ("none", "abi3") for tag in tags)


def matches(pattern: str, root: Path, state: Path) -> Iterator[tuple[str, Path]]:
    """Each file with its name below the pattern's fixed part. A folder stands for all it holds."""
    parts = PurePosixPath(pattern).parts
    fixed = root.joinpath(*takewhile(lambda part: not re.search(r"[*?\[]", part), parts[:-1]))
    try:
        found = sorted(root.glob(f"{pattern}/*" if parts[-1:] == ("**",) else pattern))
    except (ValueError, IndexError) as error:
        raise BadInput(f"`artifacts`: '{pattern}' is not a usable pattern: {error}") from None
    for match in found:
        for path in sorted(match.rglob("*")) if match.is_dir() else [match]:
            if path.is_file() and not path.is_relative_to(state):
                yield path.relative_to(fixed).as_posix(), path


def wheels_before(context: RunContext) -> dict[Path, int]:
    """The wheels that are in the tree before the build, such as one that git tracks."""
    return {
        path: path.stat().st_ctime_ns
        for pattern in context.job.artifacts
        for path in _files_for(pattern, context).values()
        if path.suffix == ".whl"
    }


def runner_artifact_folder(context: RunContext) -> Path:
    """test-infra's RUNNER_ARTIFACT_DIR, or the folder that stands for it in a local run."""
    given = os.environ.get("RUNNER_ARTIFACT_DIR") if console.on_github() else None
    return Path(given) if given else context.paths.output / "artifacts"


def patterns_in_tree(job: Job) -> Iterator[str]:
    """The job's `artifacts`, as patterns below the project's root."""
    for pattern in job.artifacts:
        yield from _TEST_INFRA_UPLOADS if pattern == TEST_INFRA_ARTIFACTS else [pattern]


def _files_for(pattern: str, context: RunContext) -> dict[str, Path]:
    root, state = context.root, context.paths.state
    if pattern != TEST_INFRA_ARTIFACTS:
        return dict(matches(pattern, root, state))
    own = matches("*", runner_artifact_folder(context), context.paths.scratch)
    downloaded = tuple(f"{need.id}/" for need in context.needs)
    return {
        **{name: path for name, path in own if not name.startswith(downloaded)},
        **{name: path for each in _TEST_INFRA_UPLOADS for name, path in matches(each, root, state)},
    }


def collect(
    context: RunContext, before: Mapping[Path, int], python: str, torch: InstalledTorch | None
) -> None:
    chosen: dict[str, Path] = {}
    for pattern in context.job.artifacts:
        found = _files_for(pattern, context)
        built = {n: p for n, p in found.items() if before.get(p) != p.stat().st_ctime_ns}
        if not built:
            earlier = [
                *found,
                *dict(matches(pattern, context.paths.set_aside, context.paths.results)),
            ]
            kind = "wheels" if all(name.endswith(".whl") for name in earlier) else "files"
            leftovers = f" but {kind} from before this build" if earlier else ""
            if earlier and kind == "files":
                leftovers += ". If the build skips work because of a stamp file, delete that file"
            raise CheckFailed(f"`artifacts`: '{pattern}' matches no file{leftovers}")
        for name, path in built.items():
            if name != as_line(name):
                raise CheckFailed(f"`artifacts`: the name {name!a} is not printable text")
            if chosen.setdefault(name, path) != path:
                raise CheckFailed(f"`artifacts`: {chosen[name]} and {path} would both be '{name}'")
    files = {}
    for name, path in chosen.items():
        copy = context.paths.results / _FOLDER / uploadable(name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
        is_uploaded_too = path.is_relative_to(runner_artifact_folder(context))
        if is_uploaded_too and not context.job.has_own_upload_name:
            path.unlink()
        files[name] = ManifestFile(
            sha256=sha256_of(copy), executable=bool(copy.stat().st_mode & 0o100)
        )
        console.say(f"{name} (sha256 {files[name].sha256[:12]})")
    manifest = Manifest(
        job=context.job.id,
        commit=context.source.commit,
        python=python,
        torch=torch,
        files=files,
    )
    manifest.write(context.paths.results / MANIFEST_NAME)


def receive(context: RunContext) -> ReceivedArtifacts:
    """Copy what the needs built to CCL_ARTIFACTS; for a `once` job, to a folder for each need."""
    job, options, received = context.job, context.options, context.paths.received
    manifests = []
    hashes: dict[str, str] = {}
    for need in (need for need in context.needs if need.artifacts):
        folder = (options.artifacts or context.paths.state) / need.id
        # Such a job runs although this need was not due, or failed.
        if not job.needs_all and not (folder / MANIFEST_NAME).exists():
            console.say(f"nothing from {need.id}")
            continue
        manifest = _manifest_of(need, folder, context)
        manifests.append(manifest)
        for name, artifact in manifest.files.items():
            copy = f"{need.id}/{name}" if job.once else name
            if hashes.setdefault(copy, artifact.sha256) != artifact.sha256:
                raise CheckFailed(f"two needs built different files named '{name}'")
            _copy_verified(folder / _FOLDER / uploadable(name), received / copy, artifact)
            console.say(f"{name} from {need.id} (sha256 {artifact.sha256[:12]})")
        # test-infra uploads again whatever it downloaded.
        if console.on_github() and options.artifacts == options.results is not None:
            shutil.rmtree(folder, ignore_errors=True)
    if not manifests and job.if_needs == "passed":
        raise CheckFailed(f"none of its needs has left a {MANIFEST_NAME} in {folder.parent}")
    by_need = {each.job: {n: f.sha256 for n, f in each.files.items()} for each in manifests}
    if job.once:  # the builds are for different targets, and none is installed
        return ReceivedArtifacts(hashes=by_need)
    return ReceivedArtifacts(
        wheels={received / name: sha256 for name, sha256 in hashes.items() if _is_wheel(name)},
        hashes=by_need,
        python=manifests[0].python if manifests else None,
        torch=_common_torch(manifests),
    )


def is_intact(folder: Path, manifest: Manifest) -> bool:
    """Whether the results in `folder` hold each file of `manifest`, as it was built."""
    paths = {folder / _FOLDER / uploadable(name): file for name, file in manifest.files.items()}
    with suppress(OSError):
        return all(path.is_file() and sha256_of(path) == f.sha256 for path, f in paths.items())
    return False


def _manifest_of(need: Job, folder: Path, context: RunContext) -> Manifest:
    if not (folder / MANIFEST_NAME).exists():
        raise CheckFailed(f"what {need.id} built is not here: {folder} has no {MANIFEST_NAME}")
    manifest = read_document(Manifest, folder / MANIFEST_NAME)
    if manifest.job != need.id:
        raise CheckFailed(f"{folder} holds what {manifest.job} built, not {need.id}")
    ours, options = context.source.commit, context.options
    if options.artifacts and ours and manifest.commit not in (ours, None):
        cause = f"{need.id} built commit {manifest.commit}, and this is {ours}"
        if console.on_github() and not options.pins:
            raise CheckFailed(cause)
        console.warn(cause)
    return manifest


def _copy_verified(source: Path, copy: Path, artifact: ManifestFile) -> None:
    if not source.is_file():
        raise CheckFailed(f"{source} is in the manifest, and missing")
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, copy)
    copy.chmod(0o755 if artifact.executable else 0o644)
    if (found := sha256_of(copy)) != artifact.sha256:
        raise CheckFailed(f"{source} has sha256 {found}, but was built with {artifact.sha256}")


def _common_torch(manifests: Sequence[Manifest]) -> InstalledTorch | None:
    by_version = {
        manifest.torch.version: manifest.torch for manifest in manifests if manifest.torch
    }
    if len(by_version) > 1:
        raise CheckFailed(f"the needs built against different torches: {', '.join(by_version)}")
    return next(iter(by_version.values()), None)


def _is_wheel(name: str) -> bool:
    try:
        parse_wheel_filename(PurePosixPath(name).name)
    except InvalidWheelFilename:
        return False
    return True
